"""Traces statements. Where a condition is undecided, both branches are traced and merged."""

import ast
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from oomedic.knobs._source import FunctionNode, Site, dotted
from oomedic.knobs._trace import calls, containers, expressions, names, operators
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Mapping,
    Module,
    Sequence,
    UndecidedError,
    Value,
    either,
    key_of,
    known,
    options,
    truth,
    unknown,
)

_MAX_ROUNDS = 64
_IDLE_STEPS = 1500
_ENDS_TEST = {
    "pytest.skip",
    "pytest.xfail",
    "pytest.fail",
    "self.skipTest",
    "self.fail",
    "sys.exit",
}


class Flow(Enum):
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


def run_block(block: list[ast.stmt], frame: Frame) -> Flow | None:
    for statement in block:
        frame.trace.step()
        rule = _RULES.get(type(statement))
        flow = rule(statement, frame) if rule else None
        if isinstance(flow, Flow):
            return flow
    return None


def assign(target: ast.expr, value: Value, frame: Frame) -> None:
    site = frame.site(target)
    if isinstance(target, ast.Name):
        frame.names[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        for position, each in enumerate(target.elts):
            starred = any(isinstance(before, ast.Starred) for before in target.elts[: position + 1])
            parts = [containers.item(row, Const(position), site) for row in options(value)]
            part = either(parts, value.condition if isinstance(value, Choice) else site)
            assign(
                getattr(each, "value", each) if starred else each,
                unknown(site) if starred else part,
                frame,
            )
    elif isinstance(target, ast.Attribute):
        if frame.trace.observer:
            frame.trace.observer.read(target.attr, value)
        store(expressions.evaluate(target.value, frame), Const(target.attr), value, site, frame)
    elif isinstance(target, ast.Subscript):
        owner = expressions.evaluate(target.value, frame)
        store(owner, expressions.evaluate(target.slice, frame), value, site, frame)


def store(owner: Value, key: Value, value: Value, site: Site, frame: Frame) -> None:
    """`owner[key] = value`, or the same for an attribute."""
    conditions, position = frame.trace.conditions, known(key)
    for each in options(owner):
        if isinstance(each, Mapping):
            try:
                containers.put(each, key_of(key), value, containers.doubt(each, conditions))
            except UndecidedError:
                each.gaps.append(site)
        elif isinstance(position, str) and (scope := _scope_of(each, frame)):
            earlier = scope.own(position) or names.inherited(each, position, site, frame.trace)
            doubted = either((value, earlier), conditions[0]) if earlier and conditions else value
            scope.names[position] = doubted
        elif isinstance(each, Sequence) and isinstance(position, int):
            with suppress(IndexError):
                condition = containers.doubt(each, conditions)
                earlier = each.items[position]
                each.items[position] = either((value, earlier), condition) if condition else value


def _scope_of(owner: Value, frame: Frame) -> Frame | None:
    """Returns where a class or a module keeps its attributes."""
    if isinstance(owner, Module) and (source := frame.trace.repository.source(owner.path)):
        return frame.trace.module(source)
    return owner.frame if isinstance(owner, Class) else None


def _assign(node: ast.Assign | ast.AnnAssign, frame: Frame) -> None:
    if node.value is not None:
        value = expressions.evaluate(node.value, frame)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(target, value, frame)


def _augment(node: ast.AugAssign, frame: Frame) -> None:
    left, right = expressions.evaluate(node.target, frame), expressions.evaluate(node.value, frame)
    site, conditions = frame.site(node), frame.trace.conditions
    if isinstance(left, Sequence) and isinstance(node.op, ast.Add):
        containers.extend(left, right, site, containers.doubt(left, conditions))
    elif isinstance(left, Mapping) and isinstance(node.op, ast.BitOr):
        containers.merge(left, right, site, containers.doubt(left, conditions))
    else:
        assign(node.target, operators.binary(node.op, left, right, site, conditions), frame)


def _delete(node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            owner = expressions.evaluate(target.value, frame)
            key = known(expressions.evaluate(target.slice, frame))
            if isinstance(owner, Mapping) and isinstance(key, str):
                owner.items.pop(key, None)


def _ends_test(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, ast.Raise) or (
        isinstance(last, ast.Expr) and dotted(last.value) in _ENDS_TEST
    )


def _if(node: ast.If, frame: Frame) -> Flow | None:
    holds = truth(expressions.evaluate(node.test, frame))
    if holds is None and (_ends_test(node.body) or _ends_test(node.orelse)):
        holds = not _ends_test(node.body)
    if holds is not None:
        return run_block(node.body if holds else node.orelse, frame)
    return _branches([node.body, node.orelse], frame, frame.site(node.test))


def _branches(blocks: list[list[ast.stmt]], frame: Frame, condition: Site) -> Flow | None:
    ends = []
    for block in blocks:
        branch = frame.branch()
        with expressions.undecided(frame, condition):
            ends.append((run_block(block, branch), branch))
    going_on = [branch for flow, branch in ends if flow is not Flow.RETURN]
    for name in {name: None for branch in going_on for name in branch.names}:
        values = (branch.find(name) for branch in going_on)
        frame.names[name] = either((each for each in values if each is not None), condition)
    flows = {flow for flow, _ in ends}
    return flows.pop() if len(flows) == 1 else None


def _match(node: ast.Match, frame: Frame) -> Flow | None:
    subject = expressions.evaluate(node.subject, frame)
    for position, case in enumerate(node.cases):
        holds = None if case.guard else _matches(case.pattern, subject, frame)
        if holds:
            return run_block(case.body, frame)
        if holds is None:
            blocks = [each.body for each in node.cases[position:] if not _ends_test(each.body)]
            return _branches([*blocks, []], frame, frame.site(node.subject))
    return None


def _matches(pattern: ast.pattern, subject: Value, frame: Frame) -> bool | None:
    if isinstance(pattern, ast.MatchValue):
        return operators.compare(ast.Eq(), subject, expressions.evaluate(pattern.value, frame))
    if isinstance(pattern, ast.MatchSingleton):
        return operators.compare(ast.Is(), subject, Const(pattern.value))
    if isinstance(pattern, ast.MatchOr):
        answers = {_matches(each, subject, frame) for each in pattern.patterns}
        return True if True in answers else None if None in answers else False
    return True if isinstance(pattern, ast.MatchAs) and pattern.pattern is None else None


def _for(node: ast.For | ast.AsyncFor, frame: Frame) -> Flow | None:
    site = frame.site(node.iter)
    values = containers.elements(expressions.evaluate(node.iter, frame))
    if values is None or len(values) > _MAX_ROUNDS:
        assign(node.target, unknown(site), frame)
        return _branches([node.body, []], frame, site)
    trace = frame.trace
    start, found = trace.steps, trace.observer.count() if trace.observer else 0
    for value in values:
        # A sweep of a kernel over many shapes would use up the trace, and sets no knob.
        if trace.observer and trace.steps - start > _IDLE_STEPS:
            if trace.observer.count() == found:
                break
            start, found = trace.steps, trace.observer.count()
        present = [each for each in options(value) if each is not ABSENT]
        assign(node.target, either(present, site), frame)
        if ABSENT in options(value):
            flow = _branches([node.body, []], frame, site)
        else:
            flow = run_block(node.body, frame)
        if flow in (Flow.BREAK, Flow.RETURN):
            return flow if flow is Flow.RETURN else None
    return run_block(node.orelse, frame)


def _with(node: ast.With | ast.AsyncWith, frame: Frame) -> Flow | None:
    count, yields = len(frame.trace.patches), len(frame.yielded)
    for item in node.items:
        site = frame.site(item.context_expr)
        value = expressions.evaluate(item.context_expr, frame)
        if isinstance(value, Instance):
            name = "__enter__" if isinstance(node, ast.With) else "__aenter__"
            method = names.inherited(value, name, site, frame.trace)
            if isinstance(method, Function):
                value = calls.enter(method, Arguments([], Mapping({})), site, frame.trace)
        if item.optional_vars:
            assign(item.optional_vars, value, frame)
    patches = frame.trace.patches[count:]
    flow = run_block(node.body, frame)
    # After a `yield` in the block, the test runs inside it.
    for owner, key, before in reversed(patches) if len(frame.yielded) == yields else ():
        store(owner, key, before, frame.site(node), frame)
    return flow


def _try(node: ast.Try, frame: Frame) -> Flow | None:
    flow = run_block([*node.body, *node.orelse], frame)
    return run_block(node.finalbody, frame) or flow


def _return(node: ast.Return, frame: Frame) -> Flow:
    none = Const(None, trail=(frame.site(node),))
    frame.returned.append(expressions.evaluate(node.value, frame) if node.value else none)
    return Flow.RETURN


def _assert(node: ast.Assert, frame: Frame) -> None:
    before, frame.trace.asserting = frame.trace.asserting, True
    expressions.evaluate(node.test, frame)
    frame.trace.asserting = before


def _define(node: FunctionNode | ast.ClassDef, frame: Frame) -> None:
    trail = (frame.site(node),)
    if isinstance(node, ast.ClassDef):
        scope = Frame(frame.trace, frame.source, frame, body=node)
        frame.names[node.name] = Class(node, scope, trail=trail)
    else:
        frame.names[node.name] = Function(node, frame, trail=trail)


def _import(node: ast.Import, frame: Frame) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        frame.names[alias.asname or name] = names.import_module(name, 0, frame)


def _import_from(node: ast.ImportFrom, frame: Frame) -> None:
    module = names.import_module(node.module or "", node.level, frame)
    for alias in node.names:
        if alias.name != "*":
            member = names.attribute(module, alias.name, frame.site(node), frame.trace)
            frame.names[alias.asname or alias.name] = member


_RULES: dict[type, Callable[[Any, Frame], object]] = {
    ast.Expr: lambda node, frame: expressions.evaluate(node.value, frame),
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augment,
    ast.Delete: _delete,
    ast.If: _if,
    ast.Match: _match,
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: lambda node, frame: _branches([node.body, []], frame, frame.site(node.test)),
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.Return: _return,
    ast.Raise: lambda node, frame: Flow.RETURN,
    ast.Break: lambda node, frame: Flow.BREAK,
    ast.Continue: lambda node, frame: Flow.CONTINUE,
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.AsyncFunctionDef: _define,
    ast.ClassDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
}
