"""Finds a test and its fixtures as pytest does, and traces one run of it."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from oomedic.errors import InputError
from oomedic.knobs._repository import suggest
from oomedic.knobs._source import (
    FunctionNode,
    Site,
    Source,
    dotted,
    last_name,
    parameter_defaults,
    parameter_names,
)
from oomedic.knobs._trace import calls, expressions, names
from oomedic.knobs._trace.containers import elements
from oomedic.knobs._trace.frames import Frame, Trace, bindings
from oomedic.knobs._trace.values import (
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Mapping,
    Module,
    Sequence,
    Value,
    known,
    unknown,
)
from oomedic.records.nodeid import NodeId

_CLASS_SET_UP = ("setUpClass", "setup_class", "setUp", "asyncSetUp", "setup_method")
_MODULE_SET_UP = ("setUpModule", "setup_module", "setup_function")


@dataclass(frozen=True)
class Fixture:
    function: Function
    decorator: ast.expr

    def option(self, name: str) -> Value | None:
        for keyword in getattr(self.decorator, "keywords", ()):
            if keyword.arg == name:
                return expressions.evaluate(keyword.value, self.function.frame)
        return None

    @property
    def scope(self) -> str:
        return str(known(self.option("scope") or Const("function")))


def _fixture_decorator(node: ast.AST) -> ast.expr | None:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return next((each for each in decorators if last_name(dotted(each)) == "fixture"), None)


@lru_cache(maxsize=1024)
def _defined(body: ast.Module | ast.ClassDef) -> dict[str, tuple[str, bool]]:
    """Each fixture's name, with its function's name and whether it is used automatically."""
    found = {}
    for node in body.body:
        if isinstance(node, FunctionNode) and (decorator := _fixture_decorator(node)):
            given = {
                k.arg: getattr(k.value, "value", None) for k in getattr(decorator, "keywords", ())
            }
            found[str(given.get("name") or node.name)] = (node.name, given.get("autouse") is True)
    return found


def requested(function: Function) -> list[str]:
    defaults = parameter_defaults(function.node)
    wanted = parameter_names(function.node)[len(function.bound) :]
    return [name for name in wanted if name not in defaults]


def tests_in(source: Source, trace: Trace) -> Iterator[tuple[tuple[str, ...], str]]:
    """The classes and name of each test in a file, also of those that are inherited."""

    def walk(frames: list[Frame], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
        members = {
            node.name: (node, frame)
            for frame in reversed(frames)
            for node in (frame.body.body if frame.body else ())
            if isinstance(node, FunctionNode | ast.ClassDef)
        }
        for name, (node, frame) in members.items():
            if isinstance(node, FunctionNode):
                if name.startswith("test") and not _fixture_decorator(node):
                    yield path, name
            elif isinstance(owner := frame.own(name), Class) and len(path) < 4:
                order = names.linearize(owner, trace)
                if name.startswith("Test") or is_unittest(order):
                    yield from walk([c.frame for c in order if isinstance(c, Class)], (*path, name))

    return walk([trace.module(source)], ())


def is_unittest(order: list[Value]) -> bool:
    return any(isinstance(each, External) and each.name.endswith("TestCase") for each in order)


class Item:
    """A test function in one trace, with the scopes that its fixtures and marks come from."""

    def __init__(self, source: Source, test: NodeId, trace: Trace) -> None:
        self.trace, self.test = trace, test
        self.module = trace.module(source)
        self.site = Site(source, source.module)
        self.receiver: Instance | None = None
        self.classes: list[Value] = []
        found: Value | None = None
        for name in (*test.classes, test.function):
            if isinstance(found, Class):
                self.classes = [*names.linearize(found, trace), *self.classes]
                self.receiver = Instance({}, found, found.node.name)
                found = names.inherited(self.receiver, name, self.site, trace)
            elif found is None and name == (*test.classes, test.function)[0]:
                found = names.resolve(name, self.module)
        if not isinstance(found, Function) or bool(test.classes) != bool(self.receiver):
            ids = ["::".join((test.path, *path, name)) for path, name in tests_in(source, trace)]
            near = difflib.get_close_matches(test.base, ids, n=3, cutoff=0.8)
            raise InputError(f"no such test: {test.base}{suggest(near)}")
        self.function = found
        conftests = [trace.module(each) for each in trace.repository.conftests(source.path)]
        self.modules = [self.module, *conftests, *self._plugins([self.module, *conftests])]
        self.scopes = [c.frame for c in self.classes if isinstance(c, Class)] + self.modules

    def _plugins(self, modules: list[Frame]) -> Iterator[Frame]:
        for module in modules:
            listed = module.own("pytest_plugins") or Const(None)
            for name in map(known, elements(listed) or [listed]):
                plugin = names.import_module(name, 0, module) if isinstance(name, str) else None
                if isinstance(plugin, Module) and (
                    found := self.trace.repository.source(plugin.path)
                ):
                    yield self.trace.module(found)

    def fixtures(self, name: str) -> Iterator[Fixture]:
        """The fixtures of that name, each overriding those after it."""
        for scope in self.scopes:
            assert scope.body is not None
            bound_as = _defined(scope.body).get(name, (name,))[0]
            in_class = isinstance(scope.body, ast.ClassDef)
            value = scope.own(bound_as) if in_class else names.resolve(bound_as, scope)
            if isinstance(value, Function) and (decorator := _fixture_decorator(value.node)):
                bound = (self.receiver,) if in_class and self.receiver else ()
                yield Fixture(value.with_changes(bound=bound), decorator)

    def marks(self) -> list[Instance]:
        """The function's marks from the nearest outwards, then its classes' and its module's."""
        function = self.function
        decorated: list[tuple[ast.AST, Frame]] = [(function.node, function.frame)]
        decorated += [
            (c.node, c.frame.parent or c.frame) for c in self.classes if isinstance(c, Class)
        ]
        found = [
            expressions.evaluate(decorator, frame)
            for node, frame in decorated
            for decorator in reversed(getattr(node, "decorator_list", ()))
        ]
        for scope in self.scopes[: self.scopes.index(self.module) + 1]:
            if (listed := scope.own("pytestmark")) is not None:
                found += elements(listed) or [listed]
        return [each for each in found if isinstance(each, Instance)]

    def wanted(self, marks: list[Instance]) -> list[str]:
        """The fixtures that pytest sets up for the test, in its order."""
        automatic = [
            name
            for scope in reversed(self.scopes)
            for name, (_, autouse) in (_defined(scope.body) if scope.body else {}).items()
            if autouse
        ]
        used = [
            str(known(a)) for mark in marks if mark.name == "usefixtures" for a in mark.arguments
        ]
        return list(dict.fromkeys([*automatic, *used, *requested(self.function)]))


class Run:
    """Traces the set-up and the body of one test with one set of parameters."""

    def __init__(
        self, item: Item, direct: dict[str, Value], indirect: dict[str, Value], marks: list[Value]
    ) -> None:
        self._item, self._indirect = item, indirect
        self._values, self._marks = dict(direct), Sequence(marks)
        item.trace.fixture = self._value

    def trace(self, wanted: list[str]) -> None:
        item = self._item
        for module in reversed(item.modules):
            # Traces the statements that change `os.environ` on import.
            for name in ("os", "environ"):
                if name in bindings(module.source.module):
                    module.own(name)
        for name in _MODULE_SET_UP:
            self._set_up(item.module.own(name))
        for name in _CLASS_SET_UP:
            if item.receiver:
                self._set_up(names.inherited(item.receiver, name, item.site, item.trace))
        for name in wanted:
            self._value(name)
        self._apply_patches()
        self._enter(item.function, "test", {n: self._value(n) for n in requested(item.function)})

    def _set_up(self, function: Value | None) -> None:
        if isinstance(function, Function):
            owner = names.class_of(self._item.receiver) if self._item.receiver else None
            if owner and getattr(function.node, "name", "") == "setup_class":
                function = function.with_changes(bound=(owner,))
            self._apply_patches(function)
            self._enter(function, "setup", {})

    def _apply_patches(self, only: Function | None = None) -> None:
        classes = [] if only else [c for c in self._item.classes if isinstance(c, Class)]
        decorated: list[Class | Function] = [*reversed(classes), only or self._item.function]
        for each in decorated:
            for decorator in getattr(each.node, "decorator_list", ()):
                if "patch" in dotted(decorator).split(".")[-2:]:
                    expressions.evaluate(decorator, each.frame)

    def _enter(self, function: Function, role: str, given: dict[str, Value]) -> Value:
        trace = self._item.trace
        before, trace.stack = trace.stack, ()
        try:
            keywords = Mapping(dict(given.items()))
            return calls.enter(function, Arguments([], keywords), None, trace, role)
        finally:
            trace.stack = before

    def _value(self, name: str) -> Value:
        if name == "request":
            return self._request(name)
        if name not in self._values:
            node = self._item.function.node
            self._values[name] = unknown(Site(self._item.function.frame.source, node))
            self._values[name] = self._make(name, list(self._item.fixtures(name)))
        return self._values[name]

    def _make(self, name: str, chain: list[Fixture]) -> Value:
        if not chain:
            return self._values[name]
        given = {}
        for each in requested(chain[0].function):
            if each == "request":
                given[each] = self._request(name)
            else:
                given[each] = self._make(name, chain[1:]) if each == name else self._value(each)
        return self._enter(chain[0].function, chain[0].scope, given)

    def _request(self, fixture: str) -> Value:
        item = self._item
        test = item.test
        node: dict[object, Value] = {
            "originalname": Const(test.function),
            "own_markers": self._marks,
        }
        if test.parameters != "\0":
            node["nodeid"] = Const(str(test))
            node["name"] = Const(test.function + str(test)[len(test.base) :])
            node["callspec"] = _object("CallSpec", {"id": Const(test.parameters)})
        request = {"node": _object("Node", node)}
        if item.receiver:
            request |= {"cls": item.receiver.callee, "instance": item.receiver}
        if fixture in self._indirect:
            request["param"] = self._indirect[fixture]
        return _object("FixtureRequest", dict(request.items()))


def _object(name: str, attributes: dict[object, Value]) -> Value:
    return Instance(attributes, External(name), name)
