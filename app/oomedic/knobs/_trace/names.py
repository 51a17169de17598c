"""Imports, attributes and inheritance."""

import ast
import posixpath

from oomedic.knobs._catalogue import launched_by
from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace import calls, expressions
from oomedic.knobs._trace.containers import fields_of, look_up
from oomedic.knobs._trace.frames import Frame, Trace, bindings
from oomedic.knobs._trace.values import (
    ABSENT,
    HOLE,
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Mapping,
    Module,
    Sequence,
    Super,
    Value,
    is_string,
    options,
    render,
    unknown,
)


def resolve(name: str, frame: Frame) -> Value:
    found = frame.find(name)
    if found is None:
        found = _starred(name, frame.trace.module(frame.source), set())
    return External(name) if found is None else found


def _starred(name: str, module: Frame, seen: set[str]) -> Value | None:
    """What `from x import *` brought."""
    repository = module.trace.repository
    seen.add(module.source.path)
    for statement in reversed(bindings(module.source.module).get("*", ())):
        if not isinstance(statement, ast.ImportFrom):
            continue
        package = import_module(statement.module or "", statement.level, module)
        if not isinstance(package, Module) or package.path in seen:
            continue
        if source := repository.source(package.path):
            if name in bindings(source.module):
                return _member(package, name, module.trace)
            if found := _starred(name, module.trace.module(source), seen):
                return found
    return None


def import_module(name: str, level: int, frame: Frame) -> Value:
    path = frame.trace.repository.module(name, level, frame.source.path)
    return External(name) if path is None else Module(name, path)


def at_path(path: str, frame: Frame, site: Site) -> Value:
    """The module, or the attribute of one, that a dotted path names."""
    found = import_module(path, 0, frame)
    parent, _, name = path.rpartition(".")
    if isinstance(found, Module) or not parent:
        return found
    return attribute(at_path(parent, frame, site), name, site, frame.trace)


def _member(module: Module, name: str, trace: Trace) -> Value:
    repository = trace.repository
    # Of product code only constants are read.
    is_test_code = repository.is_test_code(module.path)
    readable = is_test_code or (name.isupper() and not launched_by(name))
    if readable and (source := repository.source(module.path)):
        frame = trace.module(source)
        found = frame.own(name) or _starred(name, frame, set())
        if found is not None and (is_test_code or not isinstance(found, Class | Function)):
            return found
    if name.islower() and (path := repository.submodule(module.path, name)) is not None:
        return Module(f"{module.name}.{name}", path)
    return External(f"{module.name}.{name}", (module.path, name))


def linearize(value: Value, trace: Trace) -> list[Value]:
    """A class and its bases in the order that attributes are looked up."""
    if not isinstance(value, Class):
        return [value]
    if value.node not in trace.orders:
        trace.orders[value.node] = [value]
        outer = value.frame.parent or value.frame
        bases = [expressions.evaluate(base, outer) for base in value.node.bases]
        order = [value, *(each for base in bases for each in linearize(base, trace))]
        # A base that is shared comes after all that derive from it.
        last = {getattr(each, "node", each): each for each in reversed(order[1:])}
        trace.orders[value.node] = [value, *reversed(last.values())]
    return trace.orders[value.node]


def class_of(value: Value) -> Class | None:
    owner = value.callee if isinstance(value, Instance) else value
    return owner if isinstance(owner, Class) else None


def inherited(
    receiver: Value, name: str, site: Site, trace: Trace, after: ast.ClassDef | None = None
) -> Value | None:
    """An attribute from the receiver's class or its bases, bound as Python binds it."""
    owner = class_of(receiver)
    classes = [each for each in linearize(owner, trace) if isinstance(each, Class)] if owner else []
    nodes = [each.node for each in classes]
    for each in classes[nodes.index(after) + 1 :] if after in nodes else classes:
        found = each.frame.own(name)
        if isinstance(found, Function) and owner:
            return _bind(found, receiver, owner, site, trace)
        if found is not None:
            return found
    return None


def _bind(function: Function, receiver: Value, owner: Class, site: Site, trace: Trace) -> Value:
    decorators = {last_name(dotted(each)) for each in getattr(function.node, "decorator_list", ())}
    if "classmethod" in decorators:
        return function.with_changes(bound=(owner,))
    if "staticmethod" in decorators or not isinstance(receiver, Instance):
        return function
    method = function.with_changes(bound=(receiver,))
    if decorators & {"property", "cached_property"}:
        return calls.enter(method, Arguments([], Mapping({})), site, trace)
    return method


def attribute(value: Value, name: str, site: Site, trace: Trace) -> Value:
    found: Value | None = None
    if isinstance(value, Module):
        found = _member(value, name, trace)
    elif isinstance(value, External):
        is_environ = (value.name, name) == ("os", "environ")
        found = trace.environ if is_environ else External(f"{value.name}.{name}")
    elif isinstance(value, Super):
        found = inherited(value.receiver, name, site, trace, value.after)
    elif isinstance(value, Class):
        is_name = name == "__name__"
        found = Const(value.node.name) if is_name else inherited(value, name, site, trace)
    elif isinstance(value, Instance):
        found = _of_instance(value, name, site, trace)
    elif isinstance(value, Const) and name == "value":
        # An enum's member is traced as its value.
        found = value
    elif isinstance(value, Sequence) and len(value.items) == 2 and name in ("major", "minor"):
        # A GPU's architecture.
        found = value.items[name == "minor"]
    elif is_string(value):
        found = _of_path(render(value), name, site)
    return unknown(site) if found is None else found


def _of_instance(value: Instance, name: str, site: Site, trace: Trace) -> Value | None:
    if name == "__class__":
        return class_of(value)
    if name == "__dict__":
        is_read = value.is_config or class_of(value)
        return fields_of(value, value.items) if is_read else None
    own = value.items.get(name, ABSENT)
    if ABSENT not in options(own):
        return own
    found = inherited(value, name, site, trace)
    if own is ABSENT:
        return found
    return look_up(Mapping(value.items), name, found or unknown(site), site)


def _of_path(path: str, name: str, site: Site) -> Value | None:
    """Paths are traced as strings."""
    if HOLE in path:
        return None
    if name == "parents":
        folders = [path := posixpath.dirname(path) for _ in range(path.count("/"))]
        return Sequence([Const(each, trail=(site,)) for each in folders])
    base = posixpath.basename(path)
    known = {"parent": posixpath.dirname(path), "name": base, "stem": posixpath.splitext(base)[0]}
    return Const(known[name], trail=(site,)) if name in known else None
