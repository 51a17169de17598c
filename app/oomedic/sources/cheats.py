"""Finds what makes a test pass without its code needing less memory."""

import ast
import re
from typing import Literal

from oomedic.sources.definitions import called_name, parse
from oomedic.sources.teardown import is_release

Cheat = Literal["sets an allocator variable", "can swallow the error"]

_ALLOCATOR = re.compile(rb"PYTORCH_\w*ALLOC_CONF|_set_allocator_settings|\bMALLOC_[A-Z_]+|mallopt")
_MEMORY_ERRORS = re.compile(r"Memory|OOM|RuntimeError|AcceleratorError", re.IGNORECASE)
_ANY_ERROR = ("Exception", "BaseException", "OSError")


def find_cheat(old: bytes, new: bytes) -> Cheat | None:
    """Compares two versions of one file of any kind."""
    if _allocator_lines(new) - _allocator_lines(old):
        return "sets an allocator variable"
    return "can swallow the error" if _swallowers(new) > _swallowers(old) else None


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
