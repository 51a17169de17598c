"""What the tracer knows of a value, and the trail of sites that the value came by."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from oomedic.knobs._source import FunctionNode, Site

if TYPE_CHECKING:
    from oomedic.knobs._trace.frames import Frame

# Stands for the unknown part of a string.
HOLE = "\0"
_MAX_OPTIONS = 8
_MAX_TRAIL = 24


@dataclass(eq=False, kw_only=True)
class Value:
    """On its own, a value that only a run can tell."""

    # Where it is written, then each expression that passed it on.
    trail: tuple[Site, ...] = ()
    # For a word of a command line that may be missing: the condition that it hangs on.
    doubt: Site | None = None

    def with_changes(self, **changes: object) -> Self:
        """A copy that shares a container's items, as a second name for it does."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, **changes)
        return twin

    def via(self, site: Site) -> Self:
        return self.with_changes(trail=(*self.trail[:_MAX_TRAIL], site))


ABSENT = Value()


@dataclass(eq=False)
class Const(Value):
    value: object
    # Whether the test's id is made from it.
    in_id: bool = False
    # Where a piece of a string literal starts in the whole.
    offset: int = 0


@dataclass(eq=False)
class Text(Value):
    """A string put together from parts, each of which keeps its own trail."""

    parts: tuple[Value, ...]


@dataclass(eq=False)
class Choice(Value):
    """One of several, by a condition that only a run can tell."""

    options: tuple[Value, ...]
    condition: Site


@dataclass(eq=False, kw_only=True)
class Container(Value):
    # The calls and displays where one more item would end up in here.
    inlets: list[Site] = field(default_factory=list)
    # The sites that added items which are unknown.
    gaps: list[Site] = field(default_factory=list)
    # The undecided conditions under which it was made.
    made_under: tuple[Site, ...] = ()


@dataclass(eq=False)
class Sequence(Container):
    items: list[Value]


@dataclass(eq=False)
class Mapping(Container):
    items: dict[object, Value]
    # The config objects whose fields it has, as from `asdict`, those that were not given too.
    dumps: tuple["Instance", ...] = field(default=(), kw_only=True)


@dataclass(eq=False)
class Instance(Mapping):
    """The result of a call. Its items are the keywords, and the attributes set since."""

    callee: Value
    name: str
    arguments: tuple[Value, ...] = ()
    # A config object counts only once it is handed to something else.
    is_config: bool = False


@dataclass(eq=False)
class External(Value):
    """A name from a library or from product code, which the tracer does not enter."""

    name: str
    # The product's file and the name in it, if it is in the repository.
    origin: tuple[str, str] | None = None


@dataclass(eq=False)
class Module(Value):
    name: str
    path: str


@dataclass(eq=False)
class Function(Value):
    node: FunctionNode | ast.Lambda
    frame: "Frame"
    bound: tuple[Value, ...] = ()


@dataclass(eq=False)
class Class(Value):
    node: ast.ClassDef
    frame: "Frame"


@dataclass(eq=False)
class Super(Value):
    after: ast.ClassDef
    receiver: Value


@dataclass(eq=False)
class Arguments:
    positional: list[Value]
    keywords: Mapping

    def get(self, position: int, keyword: str = "") -> Value:
        if position < len(self.positional):
            return self.positional[position]
        return self.keywords.items.get(keyword, ABSENT)


def unknown(site: Site) -> Value:
    return Value(trail=(site,))


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def either(values: Iterable[Value], condition: Site) -> Value:
    distinct = {_identity(each): each for value in values for each in options(value)}
    found = tuple(distinct.values())
    if len(found) == 1:
        return found[0]
    if not found or len(found) > _MAX_OPTIONS:
        return unknown(condition)
    return Choice(found, condition, trail=(condition,))


def each_option(value: Value, change: Callable[[Value], Value]) -> Value:
    if not isinstance(value, Choice):
        return change(value)
    return either((change(each) for each in value.options if each is not ABSENT), value.condition)


def _identity(value: Value) -> object:
    if isinstance(value, Sequence | Mapping):
        return id(value.items)
    if isinstance(value, Const) and value.trail:
        return (value.trail[0], value.offset, repr(value.value))
    return id(value)


def render(value: Value) -> str:
    """The value as `str` gives it, with a hole for each unknown part."""
    if isinstance(value, Text):
        return "".join(map(render, value.parts))
    return str(value.value) if isinstance(value, Const) else HOLE


def is_string(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Const) and isinstance(value.value, str))


def is_number(value: Value) -> bool:
    return isinstance(value, Const) and type(value.value) in (int, float)


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def join(parts: Iterable[Value], site: Site) -> Text:
    flat = [each for part in parts for each in (part.parts if isinstance(part, Text) else (part,))]
    return Text(tuple(flat) if len(flat) < 1024 else (unknown(site),), trail=(site,))


class UndecidedError(Exception):
    """Only a run can tell the value."""


def concrete(value: Value, depth: int = 0) -> object:
    """The Python value, with every sequence as a tuple."""
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Text) and HOLE not in (text := render(value)):
        return text
    if isinstance(value, Container) and not value.gaps and depth < 3:
        if isinstance(value, Sequence):
            return tuple(concrete(each, depth + 1) for each in value.items)
        if type(value) is Mapping:
            return {key: concrete(each, depth + 1) for key, each in value.items.items()}
    raise UndecidedError


def known(value: Value) -> object:
    """The Python value, or None if only a run can tell."""
    try:
        return concrete(value)
    except UndecidedError:
        return None


def key_of(value: Value) -> object:
    """What a value is looked up by. Enum members and the like go by their names."""
    if isinstance(value, External):
        return ("external", value.name)
    key = concrete(value)
    try:
        hash(key)
    except TypeError:
        raise UndecidedError from None
    return key


def is_object(value: Value) -> bool:
    """Whether the value is surely neither None nor false."""
    if isinstance(value, Instance):
        return value.name[:1].isupper() or isinstance(value.callee, Class)
    return isinstance(value, Function | Class | Module)


def truth(value: Value) -> bool | None:
    if isinstance(value, Const):
        return bool(value.value)
    if isinstance(value, Choice):
        answers = {truth(each) for each in value.options}
        return answers.pop() if len(answers) == 1 else None
    if isinstance(value, Text):
        text = render(value)
        return True if text.strip(HOLE) else None if text else False
    if isinstance(value, Sequence | Mapping) and not isinstance(value, Instance):
        items = value.items if isinstance(value, Sequence) else value.items.values()
        if any(ABSENT not in options(each) for each in items):
            return True
        return None if value.gaps or value.items else False
    return True if is_object(value) else None


def clone(value: Value, depth: int = 0) -> Value:
    """A copy whose items one trace can change without the next seeing it."""
    if not isinstance(value, Sequence | Mapping) or depth > 4:
        return value
    twin = value.with_changes(inlets=list(value.inlets), gaps=list(value.gaps))
    if isinstance(twin, Sequence):
        twin.items = [clone(each, depth + 1) for each in twin.items]
    else:
        twin.items = {key: clone(each, depth + 1) for key, each in twin.items.items()}
    return twin
