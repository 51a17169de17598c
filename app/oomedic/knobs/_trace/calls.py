"""Traces calls: into test code, and up to the door of everything else."""

import ast
import re
from dataclasses import replace

from oomedic.knobs._catalogue import SECTIONS, SERVERS
from oomedic.knobs._source import (
    Entry,
    Site,
    dotted,
    last_name,
    parameter_defaults,
    parameter_names,
)
from oomedic.knobs._trace import containers, expressions, library, names, statements
from oomedic.knobs._trace.frames import Frame, Trace
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Mapping,
    Sequence,
    Super,
    Value,
    each_option,
    either,
    is_number,
    known,
    options,
    unknown,
)

_MAX_DEPTH = 10
_CONFIG = re.compile(r"[A-Z]\w*(Config|Args|Arguments|Options|Params|Settings)|\w*Namespace")
# Their meaning is in the catalogue, wherever they are defined.
_NOT_ENTERED = {"LLM", "parametrize_with_ids", *map(last_name, SECTIONS.values()), *SERVERS}


def call(node: ast.Call, frame: Frame, site: Site) -> Value:
    if (answer := library.architecture(node, frame, site)) is not None:
        return answer
    if not isinstance(node.func, ast.Attribute):
        callee = expressions.evaluate(node.func, frame)
        arguments = _arguments(node, frame, site)
        return each_option(callee, lambda each: invoke(each, arguments, site, frame))
    name, receiver = node.func.attr, expressions.evaluate(node.func.value, frame)
    arguments = _arguments(node, frame, site)
    return each_option(receiver, lambda each: _method(each, name, arguments, site, frame))


def _arguments(node: ast.Call, frame: Frame, site: Site) -> Arguments:
    positional = expressions.sequence(node.args, frame, site).items
    keywords = Mapping({}, trail=(site,), inlets=[site], made_under=frame.trace.conditions)
    twice: set[object] = set()
    for keyword in node.keywords:
        value, before = expressions.evaluate(keyword.value, frame), dict(keywords.items)
        if keyword.arg is None:
            containers.merge(keywords, value, frame.site(keyword.value))
        else:
            keywords.items[keyword.arg] = value
        twice.update(key for key in before if keywords.items[key] is not before[key])
    # Python refuses such a call.
    keywords.items.update(dict.fromkeys(twice, unknown(site)))
    return Arguments(positional, keywords)


def _method(receiver: Value, name: str, arguments: Arguments, site: Site, frame: Frame) -> Value:
    callee = names.attribute(receiver, name, site, frame.trace)
    if type(callee) is not Value:
        return each_option(callee, lambda each: invoke(each, arguments, site, frame))
    if (result := library.method(receiver, name, arguments, site, frame)) is not None:
        return result
    if isinstance(receiver, Super) and name == "__init__":
        base = _foreign_base(receiver.receiver, frame.trace)
        return _leave(base or callee, arguments, site, frame.trace)
    if isinstance(receiver, Instance) and receiver.is_config and not names.class_of(receiver):
        # As in `EngineArgs(...).create_engine_config()`.
        arguments = Arguments([*arguments.positional, receiver], arguments.keywords)
    _call_back(arguments, site, frame)
    return _leave(callee, arguments, site, frame.trace)


def invoke(callee: Value, arguments: Arguments, site: Site, frame: Frame) -> Value:
    trace = frame.trace
    if isinstance(callee, Instance) and callee.name == "partial" and callee.arguments:
        keywords = Mapping({}, trail=(site,), made_under=trace.conditions)
        containers.merge(keywords, arguments.keywords, site)
        containers.merge(keywords, Mapping(callee.items | keywords.items, gaps=callee.gaps), site)
        first, *given = callee.arguments
        return invoke(first, Arguments([*given, *arguments.positional], keywords), site, frame)
    if isinstance(callee, Instance) and callee.name == "namedtuple":
        return _named_tuple(callee, arguments, site)
    if isinstance(callee, External):
        result = library.function(callee.name, arguments, site, frame)
        if result is not None:
            return result
    if isinstance(callee, Function | Class) and _is_followed(callee, trace):
        if trace.observer:
            trace.observer.called(instance(callee, arguments, site), trace, followed=True)
        if isinstance(callee, Class):
            return _construct(callee, arguments, site, trace)
        return enter(callee, arguments, site, trace)
    _call_back(arguments, site, frame)
    return _leave(callee, arguments, site, trace)


def _named_tuple(kind: Instance, arguments: Arguments, site: Site) -> Value:
    listed = known(Arguments(list(kind.arguments), kind).get(1, "field_names"))
    fields = re.findall(
        r"\w+", " ".join(map(str, listed)) if isinstance(listed, tuple) else str(listed)
    )
    given = (arguments.get(position, name) for position, name in enumerate(fields))
    items: dict[object, Value] = {
        n: v for n, v in zip(fields, given, strict=True) if v is not ABSENT
    }
    return Instance(items, kind, "NamedTuple", is_config=True, trail=(site,))


def _is_followed(callee: Function | Class, trace: Trace) -> bool:
    return getattr(callee.node, "name", "") not in _NOT_ENTERED and trace.repository.is_test_code(
        callee.frame.source.path
    )


def _call_back(arguments: Arguments, site: Site, frame: Frame) -> None:
    """`Process(target=f, args=...)`, `spawn(f, args=...)` and `pool.submit(f, ...)` call `f`."""
    target, given = arguments.get(0, "target"), arguments.keywords.items
    name = last_name(dotted(site.node))
    if not isinstance(target, Function) or name in ("partial", "param", "parametrize", "wraps"):
        return
    keywords = Mapping({})
    if name in ("submit", "to_thread"):
        positional, keywords = arguments.positional[1:], arguments.keywords
    else:
        packed = arguments.get(1, "args") if name.startswith("apply") else given.get("args", ABSENT)
        positional = containers.elements(packed) or []
        containers.merge(keywords, given.get("kwargs", Mapping({})), site)
    rank = [unknown(site)] if name == "spawn" else []
    enter(target, Arguments([*rank, *positional], keywords), site, frame.trace, "callback")


def instance(callee: Value, arguments: Arguments, site: Site) -> Instance:
    keywords = arguments.keywords
    if isinstance(callee, External):
        name = last_name(callee.name)
    else:
        name = getattr(getattr(callee, "node", None), "name", last_name(dotted(site.node)))
    return Instance(
        dict(keywords.items),
        callee,
        name,
        tuple(arguments.positional),
        is_config=bool(_CONFIG.fullmatch(name)),
        trail=(site,),
        inlets=list(keywords.inlets),
        gaps=list(keywords.gaps),
        made_under=keywords.made_under,
        dumps=keywords.dumps,
    )


def _leave(callee: Value, arguments: Arguments, site: Site, trace: Trace) -> Value:
    result = instance(callee, arguments, site)
    if trace.observer:
        trace.observer.called(result, trace, followed=False)
    return result


def _foreign_base(value: Value, trace: Trace) -> Value | None:
    order = names.linearize(names.class_of(value) or value, trace)
    return next((each for each in order if isinstance(each, External)), None)


def _construct(owner: Class, arguments: Arguments, site: Site, trace: Trace) -> Value:
    made = Instance(
        {}, owner, owner.node.name, is_config=True, trail=(site,), made_under=trace.conditions
    )
    initializer = names.inherited(made, "__init__", site, trace)
    if isinstance(initializer, Function):
        made.is_config = False
        enter(initializer, arguments, site, trace)
        return made
    classes = [each for each in names.linearize(owner, trace) if isinstance(each, Class)]
    fields = {
        statement.target.id: None
        for each in reversed(classes)
        for statement in each.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    }
    if not fields and (base := _foreign_base(owner, trace)):
        return _leave(base, arguments, site, trace).with_changes(callee=owner)
    made.items.update(zip(fields, arguments.positional, strict=False))
    made.items.update(arguments.keywords.items)
    made.gaps.extend(arguments.keywords.gaps)
    for name in fields:
        trace.step()
        if name not in made.items and (default := names.inherited(owner, name, site, trace)):
            # A table that is built on import has thousands of defaults that are no knobs.
            idle = not trace.stack and not arguments.keywords.gaps and not is_number(default)
            made.items[name] = default if idle else _defaulted(default, name, arguments.keywords)
    made.items = {name: made.items[name] for name in fields if name in made.items} | made.items
    finish = names.inherited(made, "__post_init__", site, trace)
    if isinstance(finish, Function):
        enter(finish, Arguments([], Mapping({})), site, trace)
    return made


def _defaulted(default: Value, name: str, keywords: Mapping) -> Value:
    if keywords.gaps:
        return unknown(keywords.gaps[0])
    return containers.defaulted(default, name, keywords)


def enter(
    function: Function, arguments: Arguments, site: Site | None, trace: Trace, role: str = ""
) -> Value:
    """Traces a function's body. A generator stands for the first value that it yields."""
    node, home = function.node, function.frame
    definition = Site(home.source, node)
    if len(trace.stack) >= _MAX_DEPTH or any(each.function == definition for each in trace.stack):
        return unknown(site or definition)
    in_class = isinstance(home.body, ast.ClassDef)
    frame = Frame(trace, home.source, home.parent if in_class else home)
    _bind(function, arguments, frame, site or definition)
    if isinstance(home.body, ast.ClassDef) and (given := [*function.bound, *arguments.positional]):
        frame.names["<super>"] = Super(home.body, given[0])
    before = trace.stack, trace.asserting
    trace.stack, trace.asserting = (*trace.stack, Entry(definition, site, role)), False
    try:
        if isinstance(node, ast.Lambda):
            return expressions.evaluate(node.body, frame)
        if statements.run_block(node.body, frame) is None:
            frame.returned.append(Const(None, trail=(definition,)))
    finally:
        trace.stack, trace.asserting = before
    if frame.yielded:
        is_context = site is None or getattr(node, "decorator_list", None)
        return frame.yielded[0] if is_context else unknown(site or definition)
    result = either(frame.returned, site or definition)
    return result.via(site) if site else result


def _bind(function: Function, arguments: Arguments, frame: Frame, site: Site) -> None:
    signature, keywords = function.node.args, arguments.keywords
    given = [*function.bound, *arguments.positional]
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    named, defaults = parameter_names(function.node), parameter_defaults(function.node)
    frame.names.update(zip(positional, given, strict=False))
    for name in named:
        value = frame.names.get(name) or keywords.items.get(name, ABSENT)
        if ABSENT in options(value):
            default = unknown(site)
            if name in defaults:
                written = expressions.evaluate(defaults[name], function.frame)
                default = _defaulted(written, name, keywords)
            value = containers.look_up(Mapping({name: value}), name, default, site)
        frame.names[name] = value
    if signature.vararg:
        rest = Sequence(given[len(positional) :], trail=(site,), made_under=keywords.made_under)
        if len(given) >= len(positional) and getattr(site.node, "keywords", None) == []:
            rest.inlets.append(site)
        frame.names[signature.vararg.arg] = rest
    if signature.kwarg:
        frame.names[signature.kwarg.arg] = Mapping(
            {key: value for key, value in keywords.items.items() if key not in named},
            inlets=[replace(each, captured=each.captured | set(named)) for each in keywords.inlets],
            gaps=list(keywords.gaps),
            made_under=keywords.made_under,
            dumps=keywords.dumps,
        )
