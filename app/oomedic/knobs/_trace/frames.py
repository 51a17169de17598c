"""The state of one trace: its scopes, its budget, and whom it tells of each call."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from oomedic.knobs._repository import Repository
from oomedic.knobs._source import Entry, FunctionNode, Site, Source
from oomedic.knobs._trace.values import Const, Instance, Mapping, Value

MAX_STEPS = 150_000


class ExhaustedError(Exception):
    """The trace has used up its steps."""


class Observer(Protocol):
    def called(self, call: Instance, trace: "Trace", *, followed: bool) -> None: ...
    def read(self, name: str, value: Value) -> None: ...
    def compared(self, value: Value) -> None: ...
    def count(self) -> int: ...


class Trace:
    def __init__(self, repository: Repository, observer: Observer | None = None) -> None:
        self.repository = repository
        self.observer = observer
        self.stack: tuple[Entry, ...] = ()
        # The undecided conditions that the current statement is under.
        self.conditions: tuple[Site, ...] = ()
        self.asserting = False
        # Each attribute that a mock has replaced: its owner, its name and its value before.
        self.patches: list[tuple[Value, Value, Value]] = []
        # Whether a variable's default was taken for a path.
        self.assumed_path = False
        module = Site(repository.test_source, repository.test_source.module)
        self.environ = Mapping({}, gaps=[module])
        self.inherited = module
        self.fixture: Callable[[str], Value] = lambda name: Value(trail=(module,))
        # Classes' method resolution orders.
        self.orders: dict[ast.ClassDef, list[Value]] = {}
        self._modules: dict[str, Frame] = {}
        self.steps = 0

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise ExhaustedError

    def module(self, source: Source) -> "Frame":
        if source.path not in self._modules:
            frame = Frame(self, source, None, body=source.module)
            frame.names["__file__"] = Const(f"/{source.path}")
            frame.names["__name__"] = Const(source.path.removesuffix(".py").replace("/", "."))
            self._modules[source.path] = frame
        return self._modules[source.path]


@dataclass(eq=False)
class Frame:
    """A scope. Of a module or a class, only the statements that a name needs are traced."""

    trace: Trace
    source: Source
    parent: "Frame | None"
    body: ast.Module | ast.ClassDef | None = None
    names: dict[str, Value] = field(default_factory=dict)
    returned: list[Value] = field(default_factory=list)
    yielded: list[Value] = field(default_factory=list)
    _asked: set[str] = field(default_factory=set)
    _done: set[ast.stmt] = field(default_factory=set)

    def site(self, node: ast.AST) -> Site:
        return Site(self.source, node, self.trace.stack)

    def branch(self) -> "Frame":
        return Frame(self.trace, self.source, self, returned=self.returned, yielded=self.yielded)

    def own(self, name: str) -> Value | None:
        if self.body is not None and name not in self._asked:
            self._asked.add(name)
            self._catch_up(bindings(self.body).get(name, ()))
        return self.names.get(name)

    def find(self, name: str) -> Value | None:
        frame: Frame | None = self
        while frame:
            if (value := frame.own(name)) is not None:
                return value
            frame = frame.parent
        return None

    def _catch_up(self, needed: tuple[ast.stmt, ...]) -> None:
        from oomedic.knobs._trace.statements import run_block

        trace = self.trace
        state = trace.stack, trace.conditions, trace.asserting
        trace.stack, trace.conditions, trace.asserting = (), (), False
        try:
            for statement in needed:
                if statement not in self._done:
                    self._done.add(statement)
                    run_block([statement], self)
        finally:
            trace.stack, trace.conditions, trace.asserting = state


@lru_cache(maxsize=4096)
def bindings(body: ast.Module | ast.ClassDef) -> dict[str, tuple[ast.stmt, ...]]:
    """For each name, the statements that bind it or change its value. `*` is a name too."""
    found: dict[str, tuple[ast.stmt, ...]] = {}
    for statement in body.body:
        if isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test):
            continue
        for piece in _split_imports(statement):
            for name in set(_touched(piece)):
                found[name] = (*found.get(name, ()), piece)
    return found


def _split_imports(statement: ast.stmt) -> list[ast.stmt]:
    """One statement a name, so that asking for one does not read the files of the others."""
    if not isinstance(statement, ast.ImportFrom):
        return [statement]
    pieces = [ast.ImportFrom(statement.module, [each], statement.level) for each in statement.names]
    return [ast.copy_location(piece, statement) for piece in pieces]


def _touched(node: ast.AST) -> Iterator[str]:
    if isinstance(node, FunctionNode | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Expr):
        if isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
            yield from _root(node.value.func)
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        if isinstance(node.ctx, ast.Store):
            yield from _root(node)
    elif not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        for child in ast.iter_child_nodes(node):
            yield from _touched(child)


def _root(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
