"""Our own part of a description, which people may write above, below or within.

It runs from a heading to a hidden line with its digest, so it is ours only while it is unchanged.
"""

import hashlib
import re

from oomedic_service.github.wording import marked

_END = re.compile(r"^<!-- oomedic:report-([0-9a-f]{16}) -->", re.MULTILINE)
_HEADING = re.compile(r"^## ", re.MULTILINE)


def own_part(report: str) -> str:
    """Returns the report, which starts with a heading, marked as ours."""
    return marked(report, f"report-{digest(report)}")


def around_own_part(body: str) -> tuple[str, str] | None:
    """Returns what stands before and after our part. None if it is gone, or has been edited."""
    for end in _END.finditer(body):
        for start in _HEADING.finditer(body, 0, end.start()):
            if digest(body[start.start() : end.start()]) == end[1]:
                return body[: start.start()], body[end.end() :]
    return None


def digest(text: str) -> str:
    """Ignores white space, which GitHub's editor changes when a person saves."""
    return hashlib.sha256("".join(text.split()).encode(errors="replace")).hexdigest()[:16]
