"""Skips that decorate a test, its class or its file, or that mark one of its parameters."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.cases import Axis, Case, Parameters, Row
from oomedic.knobs._trace.containers import elements
from oomedic.knobs._trace.expressions import evaluate
from oomedic.knobs._trace.fixtures import Item
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.values import HOLE, Class, Const, Instance, Text, Value, render
from oomedic.knobs.skips._cases import ids_of
from oomedic.knobs.skips._skip import Skip

# Each marker, and the place of its reason among the positional arguments.
_MARKERS = {"skip": 0, "skipIf": 1, "skipUnless": 1, "skipif": None, "xfail": None}
_WRAPPER = re.compile(r"(?i)(?:skip|xfail)\w*_(?:on|if)_(?:\w+_)?(?:oom|out_of_memory)")


def decorators_of(item: Item) -> Iterator[Skip]:
    """Those of the function, of its classes and of its file."""
    test, function = item.test, item.function
    for node in getattr(function.node, "decorator_list", ()):
        yield from _written(node, function.frame, test.base, "")
    owner = "::".join((test.path, *test.classes))
    for each in (each for each in item.classes if isinstance(each, Class)):
        for node in each.node.decorator_list:
            yield from _written(node, each.frame.parent or each.frame, owner, "the whole class")
        yield from _of_scope(each.frame, owner, "the whole class")
    yield from _of_scope(item.module, test.path, "the whole file")


def parameter_marks_of(item: Item, parameters: Parameters) -> Iterator[Skip]:
    asked = item.test.parameters
    for index, axis in enumerate(parameters.axes):
        # One mark may be on several rows, through a constant or a comprehension.
        marked: dict[Skip, list[int]] = {}
        for row in axis.rows:
            for skip in _of_row(row, axis, item.test.base):
                marked.setdefault(skip, []).append(id(row))
        for skip, rows in marked.items():
            stops = partial(_has_row, index, rows)
            # Where only a run can tell which entry the id means, no entry is touched.
            if asked is None or all(map(stops, parameters.matching(asked))):
                yield replace(skip, tests=ids_of(item, parameters, stops))


def reason_of(value: Value | None) -> str:
    text = render(value).replace(HOLE, "...") if isinstance(value, Const | Text) else ""
    return text.encode(errors="replace").decode()


def _of_scope(frame: Frame, owner: str, extent: str) -> Iterator[Skip]:
    for statement in frame.body.body if frame.body else ():
        if isinstance(statement, ast.Assign) and dotted(statement.targets[0]) == "pytestmark":
            for node in getattr(statement.value, "elts", [statement.value]):
                yield from _written(node, frame, owner, extent)


def _has_row(index: int, rows: list[int], case: Case) -> bool:
    return id(case[index]) in rows


def _of_row(row: Row, axis: Axis, owner: str) -> Iterator[Skip]:
    """Each mark where it can be cut: in the list that holds it, or as the keyword's value."""
    marks = row.written.items.get("marks") if isinstance(row.written, Instance) else None
    param = row.written.trail[0] if marks else None
    keywords = getattr(param and param.node, "keywords", ())
    written = next((each.value for each in keywords if each.arg == "marks"), None)
    if not (marks and param and written):
        return
    values, places = elements(marks), []
    if values is None:
        repeated = sum(other.written.trail[:1] == (param,) for other in axis.rows) > 1
        places = (
            [] if repeated and not isinstance(written, ast.Call) else [Site(param.source, written)]
        )
    elif marks.trail:
        places = [Site(marks.trail[0].source, n) for n in getattr(marks.trail[0].node, "elts", ())]
    if len(places) == len(values := values or [marks]):
        for place, value in zip(places, values, strict=True):
            yield from _marker(place, value, owner, "")
        return
    for value in values:
        found = _marker(Site(param.source, written), value, owner, "a computed list of marks")
        yield from (replace(skip, condition="") for skip in found)


def _written(node: ast.expr, frame: Frame, owner: str, extent: str) -> Iterator[Skip]:
    site, name = Site(frame.source, node), last_name(dotted(node))
    if _WRAPPER.fullmatch(name):
        yield Skip(site, "wrapper", name, name.replace("_", " "), owner, extent=extent)
    elif not name.startswith("parametrize"):
        yield from _marker(site, evaluate(node, frame), owner, extent)


def _marker(site: Site, value: Value, owner: str, extent: str) -> Iterator[Skip]:
    marker = last_name(value.name) if isinstance(value, Instance) else ""
    if not isinstance(value, Instance) or marker not in _MARKERS:
        return
    place = _MARKERS[marker]
    reason = value.items.get("reason")
    if reason is None and place is not None and place < len(value.arguments):
        reason = value.arguments[place]
    call = value.trail[0].node if value.trail else None
    given = {each.arg: each.value for each in getattr(call, "keywords", ())}
    first = [] if place == 0 else getattr(call, "args", [])[:1]
    written = given.get("condition", first[0] if first else None)
    condition = ast.unparse(written) if written else ""
    if marker == "skipUnless":
        condition = f"not {condition}"
    yield Skip(
        site,
        "marker",
        marker,
        reason_of(reason),
        owner,
        condition="" if condition in ("True", "not False") else condition,
        raises=ast.unparse(given["raises"]) if "raises" in given else "",
        extent=extent,
    )
