"""Traces expressions."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oomedic.knobs._source import Site
from oomedic.knobs._trace import calls, containers, names, operators, statements
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.values import (
    ABSENT,
    Const,
    Function,
    Mapping,
    Sequence,
    UndecidedError,
    Value,
    each_option,
    either,
    join,
    key_of,
    known,
    truth,
    unknown,
)

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(node: ast.expr, frame: Frame) -> Value:
    frame.trace.step()
    rule = _RULES.get(type(node))
    site = frame.site(node)
    return rule(node, frame, site) if rule else unknown(site)


@contextmanager
def undecided(frame: Frame, condition: Site) -> Iterator[None]:
    before = frame.trace.conditions
    frame.trace.conditions = (*before, condition)
    try:
        yield
    finally:
        frame.trace.conditions = before


def _noted(name: str, value: Value, frame: Frame, site: Site) -> Value:
    value = value.via(site)
    if frame.trace.observer:
        frame.trace.observer.read(name, value)
    return value


def _name(node: ast.Name, frame: Frame, site: Site) -> Value:
    return _noted(node.id, names.resolve(node.id, frame), frame, site)


def _attribute(node: ast.Attribute, frame: Frame, site: Site) -> Value:
    owner = evaluate(node.value, frame)
    value = each_option(owner, lambda each: names.attribute(each, node.attr, site, frame.trace))
    return _noted(node.attr, value, frame, site)


def _subscript(node: ast.Subscript, frame: Frame, site: Site) -> Value:
    owner, index = evaluate(node.value, frame), evaluate(node.slice, frame)
    value = each_option(owner, lambda each: containers.item(each, index, site))
    key = known(index)
    return _noted(key if isinstance(key, str) else "", value, frame, site)


def _slice(node: ast.Slice, frame: Frame, site: Site) -> Value:
    bounds = (node.lower, node.upper, node.step)
    return operators.compute(
        slice, [evaluate(b, frame) if b else Const(None) for b in bounds], site
    )


def sequence(nodes: list[ast.expr], frame: Frame, site: Site) -> Sequence:
    built = Sequence([], trail=(site,), made_under=frame.trace.conditions)
    for node in nodes:
        if isinstance(node, ast.Starred):
            containers.extend(built, evaluate(node.value, frame), frame.site(node))
        else:
            built.items.append(evaluate(node, frame))
    built.inlets.append(site)
    return built


def _dict(node: ast.Dict, frame: Frame, site: Site) -> Value:
    built = Mapping({}, trail=(site,), inlets=[site], made_under=frame.trace.conditions)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.merge(built, evaluate(value, frame), frame.site(value))
        else:
            _enter(built, evaluate(key, frame), evaluate(value, frame), site)
    return built


def _enter(target: Mapping, key: Value, value: Value, site: Site) -> None:
    try:
        target.items[key_of(key)] = value
    except UndecidedError:
        target.gaps.append(site)


def _formatted(node: ast.JoinedStr, frame: Frame, site: Site) -> Value:
    parts: list[Value] = []
    offset = 0
    for piece in node.values:
        if isinstance(piece, ast.FormattedValue):
            # Before Python 3.12 a field's position is unreliable, so it is never a site to edit.
            value = _rounded(evaluate(piece.value, frame), piece.format_spec)
            inner = set(ast.walk(piece))
            trail = tuple(each for each in value.trail if each.node not in inner)
            parts.append(
                value.with_changes(trail=trail)
                if trail
                else value.with_changes(trail=(frame.site(piece),))
            )
        elif isinstance(piece, ast.Constant):
            parts.append(Const(piece.value, offset=offset, trail=(site,)))
            offset += len(str(piece.value))
    return join(parts, site)


def _rounded(value: Value, format_spec: ast.expr | None) -> Value:
    """What a field such as `{share:.1f}` leaves of a number."""
    precision = re.search(r"\.\d{1,2}[feg]", ast.unparse(format_spec)) if format_spec else None
    if precision and isinstance(value, Const) and isinstance(value.value, float):
        return value.with_changes(value=float(format(value.value, precision[0])))
    return value


def _conditional(node: ast.IfExp, frame: Frame, site: Site) -> Value:
    holds = truth(evaluate(node.test, frame))
    if holds is not None:
        return evaluate(node.body if holds else node.orelse, frame)
    with undecided(frame, site):
        return either([evaluate(node.body, frame), evaluate(node.orelse, frame)], site)


def _boolean(node: ast.BoolOp, frame: Frame, site: Site) -> Value:
    stops_on = isinstance(node.op, ast.Or)
    possible: list[Value] = []
    for operand in node.values:
        value = evaluate(operand, frame)
        holds = truth(value)
        if holds is stops_on and possible and isinstance(value, Const) and value.value is stops_on:
            return value
        if holds is not (not stops_on) or operand is node.values[-1]:
            possible.append(value)
        if holds is stops_on:
            break
    return either(possible, site)


def _unary(node: ast.UnaryOp, frame: Frame, site: Site) -> Value:
    value = evaluate(node.operand, frame)
    if isinstance(node.op, ast.Not):
        holds = truth(value)
        return unknown(site) if holds is None else Const(not holds, trail=(site,))
    if isinstance(node.op, ast.USub):
        return operators.compute(operator.neg, [value], site)
    return unknown(site)


def _binary(node: ast.BinOp, frame: Frame, site: Site) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return operators.binary(node.op, left, right, site, frame.trace.conditions)


def _compare(node: ast.Compare, frame: Frame, site: Site) -> Value:
    values = [evaluate(each, frame) for each in (node.left, *node.comparators)]
    ordered = any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
    if ordered and frame.trace.asserting and frame.trace.observer:
        for value in values:
            frame.trace.observer.compared(value)
    answers = set(map(operators.compare, node.ops, values, values[1:]))
    if False not in answers and None in answers:
        return unknown(site)
    return Const(False not in answers, trail=(site,))


def _comprehension(node: _Comprehension, frame: Frame, site: Site) -> Value:
    made_under = frame.trace.conditions
    rounds = _rounds(node.generators, frame.branch())
    if isinstance(node, ast.DictComp):
        mapping = Mapping({}, trail=(site,), made_under=made_under)
        for inner, certain in rounds:
            _enter(mapping, evaluate(node.key, inner), evaluate(node.value, inner), site)
            mapping.gaps.extend([] if certain else [site])
        return mapping
    built = Sequence([], trail=(site,), made_under=made_under)
    for inner, certain in rounds:
        value = evaluate(node.elt, inner)
        built.items.append(value if certain else either((value, ABSENT), site))
        built.gaps.extend([] if certain else [site])
        if len(built.items) > containers.MAX_ITEMS:
            return unknown(site)
    return built


def _rounds(loops: list[ast.comprehension], frame: Frame) -> Iterator[tuple[Frame, bool]]:
    """The scope of each round, and whether that round surely happens."""
    if not loops:
        yield frame, True
        return
    source = evaluate(loops[0].iter, frame)
    values = containers.elements(source)
    complete = values is not None and not getattr(source, "gaps", None)
    for value in [unknown(frame.site(loops[0].iter))] if values is None else values:
        statements.assign(loops[0].target, value, frame)
        kept = {truth(evaluate(condition, frame)) for condition in loops[0].ifs}
        if False not in kept:
            for inner, certain in _rounds(loops[1:], frame):
                yield inner, certain and complete and None not in kept


def _walrus(node: ast.NamedExpr, frame: Frame, site: Site) -> Value:
    frame.names[node.target.id] = value = evaluate(node.value, frame)
    return value


def _yield(node: ast.Yield | ast.YieldFrom, frame: Frame, site: Site) -> Value:
    frame.yielded.append(evaluate(node.value, frame) if node.value else Const(None, trail=(site,)))
    return unknown(site)


_RULES: dict[type, Callable[[Any, Frame, Site], Value]] = {
    ast.Constant: lambda node, frame, site: Const(node.value, trail=(site,)),
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    **dict.fromkeys(
        (ast.List, ast.Tuple, ast.Set), lambda node, frame, site: sequence(node.elts, frame, site)
    ),
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.IfExp: _conditional,
    ast.BoolOp: _boolean,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.Compare: _compare,
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
    ast.NamedExpr: _walrus,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda node, frame, site: evaluate(node.value, frame),
    ast.Lambda: lambda node, frame, site: Function(node, frame, trail=(site,)),
    ast.Call: lambda node, frame, site: calls.call(node, frame, site),
}
