"""TensorRT-LLM's `waives.txt`: `[full:<platform>/]<id> <MARKER> [(<reason>)] [# comment]`."""

import codecs
import re
from collections.abc import Callable, Collection

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.tree import Tree
from oomedic.waivers.reason import bug_link
from oomedic.waivers.waiver import Waiver

_USUAL_PLACES = (
    "tests/integration/test_lists/waives.txt",
    "tests/test_lists/waives.txt",
    "tests/waives.txt",
    "test/waives.txt",
    "test_lists/waives.txt",
    "waives.txt",
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MARKER = re.compile(r"(?i)\s(SKIP|XFAIL|UNSTABLE)(?=\s*(?:\(|$)|\s[^\]\"']*$)")
# Among an id's parameters, `#` starts no comment.
_UNCOMMENTED = re.compile(r"(?:\[[^\[\]]*\]|[^#])+")
# An id that was pasted from a terminal may have kept its colour.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SCOPE = re.compile(r"(?i)full:([^/]*)/")


def waiver_files(tree: Tree, config: Config) -> list[str]:
    """The configured files, or else those that stand where TensorRT-LLM and its like keep them."""
    return list(config.waivers.files) or [path for path in _USUAL_PLACES if tree.exists(path)]


def require_waiver_files(tree: Tree, config: Config) -> None:
    """Raises for a configured file that is missing, since a typo would leave every waiver."""
    if missing := [path for path in config.waivers.files if not tree.exists(path)]:
        raise InputError(f"waivers.files names {', '.join(missing)}, which is not there")


def read_waivers(
    path: str, content: bytes, warn: Callable[[str], None] = lambda _: None
) -> list[Waiver]:
    waivers = []
    for number, line in enumerate(_split(content)[1], 1):
        text = _COLOUR.sub("", line).strip().encode(errors="replace").decode()
        if waiver := _parse(path, number, text):
            waivers.append(waiver)
        elif text and not text.startswith("#"):
            warn(f"{path}:{number} waives nothing: it has no SKIP, XFAIL or UNSTABLE")
    return waivers


def without_lines(content: bytes, numbers: Collection[int]) -> bytes:
    mark, lines = _split(content)
    text = "".join(line for number, line in enumerate(lines, 1) if number not in numbers)
    return mark + text.encode(_MARKS[mark], _error_handler(mark))


def _split(content: bytes) -> tuple[bytes, list[str]]:
    mark = next(mark for mark in _MARKS if content.startswith(mark))
    if len(mark) == 2 and len(content) % 2:
        mark = b""
    return mark, _LINE.findall(content[len(mark) :].decode(_MARKS[mark], _error_handler(mark)))


def _error_handler(mark: bytes) -> str:
    """Either one gives back the very bytes that could not be decoded."""
    return "surrogateescape" if _MARKS[mark] == "utf-8" else "surrogatepass"


def _parse(path: str, number: int, text: str) -> Waiver | None:
    uncommented = _UNCOMMENTED.match(text)
    marker = _MARKER.search(uncommented[0] if uncommented else "")
    if not marker:
        return None
    scope = _SCOPE.match(text)
    reason = _reason(text[marker.end() :].strip())
    return Waiver(
        test=text[scope.end() if scope else 0 : marker.start()].strip(),
        path=path,
        line=number,
        text=text,
        marker=marker[1].upper(),
        platform=scope[1] if scope else None,
        reason=reason or None,
        bug_url=bug_link(text[marker.end() :]),
    )


def _reason(rest: str) -> str:
    """A comment stands in for a missing reason. A link keeps its `#fragment`."""
    rest = rest.lstrip("# ")
    if not rest.startswith("("):
        return rest
    return re.split(r"\)\s*(?:#|$)", rest[1:], maxsplit=1)[0].strip()
