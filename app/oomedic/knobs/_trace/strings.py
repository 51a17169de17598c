"""String operations that keep track of where each piece is written."""

import re
from collections.abc import Callable

from oomedic.knobs._source import Site
from oomedic.knobs._trace.containers import elements, is_plain
from oomedic.knobs._trace.values import (
    ABSENT,
    HOLE,
    Arguments,
    Const,
    Mapping,
    Sequence,
    Text,
    Value,
    is_string,
    join,
    known,
    render,
    unknown,
)

_PERCENT = re.compile(r"%(?:\((\w+)\))?[-+ #0-9.]*[sdfgri]")
_BRACES = re.compile(r"(?<!\{)\{(\w*)(?:[!:][^{}]*)?\}")
_PURE = frozenset(
    {"lower", "upper", "startswith", "endswith", "removeprefix", "removesuffix", "title", "count"}
    | {"capitalize", "isdigit", "find", "replace", "strip", "lstrip", "rstrip"}
)
# Methods of a path or an open file, which are traced as the path itself.
_SAME = frozenset({"resolve", "absolute", "as_posix", "expanduser", "open", "read", "read_text"})


def cut(text: Value, start: int, end: int) -> Text:
    parts, position = [], 0
    for part in text.parts if isinstance(text, Text) else (text,):
        length = len(render(part))
        low, high = max(start - position, 0), min(end - position, length)
        if low < high:
            whole = high - low == length
            if whole or not isinstance(part, Const):
                parts.append(part)
            else:
                parts.append(
                    part.with_changes(value=render(part)[low:high], offset=part.offset + low)
                )
        position += length
    return Text(tuple(parts), trail=text.trail)


def split(text: Value, separator: str | None, site: Site) -> Value:
    rendered = render(text)
    if not is_string(text) or len(rendered) > 20_000 or separator == "":
        return unknown(site)
    if separator is None:
        spans = [word.span() for word in re.finditer(r"\S+", rendered)]
    else:
        marks = list(re.finditer(re.escape(separator), rendered))
        starts = [0, *(mark.end() for mark in marks)]
        spans = list(zip(starts, [*(mark.start() for mark in marks), len(rendered)], strict=True))
    words: list[Value] = [cut(text, start, end) for start, end in spans]
    # A command line that is split into words can be added to as a string.
    inlets = list(text.trail[:1]) if separator in (None, " ") else []
    return Sequence(words, trail=(site,), inlets=inlets, gaps=[site] if HOLE in rendered else [])


def _fill(
    template: Value, fields: re.Pattern[str], value_of: Callable[[str, int], Value], site: Site
) -> Value:
    parts: list[Value] = []
    position, rendered = 0, render(template)
    for count, found in enumerate(fields.finditer(rendered)):
        value = value_of(found.group(1) or "", count)
        parts += [
            cut(template, position, found.start()),
            unknown(site) if value is ABSENT else value,
        ]
        position = found.end()
    return join([*parts, cut(template, position, len(rendered))], site)


def interpolate(template: Value, values: Value, site: Site) -> Value:
    """`template % values`."""
    keywords = values if isinstance(values, Mapping) and is_plain(values) else Mapping({})
    arguments = Arguments(values.items if isinstance(values, Sequence) else [values], keywords)
    return _fill(template, _PERCENT, lambda name, count: _field(arguments, name, count), site)


def _field(arguments: Arguments, name: str, count: int) -> Value:
    if name.isidentifier():
        return arguments.keywords.items.get(name, ABSENT)
    return arguments.get(int(name) if name.isdecimal() else count)


def method(text: Value, name: str, arguments: Arguments, site: Site) -> Value | None:
    """None if the method is not one of a string or a path."""
    first = arguments.get(0)
    if name in _SAME or (name in ("strip", "lstrip", "rstrip") and "-" in render(text)):
        return text
    if name == "format":
        return _fill(text, _BRACES, lambda key, count: _field(arguments, key, count), site)
    if name == "split" and len(arguments.positional) < 2:
        separator = known(first)
        return split(text, separator if isinstance(separator, str) else None, site)
    if name == "join" and (words := elements(first)) is not None:
        joined = join([each for word in words for each in (text, word)][1:], site)
        return joined.with_changes(trail=(*first.trail, site))
    if name == "joinpath":
        return join_path([text, *arguments.positional], site)
    if name == "with_name":
        return join_path([cut(text, 0, render(text).rfind("/")), first], site)
    whole, given = known(text), [known(each) for each in arguments.positional]
    if (
        name in _PURE
        and isinstance(whole, str)
        and None not in given
        and len(f"{whole}{given}") < 4096
    ):
        try:
            return Const(getattr(whole, name)(*given), trail=(site,))
        except (TypeError, ValueError):
            return None
    return None


def join_path(pieces: list[Value], site: Site) -> Value:
    return join([each for piece in pieces for each in (Const("/"), piece)][1:], site)
