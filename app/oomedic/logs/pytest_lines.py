"""The lines in which pytest and its plugins name a test."""

import re
from dataclasses import dataclass

FAILING = frozenset({"FAILED", "ERROR"})
_STATUS = r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_SUBTEST_FAILED = r"SUBFAIL(?:ED)?"
_ANY_STATUS = re.compile(_STATUS)
_NAMES = re.compile(r"(?:::[^\W\d]\w*)+")
_NOT_IN_A_PATH = re.compile(r"[\s\"'`(\[\]=]")
_BEFORE = re.compile(
    rf"(?:\[(gw\d+)\] ?(?:\[[ \d%/]+\] ?)?|(?<![\w-]))(?:{_STATUS}|{_SUBTEST_FAILED})"
    r"(?:[(\[].*[)\]]| \[[\d.]+s\])? +$"
)
_AFTER = re.compile(
    rf"(?: <- \S+)? +(?:{_STATUS}(?![_:]| \d| +\w+:)|(?:[(\[].*[)\]] )?{_SUBTEST_FAILED})"
)
# pytest-sugar marks a test once it is over, after its output and its traceback.
_SUGAR = re.compile(r" ([✓\u2a2fₓsx])+(?: +\d+% .*)?\s*$")
_SUGAR_STATUS = {"\u2a2f": "FAILED", "ₓ": "ERROR", "s": "SKIPPED"}
# xdist's `--dist loadgroup` appends it to an id.
_GROUP = re.compile(r"@[^\s\]]+")
# absl and testscenarios put a case's values into the method's name.
_VALUES_IN_NAME = re.compile(r"(?:[=(]|\[[^\s\]]*\]\w)[^\s@]*")
# Jenkins puts the name of a parallel branch before each line.
_LABELS = re.compile(r"\s*(?:\[[^\]]*\] +)*")
_END_OF_ID = re.compile(rf"\](?=(?:@[^\s\]]+)?(?: - | <- | +(?:SUB)?{_STATUS}| [✓\u2a2fₓ]|\s*$))")
_ALONE = re.compile(
    r"^\s*(PASSED|FAILED|SKIPPED|XFAIL|XPASS|RERUN)(?![_:]| [a-z(]| [A-Z]+\b)"
    rf"|(?:^\s*|(?<=[^A-Z_ ])){_STATUS}(?: \((?!\w+=\d).*\))?(?: \[[\d.]+s\])?\s*(?:\[[ \d%/]+\])?$"
    rf"|{_STATUS}\s+\[[ \d%/]+\]$"
)
# TensorRT-LLM's stages are named like DGX_H100-4_GPUs-PyTorch-Post-Merge-1.
_STAGE = re.compile(r"([A-Z][A-Za-z\d_]*(?:-\w+)*-\d+|[A-Z][A-Za-z_]*\d+\w*(?:-\w+)+)/(?=.)")

_FILE = re.compile(r" ?((?:\S*[/\\])?(?:test\w*|\w*_test)\.py) ")
_ONE_LINE_FAILURE = re.compile(r"[^\s\[]+:\d+: (?!\w*Warning:)(?=\S)|(?=\[XPASS\(strict\)\])")


@dataclass(frozen=True)
class Mention:
    test: str
    status: str | None
    # The status stands before the id, as in the summary and in xdist's progress.
    reported: bool
    worker: str | None
    # What follows on the line: the reason, or the test's first output.
    rest: str


def read_mention(body: str) -> Mention | None:
    """None for a line that merely holds an id, such as a command or a table of durations."""
    at = body.find(".py::")
    names = _NAMES.match(body, at + 3) if at > 0 else None
    if not names:
        return None
    # Matched backwards, since a search forwards would start again at each character.
    start = at - len(_NOT_IN_A_PATH.split(body[max(at - 400, 0) : at][::-1], maxsplit=1)[0])
    end = _end_of_parameters(body, names.end())
    test, rest = body[start:end].replace("\\", "/", body.count("\\", start, at)), body[end:]
    if group := _GROUP.match(rest):
        rest = rest[group.end() :]
    if before := _BEFORE.search(body, max(start - 500, 0), start):
        reason = rest.strip().removeprefix("- ")
        return Mention(test, before[2] or "FAILED", True, before[1], reason)
    if after := _AFTER.match(rest):
        return Mention(test, after[1] or "FAILED", False, None, rest[after.end() :])
    if marks := _SUGAR.match(rest):
        return Mention(test, _SUGAR_STATUS.get(marks[1], "PASSED"), True, "sugar", "")
    return Mention(test, None, False, None, rest) if _LABELS.fullmatch(body, 0, start) else None


def read_file(body: str) -> str | None:
    """Without `-v`, a file's name is followed by a letter for each test, or by their output."""
    found = _FILE.match(body[:1000]) if ".py " in body else None
    return found[1].replace("\\", "/") if found else None


def read_one_line_failure(body: str) -> str | None:
    """The error in the `path:line: error` of `--tb=line`."""
    found = _ONE_LINE_FAILURE.match(body)
    return body[found.end() :] if found else None


def without_id(body: str) -> str:
    """An id's parameters may hold the very words of an OOM."""
    at = body.find(".py::")
    names = _NAMES.match(body, at + 3) if at > 0 else None
    return body[:at] + body[_end_of_parameters(body, names.end()) :] if names else body


def lone_status(body: str) -> str | None:
    """With `-s`, a test's output comes between its id and its status."""
    found = _ALONE.search(body[-300:]) if _ANY_STATUS.search(body) else None
    return next(filter(None, found.groups())) if found else None


def split_dotted(dotted: str) -> list[str]:
    """`tests.test_a.TestB` as its file and its classes, which start with a capital."""
    parts = dotted.split(".")
    modules = len(parts)
    while modules > 1 and parts[modules - 1].lstrip("_")[:1].isupper():
        modules -= 1
    return ["/".join(parts[:modules]) + ".py", *parts[modules:]]


def without_decoration(name: str) -> str:
    """Returns a JUnit case's name without xdist's group or a subtest's description."""
    if "[" in name.partition(" ")[0]:
        return re.sub(r"(?<=\])@[^\]]*$", "", name)
    return re.sub(r"^(\w+)(?:@.*| [(\[].*[)\]])$", r"\1", name)


def title_of(test: str) -> str:
    """What pytest writes above the test's traceback."""
    names, bracket, parameters = test.partition("::")[2].partition("[")
    return names.replace("::", ".") + bracket + parameters


def split_stage(test: str) -> tuple[str | None, str]:
    stage = _STAGE.match(test)
    return (stage[1], test[stage.end() :]) if stage else (None, test)


def _end_of_parameters(body: str, start: int) -> int:
    if values := _VALUES_IN_NAME.match(body, start):
        return values.end()
    if not body.startswith("[", start):
        return start
    if end := _END_OF_ID.search(body, start):
        inside = body[start : end.end()]
        # With -s, output that ends in a bracket may follow the id.
        if "] " not in inside or end.end() < len(body.rstrip()):
            return end.end()
    closing = re.compile(r"\](?=[\s@\"',]|$)").search(body, start)
    return closing.end() if closing else start
