"""Lists and dicts: building, reading and changing them, also under undecided conditions."""

from dataclasses import replace

from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.values import (
    ABSENT,
    Choice,
    Const,
    Container,
    Instance,
    Mapping,
    Sequence,
    UndecidedError,
    Value,
    concrete,
    either,
    key_of,
    options,
    unknown,
)

MAX_ITEMS = 2048
Conditions = tuple[Site, ...]


def doubt(target: Container, conditions: Conditions) -> Site | None:
    """The condition on which a change to `target` hangs, if there is one."""
    return next((each for each in conditions if each not in target.made_under), None)


def is_plain(value: Value) -> bool:
    return isinstance(value, Mapping) and not isinstance(value, Instance)


def put(target: Mapping, key: object, value: Value, condition: Site | None = None) -> None:
    earlier = target.items.get(key, ABSENT)
    if isinstance(value, Choice) and ABSENT in value.options:
        value = either((earlier if o is ABSENT else o for o in value.options), value.condition)
    target.items[key] = either((value, earlier), condition) if condition else value


def merge(target: Mapping, other: Value, site: Site, condition: Site | None = None) -> None:
    """`target.update(other)`."""
    choices = options(other)
    mappings = [each for each in choices if isinstance(each, Mapping) and is_plain(each)]
    if len(mappings) < len(choices):
        target.gaps.append(site)
    for key in {key: None for each in mappings for key in each.items}:
        values = [each.items.get(key, ABSENT) for each in mappings]
        undecided = other.condition if isinstance(other, Choice) else site
        put(target, key, either(values, undecided) if values[1:] else values[0], condition)
    target.dumps = (*target.dumps, *(dump for each in mappings for dump in each.dumps))[:4]
    target.gaps.extend([gap for each in mappings for gap in each.gaps][:4])
    if mappings and len(mappings) == len(choices) and not condition:
        target.inlets.extend(_shared_inlets(mappings))


def extend(target: Sequence, other: Value, site: Site, condition: Site | None = None) -> None:
    """`target.extend(other)`."""
    choices = [each for each in options(other) if each is not ABSENT]
    lists = [each for each in map(elements, choices) if each is not None]
    if not lists or len(lists) < len(choices) or len(target.items) > MAX_ITEMS:
        target.gaps.append(site)
        target.items.append(unknown(site))
        return
    undecided = condition or (other.condition if isinstance(other, Choice) else site)
    distinct = {id(item): item for each in lists for item in each}
    for item in lists[0] if len(lists) == 1 else distinct.values():
        certain = not condition and (len(lists) == 1 or all(item in each for each in lists))
        target.items.append(item if certain else either((item, ABSENT), undecided))
    sequences = [each for each in choices if isinstance(each, Sequence)]
    target.gaps.extend([gap for each in sequences for gap in each.gaps][:4])
    if sequences and not condition:
        target.inlets.extend(_shared_inlets(sequences))


def _shared_inlets(containers: list[Mapping] | list[Sequence]) -> list[Site]:
    first, *rest = containers
    return [inlet for inlet in first.inlets[:16] if all(inlet in each.inlets for each in rest)]


def fields_of(config: Instance, items: dict[object, Value]) -> Mapping:
    return Mapping(items, gaps=list(config.gaps), made_under=config.made_under, dumps=(config,))


def defaulted(default: Value, name: str, keywords: Mapping) -> Value:
    """A default, marked with each call that could have given a value in its place."""
    # The outermost call comes first, as the value would have flowed.
    for inlet in reversed(keywords.inlets):
        if name not in inlet.captured and not inlet.source.is_data:
            default = default.via(replace(inlet, omitted=name))
    return default


def elements(value: Value) -> list[Value] | None:
    """What iterating gives, or None if only a run can tell."""
    if isinstance(value, Sequence):
        return list(value.items)
    if isinstance(value, Instance) and _is_named_tuple(value):
        return list(value.items.values())
    if isinstance(value, Mapping) and is_plain(value) and not value.gaps:
        return [Const(key, trail=value.trail[:1]) for key in value.items]
    return None


def _is_named_tuple(value: Instance) -> bool:
    bases = getattr(getattr(value.callee, "node", None), "bases", ())
    return "NamedTuple" in (value.name, *(last_name(dotted(base)) for base in bases))


def look_up(target: Mapping, key: object, default: Value, site: Site) -> Value:
    found = target.items.get(key, ABSENT)
    missing = unknown(site) if target.gaps else default
    if isinstance(found, Choice):
        return either((missing if o is ABSENT else o for o in found.options), found.condition)
    return missing if found is ABSENT else found


def item(target: Value, index: Value, site: Site) -> Value:
    """`target[index]`."""
    try:
        if isinstance(target, Mapping) and is_plain(target):
            return look_up(target, key_of(index), unknown(site), site)
        position = concrete(index)
        if isinstance(target, Instance) and isinstance(position, int):
            return (elements(target) or [])[position]
        if isinstance(target, Sequence) and not target.gaps:
            if isinstance(position, slice):
                return Sequence(target.items[position], trail=(site,), made_under=target.made_under)
            if isinstance(position, int):
                return target.items[position]
        text = concrete(target)
        if isinstance(text, str) and isinstance(position, int | slice):
            return Const(text[position], trail=(site,))
    except UndecidedError:
        if isinstance(target, Mapping) and is_plain(target) and not target.gaps:
            return either(target.items.values(), site)
    except (IndexError, TypeError, ValueError):
        pass
    return unknown(site)
