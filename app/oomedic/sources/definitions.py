"""Finds a test's function in a file, and tells a change of code from a change of looks."""

import ast
import copy
import re
import warnings
from collections.abc import Iterator

from oomedic.records.nodeid import NodeId

Function = ast.FunctionDef | ast.AsyncFunctionDef
# The fingerprint of a test that is there, but inherited, generated or in a newer Python's syntax.
UNREADABLE = ""
# The endings of files that no test runs.
PROSE = (".md", ".rst")
_SKIPS = ("skip", "skipif", "skipIf", "skipTest", "xfail")


def parse(content: bytes | None) -> ast.Module | None:
    if content is None:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return None


def functions(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[tuple[str, ...], Function]]:
    """Yields each function and method, with the names of the classes around it."""
    for node in scope.body:
        if isinstance(node, Function):
            yield (), node
        elif isinstance(node, ast.ClassDef):
            yield from (((node.name, *classes), found) for classes, found in functions(node))


def find_function(module: ast.Module, test: NodeId) -> Function | None:
    """Returns the test's own function, or else the only one of its name, which it may inherit."""
    named = [pair for pair in functions(module) if pair[1].name == test.function]
    own = [function for classes, function in named if classes == test.classes]
    if own:
        return own[-1]
    inherits = test.classes and len(named) == 1 and _has_class(module, test.classes[-1])
    return named[0][1] if inherits else None


def called_name(node: ast.AST) -> str:
    """Returns the last part of the name that a call or a decorator uses."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


def fingerprint(content: bytes | None, test: NodeId) -> str | None:
    """Returns what the test's function does, whatever its name and marks. None if it is absent."""
    module = parse(content)
    if module and (function := find_function(module, test)):
        return function_fingerprint(function, test.parameters)
    name = re.escape(test.classes[-1] if test.classes else test.function).encode()
    if module and test.classes:
        inherits = any(
            isinstance(node, ast.ClassDef) and node.name == test.classes[-1] and node.bases
            for node in ast.walk(module)
        )
        return UNREADABLE if inherits else None
    mention = rb"^(from .* import .*)?\b%s\b" if module else rb"\b%s\b"
    return UNREADABLE if content and re.search(mention % name, content, re.MULTILINE) else None


def function_fingerprint(function: Function, parameters: str | None) -> str:
    """Of the rows of a parametrized test, only those that the id names count."""
    rows = " ".join(
        ast.unparse(mark) for mark in function.decorator_list if "param" in called_name(mark)
    )
    if parameters is not None:
        rows = " ".join(word for word in re.split(r"[-=]", parameters) if word in rows)
    body = _Bare().visit(copy.deepcopy(function)).body
    return "\n".join([rows, ast.unparse(function.args), *map(ast.unparse, body)])


def is_same_code(old: bytes | None, new: bytes | None) -> bool:
    """Returns whether two Python files differ only in comments, docstrings, layout and skips."""
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return False
    return ast.dump(_Bare().visit(before)) == ast.dump(_Bare().visit(after))


def _has_class(module: ast.Module, name: str) -> bool:
    return any(isinstance(node, ast.ClassDef) and node.name == name for node in ast.walk(module))


class _Bare(ast.NodeTransformer):
    """Takes out docstrings and all that a waiver in the source adds."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        waives = isinstance(node.value, ast.Call) and called_name(node.value) in _SKIPS
        return None if waives or isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST | None:
        return None if [name.name for name in node.names] in (["pytest"], ["unittest"]) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        self.generic_visit(node)
        return node if node.body or node.orelse else None

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, Function | ast.ClassDef):
            node.decorator_list = [m for m in node.decorator_list if called_name(m) not in _SKIPS]
        return super().generic_visit(node)
