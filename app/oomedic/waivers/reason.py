"""What the reason of a waiver says: an OOM, a bug, or something else."""

import re
from collections.abc import Iterable

_LINK = re.compile(r"""https?://[^\s<>"'()\[\]]+""")
_BUG_NUMBER = re.compile(r"(?i)(?:\b(?:nv)?bugs?\b|\bissue\b)[\s/:#_-]*\d+|(?<![\w&])#\d{2,}")
_OOM = re.compile(
    r"(?i)(?<![a-z])(?:oom(?:s|ed|ing|[- ]?kill\w*)?|out[\s_-]*of[\s_-]*"
    r"(?:(?:gpu|cuda|device|host)\s+)?memory(?:error)?)(?![a-z])"
)
_DENIAL = re.compile(r"(?i)\b(?:not|no|non|never|unrelated to|rather than)[\s-]+(?:\w+\s+){0,2}$")
_HINT = re.compile(r"://|bug|issue|#\d")
# A reason may be split over two lines.
_MENTION = re.compile(r"(?<![a-z])oom|out[\W_]*of[\W_]*(?:\w+\W+)?memory|memoryerror")
# Cuts a file before each function, and before whatever starts in the first column.
_DEFINITION = re.compile(r"\n(?=[^\s)\]}]|    def )")
_NO_REASONS = ("def ", "async def ", "#", '"""')
# A shorter number could be anything: a batch size, a GPU's name.
_OWN_NUMBER = re.compile(r"(?<![\w.])\d{6,}$")


def bug_link(reason: str) -> str | None:
    link = _LINK.search(reason)
    return link[0].rstrip(".,;:") if link else None


def names_any_bug(reason: str) -> bool:
    return bool(_LINK.search(reason) or _BUG_NUMBER.search(reason))


def may_name_one(source: str) -> bool:
    """Whether a file speaks of an OOM or a bug beside a skip, or in a constant or an import."""
    return any(
        _MENTION.search(part) or (_HINT.search(part) and names_any_bug(part))
        for part in _DEFINITION.split(source.lower())
        if "skip" in part or "xfail" in part or not part.lstrip().startswith(_NO_REASONS)
    )


def names_oom(reason: str) -> bool:
    words = _LINK.sub(" ", reason)
    return any(not _DENIAL.search(words[: oom.start()]) for oom in _OOM.finditer(words))


def names_bug(reason: str, bugs: Iterable[str]) -> bool:
    """Bug 471 is not bug 4711. A long number is the same bug whatever link it stands in."""
    for bug in bugs:
        name = re.sub(r"^https?://", "", bug.strip()).rstrip("/")
        for spelling in (name, *_OWN_NUMBER.findall(name)):
            if spelling and re.search(rf"(?i)(?<![^\W_]){re.escape(spelling)}(?![^\W_])", reason):
                return True
    return False
