"""Takes the part that may be published out of text that can hold a test's output."""

import re
import shlex
from itertools import pairwise
from urllib.parse import parse_qsl, urlencode, urlsplit

_TYPE = (
    r"(?:[a-z_]\w{0,30}\.){0,6}"
    r"(?:_?(?:[A-Z][A-Za-z]{0,40})?(?:Error|Exception|Warning|Exit|Interrupt|Expired)|Failed)"
)
_SIZE = r"\d{1,15}(?:\.\d{1,6})? ?(?:[KMGT]i?B|bytes)"
# What allocators, engines and the trial itself say. None has a part that could hold other text.
_KNOWN_WORDS = re.compile(
    "|".join(
        (
            r"(?:CUDA|HIP|XPU|MPS backend)(?: error:)? out of memory",
            rf"(?:[Tt]ried|Unable|[Ff]ailed) to allocate {_SIZE}",
            rf"GPU \d\d? has a total capaci?ty of {_SIZE} of which {_SIZE} is free",
            rf"{_SIZE} is allocated by PyTorch",
            rf"{_SIZE} is reserved by PyTorch but unallocated",
            r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
            r"Cannot allocate memory|std::bad_alloc|CUDA_ERROR_OUT_OF_MEMORY",
            r"cudaErrorMemoryAllocation|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED",
            r"No available memory for the cache blocks",
            rf"{_SIZE} KV cache is needed",
            rf"larger than the available KV cache memory \({_SIZE}\)",
            r"Not enough memory|Impossible to fit in any sequence in kvCache",
            r"^pytest (?:was still running after \d{1,6} s|exited with \d{1,3}"
            r"|was killed by signal \d\d?|ran only \d{1,6} of \d{1,6} parameters"
            r"|could not collect|stopped without a result for the test)",
        )
    )
)
# Where a stored sentence of ours begins to quote: how a trial ended, a set-up command, an error
# in the probe, or a process's name. The quotation's end cannot be told, so the rest goes too.
_QUOTATION = re.compile(
    r"(?:(?P<ending>failed|was skipped|ran past its deadline|could not be run)"
    rf" \((?!(?:{_TYPE}|trial \d+|{_TYPE}, trial \d+)\))(?P<type>{_TYPE}(?=:))?"
    r"|(?P<setup>the set-up command) `"
    rf"|(?P<probe>The probe could not [^:]*)(?P<cause>: {_TYPE})?:"
    r"|, most of it by (?!pid \d+\b)).*",
    re.DOTALL,
)
_SUBTEST = re.compile(r" \[.*(?= ran without the patch)", re.DOTALL)
_FLAGS = ("--platform", "--memory-limit", "--base", "--good", "--failed", "--after")
_ID = re.compile(r"\d{1,12}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# By these GitHub, Buildkite and Azure Pipelines tell which job a page is to show.
_JOB_PARAMETERS = ("pr", "jid", "buildId")


def error(text: str) -> str:
    """Returns the exception's type and the allocator's own words."""
    kind = re.match(rf"{_TYPE}(?=:|$)", text, re.ASCII)
    words = dict.fromkeys(_KNOWN_WORDS.findall(text))
    said = " ".join(f"{each.replace('tried', 'Tried')}." for each in words)
    return ": ".join(filter(None, (kind and kind[0], said)))


def sentence(text: str) -> str:
    """Returns a sentence of ours, up to where it quotes."""

    def ending(found: re.Match[str]) -> str:
        if found["ending"]:
            return found["ending"] + (f" ({found['type']})." if found["type"] else ".")
        if found["setup"]:
            return "the set-up command failed."
        return f"{found['probe'] or ''}{found['cause'] or ''}."

    return _QUOTATION.sub(ending, _SUBTEST.sub(" [subtest]", text))


def case(text: str) -> str:
    """Returns a test's id without a subtest's label, which holds values of the running test."""
    test, bracket, _ = text.partition(" [")
    return f"{test} [subtest]" if bracket else test


def process(text: str) -> str:
    """Returns a process's pid, or its name if that is Python's. A process can give itself any."""
    if re.fullmatch(r"|pytest|python[\d.]{0,5}", text):
        return text
    pid = re.search(r"\bpid \d+(?=\)?$)", text)
    return pid[0] if pid else ""


def command(text: str) -> str:
    """Returns the command that repeats an investigation, with only the flags that name its job."""
    checkout = re.match(r"(?:git checkout [0-9a-f]+ && )?(?=oomedic (?:repair|verify) )", text)
    try:
        words = shlex.split(text[checkout.end() :]) if checkout else []
    except ValueError:
        return ""
    pairs = pairwise(words[3:])
    kept = [word for pair in pairs if pair[0] in _FLAGS for word in pair]
    return checkout[0] + shlex.join([*words[:3], *kept]) if checkout else ""


def job_url(url: str | None) -> str | None:
    """Returns a CI job's address without credentials, and with only the ids that find the job."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    query = [(k, v) for k, v in parse_qsl(parts.query) if k in _JOB_PARAMETERS and _ID.fullmatch(v)]
    bare = parts._replace(
        netloc=parts.netloc.rpartition("@")[2],
        # Jenkins' container may put a session's id there.
        path=parts.path.partition(";")[0],
        query=urlencode(query),
        fragment=parts.fragment if _ID.fullmatch(parts.fragment) else "",
    )
    return bare.geturl() or None
