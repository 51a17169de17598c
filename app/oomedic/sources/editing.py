"""Edits Python source at the places of its syntax nodes, and keeps all else as it is."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from oomedic.sources.definitions import Function, parse


@dataclass(frozen=True)
class Edit:
    """Replaces the bytes from `start` up to `end`."""

    start: int
    end: int
    text: str


class Source:
    """A UTF-8 file that parses. `Source.of` gives None for any other."""

    def __init__(self, content: bytes, module: ast.Module) -> None:
        self.content, self.module = content, module
        self._lines = content.splitlines(keepends=True)
        self._newline = "\r\n" if b"\r\n" in content else "\n"

    @classmethod
    def of(cls, content: bytes | None) -> "Source | None":
        module = parse(content)
        return cls(content, module) if content and module else None

    def text(self, node: ast.expr | ast.stmt) -> str:
        span = self.replace(node, "")
        return self.content[span.start : span.end].decode(errors="replace")

    def replace(self, node: ast.expr | ast.stmt | ast.keyword, text: str) -> Edit:
        start = self._start_of(node.lineno) + node.col_offset
        end = self._start_of(node.end_lineno or node.lineno) + (node.end_col_offset or 0)
        return Edit(start, end, text)

    def before(self, node: ast.stmt, *lines: str) -> Edit:
        """Returns lines that go above a statement and its decorators, indented as it is."""
        first = min([node.lineno, *(mark.lineno for mark in getattr(node, "decorator_list", ()))])
        return self._lines_at(first, node, lines)

    def after(self, node: ast.stmt, *lines: str) -> Edit:
        return self._lines_at((node.end_lineno or node.lineno) + 1, node, lines)

    def decorate(self, function: Function, decorator: str) -> Edit:
        """Returns a decorator that goes next to `def`, below those that are there."""
        return self._lines_at(function.lineno, function, [decorator])

    def without_lines(self, node: ast.expr) -> Edit:
        last = node.end_lineno or node.lineno
        return Edit(self._start_of(node.lineno), self._start_of(last + 1), "")

    def imports(self, name: str) -> bool:
        statements = (node for node in self.module.body if isinstance(node, ast.Import))
        return any((alias.asname or alias.name) == name for s in statements for alias in s.names)

    def add_imports(self, *names: str) -> list[Edit]:
        first = next(node for node in self.module.body if not _must_come_first(node))
        return [self.before(first, f"import {name}") for name in names if not self.imports(name)]

    def edited(self, edits: Iterable[Edit]) -> bytes:
        content = self.content
        for edit in reversed(sorted(edits, key=lambda each: each.start)):  # noqa: C413
            content = content[: edit.start] + edit.text.encode() + content[edit.end :]
        return content

    def _lines_at(self, number: int, like: ast.stmt, lines: Iterable[str]) -> Edit:
        indent = self._lines[like.lineno - 1][: like.col_offset].decode(errors="replace")
        text = "".join(f"{indent if line else ''}{line}{self._newline}" for line in lines)
        at = self._start_of(number)
        unended = at == len(self.content) and not self.content.endswith(b"\n")
        return Edit(at, at, self._newline * unended + text)

    def _start_of(self, line: int) -> int:
        # The parser does not count a byte order mark.
        mark = 3 if line == 1 and self.content.startswith(b"\xef\xbb\xbf") else 0
        return sum(map(len, self._lines[: line - 1])) + mark


def _must_come_first(node: ast.stmt) -> bool:
    docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
