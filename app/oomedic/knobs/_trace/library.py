"""The parts of the standard library, pytest and PyYAML that tests pass settings through."""

import ast
import posixpath
import re
from collections.abc import Callable

from oomedic.knobs._catalogue import ARCHITECTURE
from oomedic.knobs._source import Site, Source, dotted, last_name
from oomedic.knobs._trace import (
    calls,
    containers,
    expressions,
    names,
    operators,
    statements,
    strings,
)
from oomedic.knobs._trace.builtin import BUILTINS, Call
from oomedic.knobs._trace.frames import Frame, Trace
from oomedic.knobs._trace.methods import of_mapping, of_sequence
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Const,
    External,
    Instance,
    Mapping,
    Sequence,
    Value,
    clone,
    is_string,
    known,
    render,
    unknown,
)

_PATCHES = re.compile(r"(^|\.)patch(\.object|\.multiple)?$")


def architecture(node: ast.Call, frame: Frame, site: Site) -> Value | None:
    """Answers a test that asks for its GPU's architecture, if that is known."""
    sm = frame.trace.repository.sm
    if sm is None or not (rule := ARCHITECTURE.get(last_name(dotted(node)))):
        return None
    given = [expressions.evaluate(each, frame) for each in node.args]
    return operators.compute(rule, [Const(sm), *given], site)


def function(name: str, arguments: Arguments, site: Site, frame: Frame) -> Value | None:
    """None if the function is not one that is modelled."""
    owner, _, verb = name.rpartition(".")
    if verb == "override" and ".envs." in owner:
        # SGLang's way to set a variable.
        arguments = Arguments([Const(last_name(owner)), arguments.get(0)], arguments.keywords)
        return _set_variable(Call(arguments, site, frame))
    rule = _FUNCTIONS.get(name) or _FUNCTIONS.get("*." + ".".join(name.split(".")[-2:]))
    return rule(Call(arguments, site, frame)) if rule else None


def method(owner: Value, name: str, arguments: Arguments, site: Site, frame: Frame) -> Value | None:
    call = Call(arguments, site, frame)
    if name == "setenv":
        return _set_variable(call)
    if name in ("setitem", "setattr") or _PATCHES.search(dotted(site.node)):
        return _patch(call)
    if dotted(site.node).endswith("patch.dict"):
        return _patch_dict(call)
    if is_string(owner):
        return strings.method(owner, name, arguments, site)
    if isinstance(owner, Sequence):
        return of_sequence(owner, name, arguments, site, frame.trace)
    if isinstance(owner, Instance):
        return _of_instance(owner, name, call)
    if isinstance(owner, Mapping):
        return of_mapping(owner, name, arguments, site, frame.trace)
    return None


def load_data(source: Source, trace: Trace) -> Value:
    body = source.module.body
    if not body or not isinstance(body[0], ast.Expr):
        return Const(None)
    return expressions.evaluate(body[0].value, Frame(trace, source, None))


def _of_instance(owner: Instance, name: str, call: Call) -> Value | None:
    if name in ("model_copy", "copy", "_replace"):
        keywords = call.arguments.keywords
        changes = keywords if name == "_replace" else keywords.items.get("update", Mapping({}))
        return _replaced(owner, changes, call)
    if name in ("model_dump", "_asdict", "dict", "to_dict") and owner.is_config:
        return containers.fields_of(owner, dict(owner.items)).via(call.site)
    if owner.name == "YAML" and name == "load":
        return _load(call)
    if owner.name == "FixtureRequest" and name == "getfixturevalue":
        return call.frame.trace.fixture(str(known(call[0])))
    if owner.name == "Node" and name == "get_closest_marker":
        return _closest_marker(owner, call)
    if name in ("enter_context", "enterContext", "enterClassContext"):
        return call[0]
    return None


def _closest_marker(node: Instance, call: Call) -> Value:
    for mark in containers.elements(node.items["own_markers"]) or ():
        if isinstance(mark, Instance) and mark.name == known(call[0]):
            keywords = Mapping(mark.items, trail=mark.trail, inlets=mark.inlets)
            return Instance(
                {"args": Sequence(list(mark.arguments)), "kwargs": keywords}, mark, "Mark"
            )
    return Const(None, trail=(call.site,))


def _replaced(original: Value, changes: Value, call: Call) -> Value | None:
    if not isinstance(original, Instance):
        return None
    twin = original.with_changes(
        items=dict(original.items),
        inlets=[],
        gaps=list(original.gaps),
        made_under=call.frame.trace.conditions,
    )
    containers.merge(twin, changes, call.site)
    twin.inlets.extend(original.inlets)
    return twin.via(call.site)


def _set_variable(call: Call) -> Value:
    name, value = call.arguments.get(0, "name"), call.arguments.get(1, "value")
    statements.store(call.frame.trace.environ, name, value, call.site, call.frame)
    return Const(None)


def _patch_dict(call: Call) -> Value:
    trace, keywords = call.frame.trace, call.arguments.keywords
    target = trace.environ if known(call[0]) == "os.environ" else call[0]
    if isinstance(target, Mapping):
        condition = containers.doubt(target, trace.conditions)
        for values in (call.arguments.get(1, "values"), keywords):
            if values is not ABSENT:
                containers.merge(target, values, call.site, condition)
    return Instance({}, External("patch.dict"), "patch.dict", trail=(call.site,))


def _patch(call: Call) -> Value | None:
    """`patch` and `setattr` of mock and monkeypatch, given an object and a name, or a path."""
    given, keywords = call.arguments.positional, call.arguments.keywords
    path = known(call[0])
    if dotted(call.site.node).endswith("multiple"):
        owner = names.at_path(path, call.frame, call.site) if isinstance(path, str) else call[0]
        for name, value in keywords.items.items():
            _replace(owner, Const(name), value, call)
        return None
    if isinstance(path, str):
        owner = names.at_path(path.rpartition(".")[0], call.frame, call.site)
        given = [owner, Const(last_name(path)), *given[1:]]
    value = Arguments(given, keywords).get(2, "new" if "new" in keywords.items else "value")
    if value is ABSENT or not given[1:]:
        return None
    _replace(given[0], given[1], value, call)
    return value


def _replace(owner: Value, name: Value, value: Value, call: Call) -> None:
    trace = call.frame.trace
    old = names.attribute(owner, render(name), call.site, trace)
    statements.store(owner, name, value, call.site, call.frame)
    trace.patches.append((owner, name, old))


def _getenv(call: Call) -> Value | None:
    trace = call.frame.trace
    return of_mapping(trace.environ, "get", call.arguments, call.site, trace)


def _load(call: Call) -> Value | None:
    trace = call.frame.trace
    source = trace.repository.data_file(render(call[0]), call.site.path)
    return load_data(source, trace).via(call.site) if source else None


def _field(call: Call) -> Value:
    factory = call.arguments.keywords.items.get("default_factory")
    if factory is None:
        default = call.arguments.get(0, "default")
        return unknown(call.site) if default is ABSENT else default
    return calls.invoke(factory, Arguments([], Mapping({})), call.site, call.frame)


def _dirname(call: Call) -> Value:
    path = known(call[0])
    return Const(posixpath.dirname(path)) if isinstance(path, str) else unknown(call.site)


def _partial(call: Call) -> Value:
    return calls.instance(External("partial"), call.arguments, call.site)


def _same(call: Call) -> Value:
    return call[0]


# fmt: off
_FUNCTIONS: dict[str, Callable[[Call], Value | None]] = {
    **BUILTINS,
    "copy.copy": lambda call: clone(call[0]), "copy.deepcopy": lambda call: clone(call[0]),
    "typing.cast": lambda call: call[1],
    "dataclasses.field": _field, "pydantic.Field": _field,
    "dataclasses.replace": lambda call: _replaced(call[0], call.arguments.keywords, call),
    "dataclasses.asdict": lambda call: _of_instance(call[0], "_asdict", call)
                          if isinstance(call[0], Instance) else None,
    "functools.partial": _partial,
    "os.getenv": _getenv, "os.putenv": _set_variable, "*.patch.dict": _patch_dict,
    "*.patch.object": _patch, "*.patch.multiple": _patch, "*.mock.patch": _patch,
    "os.path.join": lambda call: strings.join_path(call.arguments.positional, call.site),
    "pathlib.Path": lambda call: strings.join_path(call.arguments.positional, call.site),
    "os.path.dirname": _dirname,
    **dict.fromkeys(("open", "os.path.abspath", "os.path.realpath", "os.path.normpath", "os.fspath",
                     "textwrap.dedent", "asyncio.run", "contextlib.closing", "shlex.quote",
                     "types.MappingProxyType"), _same),
    "shlex.split": lambda call: strings.split(call[0], None, call.site),
    "shlex.join": lambda call: strings.method(Const(" "), "join", call.arguments, call.site),
    **dict.fromkeys(("yaml.safe_load", "yaml.load", "yaml.full_load", "json.load", "json.loads",
                     "omegaconf.OmegaConf.load"), _load),
}
# fmt: on
