"""Skips that decorate a test, its class or its file, or that mark one of its parameters."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.cases import Parameters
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
        for row in axis.rows:
            marks = row.written.items.get("marks") if isinstance(row.written, Instance) else None
            # Where only a run can tell which entry the id means, no entry is touched.
            if marks is None or (
                asked is not None and any(c[index] is not row for c in parameters.matching(asked))
            ):
                continue
            for skip in _of_param(row.written.trail[0], marks, item.test.base):
                yield replace(skip, tests=ids_of(item, parameters, lambda case: case[index] is row))  # noqa: B023


def reason_of(value: Value | None) -> str:
    text = render(value).replace(HOLE, "...") if isinstance(value, Const | Text) else ""
    return text.encode(errors="replace").decode()


def _of_scope(frame: Frame, owner: str, extent: str) -> Iterator[Skip]:
    for statement in frame.body.body if frame.body else ():
        if isinstance(statement, ast.Assign) and dotted(statement.targets[0]) == "pytestmark":
            for node in getattr(statement.value, "elts", [statement.value]):
                yield from _written(node, frame, owner, extent)


def _of_param(site: Site, marks: Value, owner: str) -> Iterator[Skip]:
    keywords = getattr(site.node, "keywords", ())
    written = next((each.value for each in keywords if each.arg == "marks"), None)
    if written is None:
        return
    values = elements(marks) or [marks]
    nodes = getattr(written, "elts", [written])
    one_each = len(nodes) == len(values)
    for index, value in enumerate(values):
        place = Site(site.source, nodes[index] if one_each else written)
        yield from _marker(place, value, owner, "" if one_each else "a shared list of marks")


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
