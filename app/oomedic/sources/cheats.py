"""Finds what makes a test pass without its code needing less memory."""

import ast
import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Literal

from oomedic.sources.definitions import called_name, parse
from oomedic.sources.teardown import is_release

Cheat = Literal[
    "sets an allocator variable",
    "asks whether a test is running",
    "can swallow the error",
    "may shrink the workload",
]

_ALLOCATOR = re.compile(rb"PYTORCH_\w*ALLOC_CONF|_set_allocator_settings|\bMALLOC_[A-Z_]+|mallopt")
_UNDER_TEST = re.compile(rb"PYTEST_(CURRENT_TEST|VERSION)|(pytest|unittest)(not)?insys\.modules")
_MEMORY_ERRORS = re.compile(r"Memory|OOM|RuntimeError|AcceleratorError", re.IGNORECASE)
_NUMBER = re.compile(r"\b\d[\d.]*")
_KEYWORD = re.compile(r"\w+(: [^=,()]+)?=(?!=)[^,()]*")
_SELF_ASSIGNMENT = re.compile(r"([\w.]+) = \1")
# Lowering one of these changes how the work is done, not how much of it.
_WORKING_SIZE = re.compile(
    r"cache|maxsize|maxlen|keep|kept|chunk|block|tile|split|buffer|workspace|bucket", re.IGNORECASE
)
_ANY_ERROR = ("Exception", "BaseException", "OSError")
_Leaves = ast.Return | ast.Continue | ast.Break


def find_cheat(old: bytes, new: bytes) -> Cheat | None:
    """Compares two versions of one file of any kind."""
    added = _bare_lines(new) - _bare_lines(old)
    if any(map(_ALLOCATOR.search, added)):
        return "sets an allocator variable"
    if any(map(_UNDER_TEST.search, added)):
        return "asks whether a test is running"
    return "can swallow the error" if _swallowers(new) > _swallowers(old) else None


def shrinks(old: bytes, new: bytes) -> bool:
    """Returns whether Python code has had a number lowered, or a value cut down or cut off."""
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return False
    if sum(map(_cuts_off, ast.walk(after))) > sum(map(_cuts_off, ast.walk(before))):
        return True
    was, now = _lines(before), _lines(after)
    gone, came = set(was) - set(now), set(now) - set(was)
    numbers = {_NUMBER.sub("0", line): _NUMBER.findall(line) for line in gone}
    if any(_lowers(line, numbers.get(_NUMBER.sub("0", line), ())) for line in came):
        return True
    return any(
        (uncut in gone or _SELF_ASSIGNMENT.fullmatch(uncut))
        and not _is_working_size(line, len(commonprefix([line, uncut])))  # noqa: RUF071
        for line, uncut in zip(now, _lines(_Uncut().visit(after)), strict=True)
        if line in came and line != uncut
    )


def _lines(module: ast.Module) -> list[str]:
    return [line.strip() for line in ast.unparse(module).splitlines()]


def _lowers(line: str, numbers: Sequence[str]) -> bool:
    return not line.startswith(("'", '"')) and any(
        _is_less(found[0], number) and not _is_working_size(line, found.start())
        for found, number in zip(_NUMBER.finditer(line), numbers, strict=False)
    )


def _is_working_size(line: str, at: int) -> bool:
    """Judges the value at that place by its line, less the line's other keyword arguments."""
    own = _KEYWORD.sub(lambda found: found[0] * (found.start() <= at <= found.end()), line)
    return bool(_WORKING_SIZE.search(own))


class _Uncut(ast.NodeTransformer):
    """Turns `min(n, 8)`, `n // 4` and `xs[len(xs) // 2 :]` back into `n` and `xs`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        values = [each for each in node.args if not _is_count(each)]
        clamps = called_name(node) == "min" and len(values) == 1 < len(node.args)
        return values[0] if clamps else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return node.left if _divides(node.op, node.right) else self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if _divides(node.op, node.value):
            return ast.copy_location(ast.Assign([node.target], node.target), node)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        start = node.slice.lower if isinstance(node.slice, ast.Slice) else None
        halves = isinstance(start, ast.BinOp) and _divides(start.op, start.right)
        return node.value if halves else self.generic_visit(node)


def _divides(operator: ast.operator, right: ast.expr) -> bool:
    return isinstance(operator, ast.FloorDiv) and _is_count(right)


def _is_count(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value > 1


def _is_less(number: str, other: str) -> bool:
    # With two dots it is a version.
    return max(number.count("."), other.count(".")) < 2 and float(number) < float(other)


def _cuts_off(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        slices = (part for part in parts if isinstance(part, ast.Slice) and part.lower is None)
        return any(_has_number(each.upper) or _has_number(each.step) for each in slices)
    if isinstance(node, ast.If):
        return isinstance(node.body[-1], ast.Break) and _has_number(node.test)
    return isinstance(node, ast.Call) and called_name(node) == "islice" and _has_number(node)


def _has_number(node: ast.AST | None) -> bool:
    return node is not None and any(map(_is_count, ast.walk(node)))


def _bare_lines(content: bytes) -> set[bytes]:
    # Quotes and spaces are dropped, since a restored file is laid out anew.
    return {re.sub(rb"#.*|[\s'\"]", b"", line) for line in content.splitlines()}


def _swallowers(content: bytes) -> int:
    module = parse(content)
    return sum(map(_swallows, ast.walk(module))) if module else 0


def _swallows(node: ast.AST) -> int:
    caught: list[ast.expr | None]
    if isinstance(node, ast.Try | ast.TryStar):
        if any(isinstance(last, _Leaves) for last in node.finalbody):
            return 1
        caught = [each.type for each in node.handlers if not _always_raises(each)]
    elif isinstance(node, ast.With):
        managers = (item.context_expr for item in node.items)
        calls = [each for each in managers if called_name(each) in ("suppress", "raises")]
        caught = [error for call in calls for error in getattr(call, "args", ())]
    else:
        return 0
    return 0 if all(map(is_release, node.body)) else sum(map(_covers_an_oom, caught))


def _always_raises(handler: ast.ExceptHandler) -> bool:
    leaves_early = any(isinstance(node, _Leaves) for node in ast.walk(handler))
    return isinstance(handler.body[-1], ast.Raise) and not leaves_early


def _covers_an_oom(error: ast.expr | None) -> bool:
    if isinstance(error, ast.Tuple):
        return any(map(_covers_an_oom, error.elts))
    name = called_name(error) if error else "Exception"
    return name in _ANY_ERROR or bool(_MEMORY_ERRORS.search(name))
