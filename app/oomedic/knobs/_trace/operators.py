"""Arithmetic, concatenation and comparison of traced values."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from oomedic.knobs._source import Site
from oomedic.knobs._trace import strings
from oomedic.knobs._trace.containers import MAX_ITEMS, Conditions, extend, is_plain, merge
from oomedic.knobs._trace.values import (
    ABSENT,
    Const,
    Container,
    External,
    Mapping,
    Sequence,
    Text,
    UndecidedError,
    Value,
    concrete,
    is_none,
    is_object,
    is_string,
    join,
    key_of,
    options,
    unknown,
)

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.Is: lambda left, right: type(left) is type(right) and left == right,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda left, right: left in right,
}
_NEGATIONS: dict[type, type] = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}


def compute(function: Callable[..., Any], operands: list[Value], site: Site) -> Value:
    """A constant worked out from others. It counts as written at `site`."""
    try:
        result = function(*map(concrete, operands))
    except (UndecidedError, ArithmeticError, TypeError, ValueError, LookupError):
        return unknown(site)
    if isinstance(result, tuple) and all(isinstance(each, int) for each in result):
        return Sequence([Const(each, trail=(site,)) for each in result], trail=(site,))
    if isinstance(result, tuple | dict | complex) or (
        isinstance(result, int) and abs(result) >> 128
    ):
        return unknown(site)
    in_id = any(isinstance(each, Const) and each.in_id for each in operands)
    return Const(result, in_id=in_id, trail=(site,))


def binary(
    op: ast.operator, left: Value, right: Value, site: Site, made_under: Conditions
) -> Value:
    both = (*options(left), *options(right))
    if isinstance(op, ast.Add) and any(isinstance(each, Sequence) for each in both):
        joined = Sequence([], trail=(site,), made_under=made_under)
        extend(joined, left, site)
        extend(joined, right, site)
        return joined
    listed, times = (left, right) if isinstance(left, Sequence) else (right, left)
    count = times.value if isinstance(op, ast.Mult) and isinstance(times, Const) else None
    if isinstance(listed, Sequence) and isinstance(count, int):
        is_small = abs(count) * max(len(listed.items), 1) <= MAX_ITEMS and not listed.gaps
        return (
            Sequence(listed.items * count, trail=(site,), made_under=made_under)
            if is_small
            else unknown(site)
        )
    if isinstance(op, ast.BitOr) and any(map(is_plain, both)):
        merged = Mapping({}, trail=(site,), made_under=made_under)
        merge(merged, left, site)
        merge(merged, right, site)
        return merged
    if any(map(is_string, both)):
        return _of_strings(op, left, right, site)
    if type(op) not in _ARITHMETIC or not isinstance(left, Const) or not isinstance(right, Const):
        return unknown(site)
    explodes = isinstance(op, ast.Pow | ast.LShift) and compare(ast.Gt(), right, Const(64))
    if explodes or isinstance(left.value, bytes) or isinstance(right.value, bytes):
        return unknown(site)
    return compute(_ARITHMETIC[type(op)], [left, right], site)


def _of_strings(op: ast.operator, left: Value, right: Value, site: Site) -> Value:
    if isinstance(op, ast.Add):
        return join((left, right), site)
    if isinstance(op, ast.Div):
        return join((left, Const("/"), right), site)
    if isinstance(op, ast.Mod):
        return strings.interpolate(left, right, site)
    return unknown(site)


def compare(op: ast.cmpop, left: Value, right: Value) -> bool | None:
    kind = _NEGATIONS.get(type(op), type(op))
    answers = {_compare(kind, one, other) for one in options(left) for other in options(right)}
    answer = answers.pop() if len(answers) == 1 else None
    return None if answer is None else answer != (type(op) in _NEGATIONS)


def _compare(kind: type, left: Value, right: Value) -> bool | None:
    if kind in (ast.Is, ast.Eq):
        if is_none(right) and (is_object(left) or _is_collection(left)):
            return False
        if isinstance(left, External) and isinstance(right, External):
            # Members of one enum.
            siblings = left.name.rpartition(".")[0] == right.name.rpartition(".")[0] != ""
            return left.name == right.name if siblings else None
    try:
        if kind is ast.In and isinstance(right, Mapping) and is_plain(right):
            found = right.items.get(key_of(left))
            if found is None:
                return None if right.gaps else False
            return None if ABSENT in options(found) else True
        if kind is ast.In and isinstance(right, Sequence):
            answers = {compare(ast.Eq(), left, each) for each in right.items}
            return True if True in answers else None if None in answers else False
        return bool(_COMPARISONS[kind](concrete(left), concrete(right)))
    except (UndecidedError, TypeError):
        return None


def _is_collection(value: Value) -> bool:
    return isinstance(value, Text) or (
        isinstance(value, Container) and not hasattr(value, "callee")
    )
