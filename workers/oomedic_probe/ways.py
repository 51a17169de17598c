"""Puts the way from a root to a buffer into words. It names only code, never a test's data."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from oomedic_probe.heap import Variable

_LRU_CACHE = type(functools.lru_cache(len))
_WEIGHTS = ("_parameters", "_buffers")
_CYCLE = "a reference cycle: a collection frees it"


class Name(NamedTuple):
    kind: str
    words: tuple[str, ...]
    # The file and line of the code that keeps.
    place: tuple[str, int] | None = None


class _Link(NamedTuple):
    """The owner's attribute is the object at this position of the way."""

    position: int
    owner: Any
    attribute: str


class Namer:
    def __init__(self, branches: Mapping[int, int]) -> None:
        """`branches` counts, by an object's id, the objects in it that lead to buffers."""
        self._branches = branches
        self._attributes: dict[int, dict[int, str]] = {}

    def name(self, way: Sequence[Any]) -> Name | None:
        links = list(self._links(way))
        for holder in way:
            if type(holder) is _LRU_CACHE:
                function = holder.__wrapped__
                words = f"the `lru_cache` of `{getattr(function, '__qualname__', 'a function')}`"
                return Name("cache", (words,), _start_of(function))
            if type(holder).__name__ == "FixtureDef":
                words = f"the {holder.scope}-scoped fixture `{holder.argname}`"
                return Name("fixture", (words,), _start_of(holder.func))
        modules = [link.position for link in links if link.attribute in ("_modules", *_WEIGHTS)]
        weights = any(link.attribute in _WEIGHTS for link in links)
        # What piles up is in the container with most branches, but a model's layers do not pile up.
        inner = range(modules[0] - 1) if weights else range(max(modules, default=-1) + 1, len(way))
        widest = max(inner, key=lambda n: (self._branches.get(id(way[n]), 0), n), default=0)
        if self._branches.get(id(way[widest]), 0) < 3:
            widest = inner[-1] if inner else 0
        above = [link for link in links if link.position <= widest]
        name = _name_of(above[-1]) if above else _name_of_root(way[0])
        return name._replace(words=(*name.words, "a model's weights")) if name and weights else name

    def name_cycle(self, way: Sequence[Any]) -> Name:
        length = next((n for n, each in enumerate(way) if n and each is way[0]), 0)
        # Once round and one step more, since an attribute may lie across the cycle's start.
        cycle = [*way[: length + 1], *way[1:2]]
        if frame := next((each for each in cycle if type(each) is FrameType), None):
            words = f"an exception's traceback, in `{frame.f_code.co_name}`"
            return Name("cycle", (words, _CYCLE), (frame.f_code.co_filename, frame.f_lineno))
        # The link that closes a cycle is the one that is not a model's own structure.
        links = [link for link in self._links(cycle) if link.attribute != "_modules"]
        if not links:
            return Name("cycle", (_CYCLE,))
        name = _name_of(links[-1], "STORE_ATTR")
        return Name("cycle", (*name.words, _CYCLE), name.place)

    def _links(self, way: Sequence[Any]) -> Iterator[_Link]:
        for position, owner in enumerate(way[:-1]):
            if id(owner) not in self._attributes:
                self._attributes[id(owner)] = _attributes(owner)
            names = self._attributes[id(owner)]
            # An attribute hangs on its owner, or on the owner's dictionary.
            for step in (1, 2):
                if position + step < len(way) and id(way[position + step]) in names:
                    yield _Link(position + step, owner, names[id(way[position + step])])
                    break
                if type(way[position + 1]) is not dict:
                    break


def _attributes(owner: Any) -> dict[int, str]:
    """Returns the names of an object's attributes, by the id of each value."""
    found: dict[Any, Any] = {}
    kind = type(owner)
    if kind is Variable:
        return {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(owner, "__dict__"))
    if kind.__module__ != "builtins":
        for name, slot in (item for base in kind.__mro__[:-1] for item in vars(base).items()):
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(owner)
    names = {id(value): name for name, value in found.items() if type(name) is str}
    return {key: name for key, name in names.items() if name.isidentifier() and name[:2] != "__"}


def _name_of(link: _Link, operation: str = "LOAD_ATTR") -> Name:
    owner, attribute = link.owner, link.attribute
    if issubclass(type(owner), ModuleType):
        place = _use_of(attribute, "LOAD_GLOBAL", vars(owner))
        return Name("global", (f"`{owner.__name__}.{attribute}`",), place)
    kind = owner if issubclass(type(owner), type) else type(owner)
    methods = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    place = _use_of(attribute, operation, methods) or _use_of(attribute, "STORE_ATTR", methods)
    return Name("attribute", (f"`{kind.__name__}.{attribute}`",), place)


def _name_of_root(root: Any) -> Name | None:
    if type(root) is not Variable:
        return None
    what = f"the variable `{root.name}`" if root.name.isidentifier() else "a value"
    words = f"{what} in `{root.code.co_name}`"
    return Name("local", (words,), (root.code.co_filename, root.line))


def _start_of(function: Any) -> tuple[str, int] | None:
    code: CodeType | None = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None


def _use_of(name: str, operation: str, members: Mapping[str, Any]) -> tuple[str, int] | None:
    """Returns the first line of these functions that does this with the name."""
    for member in list(members.values()):
        function = vars(member).get("__wrapped__", member) if type(member) is FunctionType else None
        if type(function) is FunctionType and name in function.__code__.co_names:
            code = function.__code__
            starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
            for instruction in dis.get_instructions(code):
                line = starts.get(instruction.offset) or line
                if (instruction.opname, instruction.argval) == (operation, name):
                    return code.co_filename, line
    return None
