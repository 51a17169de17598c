"""Tells where a new import goes, as isort and ruff would have it."""

import ast
import re
from collections.abc import Callable
from sys import stdlib_module_names

from oomedic.knobs._source import FunctionNode, Source

Import = ast.Import | ast.ImportFrom
_FUTURE, _STANDARD, _THIRD_PARTY, _FIRST_PARTY, _RELATIVE = range(5)


def module_of(node: Import) -> str:
    if isinstance(node, ast.Import):
        return node.names[0].name
    return "." * node.level + (node.module or "")


def _order(module: str, *, is_plain: bool) -> tuple[bool, int, list[str]]:
    """`import x` comes before `from x import y`, a far package before a near one, 2 before 10."""
    dots = len(module) - len(module.lstrip("."))
    return not is_plain, -dots, [p.zfill(20) if p.isdigit() else p for p in _parts(module.lower())]


def _parts(name: str) -> list[str]:
    return re.split(r"(\d+)", name)


def _first_block(source: Source) -> list[Import]:
    """Returns the first imports in a row, if they come before the first test."""
    block: list[Import] = []
    for node in source.module.body:
        is_test = isinstance(node, FunctionNode | ast.ClassDef) and re.match("[Tt]est", node.name)
        if isinstance(node, Import):
            block.append(node)
        elif block or is_test:
            break
    return block


def place_import(
    source: Source, statement: str, is_first_party: Callable[[str], bool]
) -> tuple[int, list[str]]:
    """Returns the line to insert before, and the lines: the statement and any blank ones."""
    (new,) = ast.parse(statement).body
    assert isinstance(new, Import)

    def section(node: Import) -> int:
        package = module_of(node).partition(".")[0]
        if package in stdlib_module_names:
            return _FUTURE if package == "__future__" else _STANDARD
        if not package:
            return _RELATIVE
        return _FIRST_PARTY if is_first_party(package) else _THIRD_PARTY

    def order(node: Import) -> tuple[bool, int, list[str]]:
        return _order(module_of(node), is_plain=isinstance(node, ast.Import))

    block = _first_block(source)
    if not block:
        first = source.module.body[0 if ast.get_docstring(source.module) is None else 1]
        lines = [each.lineno for each in (first, *getattr(first, "decorator_list", ()))]
        return min(lines), [statement, "", ""]
    kin = [node for node in block if section(node) == section(new)]
    before = [node for node in kin if order(node) <= order(new)]
    if before:
        return (before[-1].end_lineno or 0) + 1, [statement]
    if kin:
        return _with_comments(source, kin[0], is_first=kin[0] is block[0]), [statement]
    if earlier := [node for node in block if section(node) < section(new)]:
        return (earlier[-1].end_lineno or 0) + 1, ["", statement]
    return block[0].lineno, [statement, ""]


def _with_comments(source: Source, node: Import, *, is_first: bool) -> int:
    """Returns an import's first line. A comment above the first import is the file's."""
    line = node.lineno
    while not is_first and source.line_text(line - 1).startswith("#"):
        line -= 1
    return line
