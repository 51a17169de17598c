"""Tells a change that only lets memory go from one that changes what a test does."""

import ast
import re
from collections.abc import Iterator

from oomedic.sources.definitions import Function, called_name

_RELEASES = re.compile(
    r"_*(collect|empty_cache|ipc_collect|synchronize|cache_clear|close|shutdown|terminate|kill"
    r"|join|sleep|(wait|clean_?up|tear_?down|release|destroy|free)\w*)",
    re.IGNORECASE,
)
# These say how values are passed on, not what they are.
_PLUMBING = (ast.Assign, ast.Expr, ast.With, ast.withitem, ast.Try, ast.expr_context)
_GIVES = "gives"


def is_fixture(function: Function) -> bool:
    return any(called_name(mark) == "fixture" for mark in function.decorator_list)


def only_tears_down(function: Function) -> bool:
    return not set(_work(function)) - {_GIVES}


def does_the_same(old: Function, new: Function) -> bool:
    """Returns whether two functions differ in nothing but teardown and a fixture's scope."""
    return _header(old) == _header(new) and _work(old) == _work(new)


def _header(function: Function) -> list[str]:
    words = [ast.dump(function.args)]
    for mark in function.decorator_list:
        if called_name(mark) == "fixture":
            words += [ast.dump(k) for k in getattr(mark, "keywords", ()) if k.arg != "scope"]
        elif not called_name(mark).startswith("skip"):
            words.append(ast.dump(mark))
    return words


def _work(function: Function) -> list[str]:
    words = [word for statement in function.body for word in _words(statement)]
    # What a fixture does after it has given its value is teardown.
    if is_fixture(function) and _GIVES in words:
        return words[: words.index(_GIVES) + 1]
    return words


def _words(node: ast.AST) -> Iterator[str]:
    if is_release(node) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
        return
    if isinstance(node, ast.Return | ast.Yield):
        if node.value and not isinstance(node.value, ast.Name):
            yield from _words(node.value)
        yield _GIVES
        return
    if not isinstance(node, _PLUMBING):
        plain = [
            value for _, value in ast.iter_fields(node) if not isinstance(value, ast.AST | list)
        ]
        yield f"{type(node).__name__}{plain}"
    for child in ast.iter_child_nodes(node):
        yield from _words(child)


def is_release(node: ast.AST) -> bool:
    if isinstance(node, ast.Delete):
        return not any(isinstance(target, ast.Subscript) for target in node.targets)
    if isinstance(node, ast.If):
        return all(map(is_release, [*node.body, *node.orelse]))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_RELEASES.fullmatch(called_name(node.value)))
    docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return docstring or isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)
