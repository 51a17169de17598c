"""Takes off a line what CI, launchers and loggers put on it."""

import re

# The escape character itself, and what becomes of it in copied or quoted logs.
_ESCAPE = r"(?:\x1b|\^\[|\\x1b|\\033|\\u001b|#x1B|␛|\ufffd)"
_COLOUR = re.compile(
    r"\x1b\[8mha:[^\x1b]*"  # Jenkins's hidden notes
    r"|\x1b[_\]][^\x07\x1b]*(?:\x07|\x1b\\)"  # Buildkite's time stamps, and links
    r"|_bk;t=\d+\x07?"
    rf"|{_ESCAPE}(?:\[[\d;?]*[A-Za-z]|\(B)"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff]"
)
_COLOUR_WITHOUT_ESCAPE = re.compile(r"\[\d\d?(?:;\d{1,3})*m")
_DAY = r"\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} [ \d]\d "
_TIME = rf"(?:{_DAY})?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_STAMP = re.compile(
    r"(?:[^\t]*\t[^\t]*\t(?=\d{4}-))?"  # gh run view --log
    rf"(?:(?:\[{_TIME}\]|{_TIME})(?: |$)"
    r"(?:\d\d[OE][ +]|std(?:out|err) [FP] )?)*"  # GitLab, containerd
)
_SOURCES = (
    r"##\[\w+\]",
    r"\[(?:rank|default)\d+\]: ?",
    r"\[\d+,\d+\]<std\w+>:",  # mpirun --tag-output
    r" ?\d{1,4}: ",  # srun --label, ctest
    r"#\d+ \d+\.\d+ ",  # docker build
    r"[a-z][\w.-]* +\| ",  # docker compose
    r"\[pod/[\w./-]+\] ",  # kubectl logs --prefix
    r" {2,}\| ",  # an exception group
    r"[IWEF]\d{4} [\d:.]+ +\d+ [\w/.]+:\d+\] ",  # glog, torchrun
    r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) +[\w.]+:\w+\.py:\d+ ",  # pytest's captured log
    r"(?:\[[\d/:-]+\] )?\[TRT-LLM\] (?:\[RANK \d+\] )?\[[A-Z]\] ",
    r"\([\w .:-]*pid=\d+[^)]*\) ?",  # vLLM's and Ray's workers
    r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) [\d-]+ [\d:.]+ \[?[\w/.]+:\d+\] ?",
    r"\[(?:[\d-]+ )?[\d:.]+(?: [A-Z_]+\d+)+\] ",  # SGLang
)
_SOURCE = re.compile(f"(?:{'|'.join(_SOURCES)})*")
_RANK = re.compile(
    r"(?i:\[(?:rank|default) ?(\d{1,6})\]|\brank[=: ] ?(\d{1,6})\b)"
    r"|\[\d+,(\d{1,6})\]<std|^ ?(\d{1,4}): "
)
# `[10:00:00 DP1 PP0 TP3]` in SGLang, `(Worker_DP1_PP0_TP3 pid=7)` in vLLM.
_PARALLEL_RANK = re.compile(r"[_ ]([DPT]P)(\d{1,4})(?=[_\] ])")


def plain(text: str) -> str:
    """The line without colour, control characters or CI's time stamp."""
    text = _COLOUR.sub("", text).rstrip("\r\n").replace("\r", " ").replace("\xa0", " ")
    if "[0m" in text or "[0;0m" in text:
        text = _COLOUR_WITHOUT_ESCAPE.sub("", text)
    return _STAMP.sub("", text, count=1)


def body(line: str) -> str:
    """A plain line without the prefixes that say which process wrote it."""
    return _SOURCE.sub("", line, count=1)


def ranks(line: str) -> tuple[int, ...]:
    """Returns what tells the line's process from the engine's others; empty if it names none.

    That is its one rank, or its rank in each of data, pipeline and tensor parallelism.
    """
    if found := _RANK.search(line):
        return (int(next(filter(None, found.groups()))),)
    return tuple(int(number) for _, number in sorted(dict(_PARALLEL_RANK.findall(line)).items()))


def rank(line: str) -> int | None:
    """Returns the innermost of the line's ranks."""
    return next(reversed(ranks(line)), None)
