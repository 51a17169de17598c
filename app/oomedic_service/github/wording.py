"""Names and text, made to fit GitHub's limits."""

import hashlib
import re

BRANCH_PREFIX = "oomedic/"
# GitHub refuses a body over 65,536 characters, and a title over 256.
BODY_LIMIT = 60_000
TITLE_LIMIT = 256
_CUT = "\n\n*Cut to fit GitHub's size limit.*"
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")


def marked(body: str, marker: str) -> str:
    """The body within the limit, with a hidden last line by which it can be found again."""
    return f"{clip(body.strip(), BODY_LIMIT)}\n\n{_hidden(marker)}"


def is_marked(body: str | None, marker: str) -> bool:
    """Only a whole line counts: a quotation of one has "> " before it."""
    return _hidden(marker) in (body or "").splitlines()


def clip(markdown: str, limit: int) -> str:
    """Cuts at a line's end and closes the code block there, so that log text stays text."""
    if units(markdown) <= limit:
        return markdown
    kept, room, fence = [], limit - len(_CUT), ""
    for line in markdown.split("\n"):
        after = _fence_after(line, fence)
        room -= units(line) + 1
        if room < len(after):
            break
        kept.append(line)
        fence = after
    return "\n".join([*kept, fence]).rstrip() + _CUT


def shorten(text: str, limit: int = TITLE_LIMIT) -> str:
    """One line within the limit, made of whole words."""
    words = text.split()
    if units(" ".join(words)) <= limit:
        return " ".join(words)
    while words and units(" ".join(words)) + 2 > limit:
        words.pop()
    return " ".join([*words, "…"])


def slug(test: str) -> str:
    """Readable, fit for a branch or a path, and different for each test."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", test.partition("[")[0].rpartition("::")[2])
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    return f"{name[:60].strip('-') or 'test'}-{digest}"


def _hidden(marker: str) -> str:
    # A marker may hold text that would end the comment early.
    plain = re.fullmatch(r"[A-Za-z0-9_:./]+(-[A-Za-z0-9_:./]+)*", marker) and len(marker) <= 200
    key = marker if plain else hashlib.sha256(marker.encode(errors="replace")).hexdigest()
    return f"<!-- oomedic:{key} -->"


def units(text: str) -> int:
    """The length in UTF-16 units, the larger of the two ways to count characters."""
    return len(text.encode("utf-16-le", errors="replace")) // 2


def _fence_after(line: str, fence: str) -> str:
    found = _FENCE.match(line)
    if not found:
        return fence
    if not fence:
        return "" if found[1][0] == "`" and "`" in found[2] else found[1]
    return "" if found[1].startswith(fence) and not found[2].strip() else fence
