"""Changes a value where it is written, or as near to there as is safe."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oomedic.knobs._edit.patch import Patch, literal, quoted
from oomedic.knobs._edit.scope import FEW_READERS, Scope
from oomedic.knobs._read.readers import readers
from oomedic.knobs._read.setting import RefusedError, Setting
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._read.text import NUMBER, excerpt, to_number
from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.values import Const, Sequence, known
from oomedic.knobs.knob import Number

_TOKEN = re.compile(rf"(?<![\d.]){NUMBER.pattern}")
_ARITHMETIC = {"int", "float", "min", "max", "len", "round", "sum", "abs", "ceil", "floor"}
_WORKLOAD = {"batch", "graph_batch", "related"}


@dataclass(frozen=True)
class Edit:
    site: Site
    line: int
    apply: Callable[[Patch, Any], None]
    # Whether it is kept from other tests, so that none reads it.
    private: bool = False
    # Other tests that it reaches though they do not read its site.
    reaches: tuple[str, ...] = ()


def plan_change(survey: Survey, scope: Scope, setting: Setting) -> Edit:
    if setting.unresolved:
        raise RefusedError(*setting.unresolved)
    value = setting.value
    origin = value.trail[0] if value.trail else survey.subject.site
    if isinstance(value, Const) and value.in_id:
        raise RefusedError(origin, "the value is part of the test's id, which an edit would change")
    if setting.is_bare_flag:
        raise RefusedError(origin, "a flag without a value can only be taken out by hand")
    obstacle = _obstacle(survey, setting, origin)
    if obstacle is None:
        return _in_place(survey, scope, setting, origin)
    if _is_whole(setting) and (edit := override(survey, scope, setting)):
        return edit
    raise RefusedError(origin, obstacle)


def _is_whole(setting: Setting) -> bool:
    """Whether the value is the number alone, and not a string or a list that has it inside."""
    origin = setting.value.trail[0].node if setting.value.trail else None
    text = origin.value if isinstance(origin, ast.Constant) else None
    alone = setting.offset is None or (isinstance(text, str) and to_number(text) is not None)
    return alone and isinstance(setting.value, Const)


def _obstacle(survey: Survey, setting: Setting, origin: Site) -> str | None:
    """Why the value cannot be changed where it is written."""
    node = origin.node
    if not survey.repository.is_test_code(origin.path):
        return "the value is written in product code"
    if any(origin in recording.bounds for recording in survey.recordings):
        return "an assertion uses the same value as its bound"
    if _is_whole(setting) and origin in _rivals(survey, setting):
        return "the same value sets another knob"
    plain = isinstance(node, ast.Constant | ast.BinOp | ast.JoinedStr | ast.List | ast.Tuple)
    computed = isinstance(node, ast.Call) and last_name(dotted(node)) in _ARITHMETIC
    if isinstance(setting.value, Sequence) and isinstance(node, ast.ListComp | ast.Call):
        return None
    if setting.offset is not None and not isinstance(node, ast.Constant | ast.JoinedStr):
        return f"`{excerpt(origin)}` cannot be edited"
    return None if plain or computed else f"`{excerpt(origin)}` cannot be edited"


def _rivals(survey: Survey, setting: Setting) -> set[Site]:
    """The sites that other knobs' values come by. The graph batch may share the batch's."""
    spec = setting.spec
    if spec.declared and spec.by_name:
        return set()
    return {
        site
        for other in survey.catalogue.specs
        if other.name != spec.name and not (spec.role == "batch" and other.role in _WORKLOAD)
        for each in survey.settings(other)
        for site in each.value.trail
    }


def override(survey: Survey, scope: Scope, setting: Setting) -> Edit | None:
    """Changes the value on its way to the engine, at the test's own code if it passes there."""
    taken = _rivals(survey, setting).union(*(each.bounds for each in survey.recordings))
    trail = setting.value.trail[0 if setting.number is None else 1 :]
    hops = [
        hop
        for hop in reversed(trail)
        if survey.repository.is_test_code(hop.path)
        and (hop.omitted or (hop not in taken and _is_replaceable(hop)))
    ]
    reaches = [(reach, hop) for hop in hops if (reach := scope.reach(hop))]
    is_text = isinstance(known(setting.value), str)
    private = bool(reaches)
    if reaches:
        reach, hop = min(reaches, key=lambda pair: pair[0].cost)
        reach = scope.plainly(hop, setting.spec.name, FEW_READERS, setting.number) or reach
        condition, private = reach.condition, not reach.others
    elif setting.number is not None and (shared := [h for h in hops if not _forwards(h)]):
        hop, condition = min(shared, key=lambda each: len(each.stack)), lambda patch: None
    else:
        return None

    def apply(patch: Patch, number: Number) -> None:
        code = quoted(str(number), hop.source) if is_text else literal(number, hop.source)
        guard = condition(patch)
        if hop.omitted:
            patch.append(hop, keyword(hop.omitted, code, guard, hop))
        elif guard:
            patch.wrap(hop, f"({code} if {guard} else ", ")")
        else:
            patch.replace(hop, code)

    return Edit(hop, hop.line, apply, private=private)


def _forwards(site: Site) -> bool:
    """Whether other callers might give the same keyword through this call's `**`."""
    keywords = getattr(site.node, "keywords", ())
    return bool(site.omitted) and any(each.arg is None for each in keywords)


def _is_replaceable(site: Site) -> bool:
    node = site.node
    loads = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    return loads and isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Constant)


def keyword(name: str, code: str, guard: str | None, site: Site) -> str:
    """One more item for a call or a dict display."""
    pair = f"{quoted(name, site.source)}: {code}"
    if guard:
        return f"**({{{pair}}} if {guard} else {{}})"
    return pair if isinstance(site.node, ast.Dict) else f"{name}={code}"


def _in_place(survey: Survey, scope: Scope, setting: Setting, origin: Site) -> Edit:
    if isinstance(setting.value, Sequence):
        return _cut_list(setting.value, origin)
    if setting.offset is not None or isinstance(getattr(origin.node, "value", None), str):
        start, end = _find_in_string(origin, setting)
        line = origin.source.line_of(start)
        return Edit(origin, line, lambda patch, n: patch.splice(origin.source, start, end, str(n)))
    if origin.source.is_data:
        # The span starts at the anchor, if the value has one.
        end = origin.source.span(origin.node)[1]
        start = end - len(origin.code.split()[-1])
        source = origin.source
        return Edit(
            origin,
            origin.line,
            lambda patch, n: patch.splice(source, start, end, literal(n, source)),
        )
    if isinstance(origin.node, ast.Constant):
        style = "_" if "_" in origin.code else ""
        return Edit(origin, origin.line, lambda patch, n: patch.replace(origin, format(n, style)))
    return _of_expression(survey, scope, setting, origin)


def _of_expression(survey: Survey, scope: Scope, setting: Setting, origin: Site) -> Edit:
    """A number may stand in for an expression only where it has the same value for all."""
    differs = any(
        other.number != setting.number
        for reader in readers(survey, origin)
        for recording in reader.recordings
        for other in recording.settings
        if other.value.trail[:1] == (origin,)
    )
    if not differs:
        return Edit(origin, origin.line, lambda patch, n: patch.replace(origin, str(n)))
    if not (reach := scope.reach(origin)):
        raise RefusedError(origin, f"`{excerpt(origin)}` gives other tests other values")

    def apply(patch: Patch, number: Number) -> None:
        patch.wrap(origin, f"({number} if {reach.condition(patch)} else ", ")")

    return Edit(origin, origin.line, apply, private=True)


def _find_in_string(literal: Site, setting: Setting) -> tuple[int, int]:
    """The span of a number in a literal's source, which escapes and comments set off its value."""
    node, code = literal.node, literal.code
    pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
    texts = [str(each.value) for each in pieces if isinstance(each, ast.Constant)]
    offset, text = setting.offset or 0, "".join(texts)

    def alike(where: str) -> list[re.Match[str]]:
        return [each for each in _TOKEN.finditer(where) if to_number(each[0]) == setting.number]

    in_value, in_code = alike(text), alike(code)
    rank = sum(each.start() < offset for each in in_value)
    if len(in_value) != len(in_code) or rank >= len(in_code):
        lead = re.split(r"\s(?=\S+\s*$)", text[max(0, offset - 40) : offset])[-1]
        in_code, rank = [each for each in in_code if code[: each.start()].endswith(lead)], 0
        if len(in_code) != 1:
            raise RefusedError(literal, "the number cannot be told from others in its string")
    start = literal.source.span(node)[0]
    return start + in_code[rank].start(), start + in_code[rank].end()


def _cut_list(sizes: Sequence, origin: Site) -> Edit:
    """A list of graph sizes ends at the new maximum."""
    numbers = [n for each in sizes.items if isinstance(n := known(each), int)]
    node, source = origin.node, origin.source
    spelt_out = len(getattr(node, "elts", ())) == len(numbers) and numbers == sorted(numbers)

    def apply(patch: Patch, limit: Number) -> None:
        kept = [each for each in numbers if each <= limit]
        last = None if limit in kept else str(limit)
        elements = [source.span(each) for each in getattr(node, "elts", ())]
        if not spelt_out or len(kept) == len(numbers):
            patch.replace(origin, str([*kept, *([limit] if last else [])]))
        elif source.is_data:
            start = elements[len(kept)][0] if last else elements[len(kept) - 1][1]
            patch.splice(source, start, elements[-1][1], last or "")
        else:
            patch.shorten(origin, len(kept), last)

    return Edit(origin, origin.line, apply)
