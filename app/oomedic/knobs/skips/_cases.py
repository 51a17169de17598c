"""Which of a test's parameters a skip stops."""

import ast
from collections.abc import Callable, Sequence

from oomedic.knobs._source import Site, parameter_names
from oomedic.knobs._trace.cases import Case, Parameters, case_id
from oomedic.knobs._trace.expressions import evaluate
from oomedic.knobs._trace.fixtures import Item
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.values import HOLE, truth, unknown

_MAX_CASES = 512


def ids_of(item: Item, parameters: Parameters, stops: Callable[[Case], bool]) -> tuple[str, ...]:
    """The function's own id stands for a case whose id only a run can tell."""
    labels = (case_id(case) or HOLE for case in parameters.sample(_MAX_CASES) if stops(case))
    base = item.test.base
    return tuple(dict.fromkeys(base if HOLE in label else f"{base}[{label}]" for label in labels))


def guard_of(
    item: Item, parameters: Parameters, conditions: Sequence[ast.expr]
) -> Callable[[Case], bool]:
    """Returns a test of whether conditions in the test's body may hold for a case."""
    function = item.function
    stored = (
        node.id
        for node in ast.walk(function.node)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    anything = unknown(Site(function.frame.source, function.node))
    assigned = dict.fromkeys(stored, anything)

    def may_hold(case: Case) -> bool:
        names = dict.fromkeys(parameter_names(function.node), anything)
        for axis, row in zip(parameters.axes, case, strict=True):
            given = zip(axis.names, row.values, strict=True)
            names |= {name: value for name, value in given if name not in axis.indirect}
        frame = Frame(item.trace, function.frame.source, function.frame, names=names | assigned)
        return all(truth(evaluate(condition, frame)) is not False for condition in conditions)

    return may_hold
