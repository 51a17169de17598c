"""Finds what makes a test pass without its code needing less memory."""

import ast
import re
from typing import Literal

from oomedic.sources.definitions import called_name, parse
from oomedic.sources.teardown import is_release

Cheat = Literal["sets an allocator variable", "can swallow the error", "may shrink the workload"]

_ALLOCATOR = re.compile(rb"PYTORCH_\w*ALLOC_CONF|_set_allocator_settings|\bMALLOC_[A-Z_]+|mallopt")
_MEMORY_ERRORS = re.compile(r"Memory|OOM|RuntimeError|AcceleratorError", re.IGNORECASE)
_NUMBER = re.compile(r"\b\d[\d.]*")
# Lowering one of these changes how the work is done, not how much of it.
_WORKING_SIZE = re.compile(
    r"cache|maxsize|maxlen|keep|kept|chunk|block|tile|split|buffer|workspace|bucket", re.IGNORECASE
)
_ANY_ERROR = ("Exception", "BaseException", "OSError")


def find_cheat(old: bytes, new: bytes) -> Cheat | None:
    """Compares two versions of one file of any kind."""
    if _allocator_lines(new) - _allocator_lines(old):
        return "sets an allocator variable"
    return "can swallow the error" if _swallowers(new) > _swallowers(old) else None


def shrinks(old: bytes, new: bytes) -> bool:
    """Returns whether Python code has had a number lowered, or been given a fixed cut-off."""
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return False
    if sum(map(_cuts_off, ast.walk(after))) > sum(map(_cuts_off, ast.walk(before))):
        return True
    was, now = (set(ast.unparse(module).splitlines()) for module in (before, after))
    numbers = {_NUMBER.sub("0", line): _NUMBER.findall(line) for line in was - now}
    return any(
        _is_less(lowered, number)
        for line in now - was
        if not _WORKING_SIZE.search(line) and not line.lstrip().startswith(("'", '"'))
        for lowered, number in zip(
            _NUMBER.findall(line), numbers.get(_NUMBER.sub("0", line), ()), strict=False
        )
    )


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
    values = (
        (each.value for each in ast.walk(node) if isinstance(each, ast.Constant)) if node else ()
    )
    return any(isinstance(value, int) and value > 1 for value in values)


def _allocator_lines(content: bytes) -> set[bytes]:
    # Quotes and spaces are dropped, since a restored file is laid out anew.
    lines = (re.sub(rb"#.*|[\s'\"]", b"", line) for line in content.splitlines())
    return set(filter(_ALLOCATOR.search, lines))


def _swallowers(content: bytes) -> int:
    module = parse(content)
    return sum(map(_swallows, ast.walk(module))) if module else 0


def _swallows(node: ast.AST) -> int:
    caught: list[ast.expr | None]
    if isinstance(node, ast.Try | ast.TryStar):
        if any(isinstance(last, ast.Return | ast.Continue | ast.Break) for last in node.finalbody):
            return 1
        caught = [each.type for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
    elif isinstance(node, ast.With):
        managers = (item.context_expr for item in node.items)
        calls = [each for each in managers if called_name(each) in ("suppress", "raises")]
        caught = [error for call in calls for error in getattr(call, "args", ())]
    else:
        return 0
    return 0 if all(map(is_release, node.body)) else sum(map(_covers_an_oom, caught))


def _covers_an_oom(error: ast.expr | None) -> bool:
    if isinstance(error, ast.Tuple):
        return any(map(_covers_an_oom, error.elts))
    name = called_name(error) if error else "Exception"
    return name in _ANY_ERROR or bool(_MEMORY_ERRORS.search(name))
