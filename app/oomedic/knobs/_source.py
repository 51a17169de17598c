"""A parsed file, and the sites in it."""

import ast
import codecs
import io
import re
import tokenize
import warnings
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from oomedic.errors import InputError

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
DATA_SUFFIXES = (".yaml", ".yml", ".json")
_LINE_END = re.compile(r"\r\n|\r|\n")
_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Source:
    """A Python file, or a YAML file read as one Python expression."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self.is_data = path.endswith(DATA_SUFFIXES)
        self._bom, self._encoding = self._detect_encoding(content)
        self.text = content[len(self._bom) :].decode(self._encoding, "surrogateescape")
        self.module = self._parse()

    def _detect_encoding(self, content: bytes) -> tuple[bytes, str]:
        for bom, encoding in _BOMS:
            if content.startswith(bom):
                return bom, encoding
        try:
            return b"", tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        except SyntaxError:
            return b"", "utf-8"

    def _parse(self) -> ast.Module:
        if self.is_data:
            from oomedic.knobs._yaml import parse_yaml

            return parse_yaml(self.path, self.text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _parse_python(_parsable(self.text))
        except SyntaxError as error:
            raise InputError(
                f"{self.path}:{error.lineno or 1}: cannot be read as Python: {error.msg}"
            ) from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"{self.path} cannot be read as Python: {error}") from None

    def encode(self, text: str) -> bytes:
        return self._bom + text.encode(self._encoding, "surrogateescape")

    @cached_property
    def newline(self) -> str:
        found = _LINE_END.search(self.text)
        return found.group() if found else "\n"

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(end.end() for end in _LINE_END.finditer(self.text)), len(self.text)]

    def line_start(self, line: int) -> int:
        return self._starts[min(line, len(self._starts)) - 1]

    def line_text(self, line: int) -> str:
        return self.text[self.line_start(line) : self.line_start(line + 1)]

    def line_of(self, offset: int) -> int:
        return len(_LINE_END.findall(self.text, 0, offset)) + 1

    def indent(self, line: int) -> str:
        text = self.line_text(line)
        return text[: len(text) - len(text.lstrip(" \t"))]

    def span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        return (
            self._offset(at["lineno"], at["col_offset"]),
            self._offset(at["end_lineno"], at["end_col_offset"]),
        )

    def code(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def _offset(self, line: int, column: int) -> int:
        if not self.is_data:
            # Python counts columns in UTF-8 bytes.
            column = len(_parsable(self.line_text(line)).encode()[:column].decode(errors="ignore"))
        return self.line_start(line) + column


def _parse_python(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError as error:
        if "f-string" not in error.msg and not re.search(r"(?i)\br?fr?[\"']", error.text or ""):
            raise
    from oomedic.knobs._fstrings import in_older_syntax

    return ast.parse(in_older_syntax(text))


def _parsable(text: str) -> str:
    """Stands one character in for each byte that the file's encoding does not have."""
    return text if text.isascii() else re.sub("[\udc80-\udcff]", "?", text)


@lru_cache(maxsize=512)
def parse(path: str, content: bytes) -> Source:
    return Source(path, content)


@dataclass(frozen=True)
class Entry:
    """One function on the way to a site. pytest itself calls the outermost."""

    function: "Site"
    call: "Site | None" = None
    # "test", "setup" (setUpClass and the like), a fixture's scope, or "callback".
    role: str = ""


@dataclass(frozen=True)
class Site:
    """A node in a file. Two sites are equal if their node is, however it was reached."""

    source: Source = field(compare=False)
    node: ast.AST
    stack: tuple[Entry, ...] = field(default=(), compare=False)
    # Set if the node is a call that left this parameter to its default.
    omitted: str | None = field(default=None, compare=False)
    # Keywords that would not get through from here, because a helper takes them as its own.
    captured: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 1))

    @property
    def code(self) -> str:
        return self.source.code(self.node)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


def dotted(node: ast.AST) -> str:
    """`a.b.c` for that expression or a call of it, as far as it is made of names."""
    if isinstance(node, ast.Call):
        return dotted(node.func)
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(name: str) -> str:
    return name.rpartition(".")[2]


def contains(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether `inner`, of the same file, lies in `outer` or in its decorators."""
    first = min(vars(node)["lineno"] for node in (outer, *getattr(outer, "decorator_list", ())))
    return bool(first <= vars(inner)["lineno"] <= vars(outer)["end_lineno"])


def parameter_names(function: FunctionNode | ast.Lambda) -> list[str]:
    arguments = function.args
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def parameter_defaults(function: FunctionNode | ast.Lambda) -> dict[str, ast.expr]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(reversed(positional), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {each.arg: default for each, default in pairs if default is not None}
