"""The built-in functions that tests pass settings through."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oomedic.knobs._source import Site, last_name
from oomedic.knobs._trace import containers, names, statements
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.operators import compute
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Const,
    Mapping,
    Sequence,
    Text,
    Value,
    each_option,
    join,
    known,
    render,
    truth,
    unknown,
)


@dataclass(frozen=True)
class Call:
    arguments: Arguments
    site: Site
    frame: Frame

    def __getitem__(self, position: int) -> Value:
        value = self.arguments.get(position)
        return unknown(self.site) if value is ABSENT else value

    def listing(self, items: list[Value] | None) -> Value:
        if items is None or len(items) > containers.MAX_ITEMS:
            return unknown(self.site)
        return Sequence(items, trail=(self.site,), made_under=self.frame.trace.conditions)


def _sorted(call: Call) -> Value:
    items = containers.elements(call[0])
    if items is None or call.arguments.keywords.items or getattr(call[0], "gaps", False):
        return unknown(call.site)
    keys: list[Any] = [known(each) for each in items]
    if {type(key) for key in keys} not in ({str}, {int}):
        return unknown(call.site)
    ordered = [items[n] for n in sorted(range(len(items)), key=keys.__getitem__)]
    return call[0] if ordered == getattr(call[0], "items", None) else call.listing(ordered)


def _dict(call: Call) -> Value:
    built = Mapping({}, trail=(call.site,), made_under=call.frame.trace.conditions)
    containers.merge(built, Mapping({}, inlets=call.arguments.keywords.inlets), call.site)
    for source in call.arguments.positional[:1]:
        pairs = _pairs(source) if isinstance(source, Sequence) else None
        containers.merge(built, pairs or source, call.site)
    containers.merge(built, call.arguments.keywords, call.site)
    return built


def _pairs(pairs: Sequence) -> Mapping | None:
    rows = [each.items for each in pairs.items if isinstance(each, Sequence)]
    found = {key: row[1] for row in rows if len(row) == 2 and isinstance(key := known(row[0]), str)}
    return Mapping(dict(found.items())) if len(found) == len(pairs.items) else None


def _list(call: Call) -> Value:
    built = Sequence([], trail=(call.site,), made_under=call.frame.trace.conditions)
    for source in call.arguments.positional[:1]:
        containers.extend(built, source, call.site)
    return built


def _number(kind: type[int] | type[float]) -> Callable[[Call], Value]:
    """A conversion that changes nothing leaves the value written where it was."""

    def convert(call: Call) -> Value:
        given = call[0]
        if isinstance(given, Text) and len(given.parts) == 1:
            given = given.parts[0]
        result = compute(kind, [given], call.site)
        same = render(given) == render(result) or known(given) == known(result)
        return (
            result.with_changes(trail=given.trail) if isinstance(result, Const) and same else result
        )

    return convert


def _pure(operation: Callable[..., Any]) -> Callable[[Call], Value]:
    return lambda call: compute(operation, call.arguments.positional, call.site)


def _round(number: float, digits: int | None = None) -> float:
    return round(number, None if digits is None else max(-32, min(digits, 32)))


def _range(call: Call) -> Value:
    made = known(compute(range, call.arguments.positional, call.site))
    if not isinstance(made, range) or made[containers.MAX_ITEMS :]:
        return unknown(call.site)
    return call.listing([Const(each, trail=(call.site,)) for each in made])


def _combine(combine: Callable[..., Any]) -> Callable[[Call], Value]:
    def rule(call: Call) -> Value:
        columns = [containers.elements(each) for each in call.arguments.positional]
        if None in columns or any(
            getattr(each, "gaps", False) for each in call.arguments.positional
        ):
            return unknown(call.site)
        rows = itertools.islice(combine(*columns), containers.MAX_ITEMS + 1)
        return call.listing([call.listing(list(row)) for row in rows])

    return rule


def _length(call: Call) -> Value:
    items = containers.elements(call[0])
    if (
        items is None
        or getattr(call[0], "gaps", False)
        or any(hasattr(i, "options") for i in items)
    ):
        return compute(len, [call[0]], call.site)
    return Const(len(items), trail=(call.site,))


def _bool(call: Call) -> Value:
    holds = truth(call[0])
    return unknown(call.site) if holds is None else Const(holds, trail=(call.site,))


def _isinstance(call: Call) -> Value:
    value = call[0]
    if isinstance(value, Const | Text):
        kinds = {type(value.value if isinstance(value, Const) else "").__name__}
    elif isinstance(value, Sequence):
        kinds = {"list", "tuple"}
    else:
        kinds = {"dict"} if containers.is_plain(value) else set()
    asked = {getattr(each, "name", "?") for each in containers.elements(call[1]) or [call[1]]}
    if kinds and asked <= {"str", "int", "float", "bool", "list", "tuple", "dict"}:
        return Const(bool(kinds & asked), trail=(call.site,))
    return unknown(call.site)


def _getattr(call: Call) -> Value:
    owner, name = call[0], known(call[1])
    if not isinstance(name, str):
        return unknown(call.site)
    found = names.attribute(owner, name, call.site, call.frame.trace)
    complete = names.class_of(owner) or getattr(owner, "name", "") == "FixtureRequest"
    return call[2] if complete and found.trail == (call.site,) else found


def _setattr(call: Call) -> Value:
    statements.store(call[0], call[1], call[2], call.site, call.frame)
    return Const(None)


def _map(call: Call) -> Value | None:
    if last_name(getattr(call[0], "name", "")) != "str" or not isinstance(call[1], Sequence):
        return None
    return call[1]


# fmt: off
BUILTINS: dict[str, Callable[[Call], Value | None]] = {
    "dict": _dict, "collections.OrderedDict": _dict,
    "list": _list, "tuple": _list,
    "str": lambda call: each_option(call[0], lambda each: join([each], call.site)),
    "int": _number(int), "float": _number(float), "bool": _bool, "len": _length,
    "min": _pure(min), "max": _pure(max), "abs": _pure(abs), "round": _pure(_round),
    "sum": _pure(sum), "any": _pure(any), "all": _pure(all),
    "math.ceil": _pure(math.ceil), "math.floor": _pure(math.floor),
    "range": _range, "sorted": _sorted, "map": _map,
    "zip": _combine(zip), "itertools.product": _combine(itertools.product),
    "enumerate": _combine(lambda *items: ((Const(n), v) for n, v in enumerate(*items[:1]))
                          if items else ()),
    "isinstance": _isinstance, "getattr": _getattr, "setattr": _setattr,
    "type": lambda call: names.class_of(call[0]) or unknown(call.site),
    "vars": lambda call: names.attribute(call[0], "__dict__", call.site, call.frame.trace),
    "super": lambda call: call.frame.find("<super>") or unknown(call.site),
    "print": lambda call: Const(None),
}
# fmt: on
