"""The methods of lists and dicts."""

import re

from oomedic.knobs._source import Site
from oomedic.knobs._trace.containers import defaulted, doubt, extend, look_up, merge, put
from oomedic.knobs._trace.frames import Trace
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Const,
    Mapping,
    Sequence,
    UndecidedError,
    Value,
    either,
    is_number,
    key_of,
    known,
    render,
    unknown,
)

_PATH = re.compile(r"^[^:]*/|\.(ya?ml|json)$")


def of_sequence(
    owner: Sequence, name: str, arguments: Arguments, site: Site, trace: Trace
) -> Value | None:
    first, condition = arguments.get(0), doubt(owner, trace.conditions)
    if name == "append":
        extend(owner, Sequence([first]), site, condition)
    elif name == "extend":
        extend(owner, first, site, condition)
    elif name == "insert" and isinstance(position := known(first), int):
        value = arguments.get(1)
        owner.items.insert(
            max(-len(owner.items), min(position, len(owner.items))),
            either((value, ABSENT), condition) if condition else value,
        )
    elif name == "copy":
        twin = Sequence([], trail=owner.trail, made_under=trace.conditions)
        extend(twin, owner, site)
        return twin.via(site)
    elif name == "index" and isinstance(wanted := known(first), str):
        found = [known(each) for each in owner.items]
        return Const(found.index(wanted), trail=(site,)) if wanted in found else unknown(site)
    else:
        return unknown(site)
    return Const(None)


def of_mapping(
    owner: Mapping, name: str, arguments: Arguments, site: Site, trace: Trace
) -> Value | None:
    if name == "update":
        for other in (*arguments.positional[:1], arguments.keywords):
            merge(owner, other, site, doubt(owner, trace.conditions))
        return Const(None)
    if name == "copy":
        twin = Mapping({}, trail=owner.trail, made_under=trace.conditions)
        merge(twin, owner, site)
        return twin.via(site)
    if name in ("items", "keys", "values"):
        return _view(owner, name, site)
    if name in ("get", "pop", "setdefault"):
        return _by_key(owner, name, arguments, site, trace)
    return unknown(site)


def _view(owner: Mapping, name: str, site: Site) -> Value:
    rows: list[Value] = []
    for key, value in owner.items.items():
        written = Const(key, trail=(site,))
        rows.append({"keys": written, "values": value}.get(name) or Sequence([written, value]))
    return Sequence(rows, trail=(site,), gaps=list(owner.gaps))


def _by_key(owner: Mapping, name: str, arguments: Arguments, site: Site, trace: Trace) -> Value:
    try:
        key = key_of(arguments.get(0))
    except UndecidedError:
        return unknown(site)
    default = arguments.get(1, "default")
    if default is ABSENT:
        default = Const(None, trail=(site,))
    # `os.environ.setdefault` states the value that the test means to run with.
    settled = Mapping(owner.items) if name == "setdefault" else owner
    is_variable = owner.items is trace.environ.items
    if is_variable and key not in owner.items and _PATH.search(render(default)):
        # A variable that only moves a file: the repository's own is the one that can be edited.
        settled, trace.assumed_path = Mapping({}), True
    if is_number(default) and isinstance(key, str):
        default = defaulted(default, key, owner)
    value = look_up(settled, key, default, site)
    if name == "setdefault":
        put(owner, key, value, doubt(owner, trace.conditions))
    elif name == "pop":
        owner.items.pop(key, None)
    return value.via(site)
