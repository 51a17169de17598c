"""Adds a keyword, a key or a flag to a container, in the narrowest place that reaches a test."""

import ast
import itertools
from collections.abc import Iterator
from functools import partial

from oomedic.knobs._edit.inheritance import Attribute, inherited_attribute
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import FEW_READERS, MOST_READERS, Scope
from oomedic.knobs._edit.ways import (
    Addition,
    Code,
    Item,
    Way,
    append,
    can_wrap,
    copies,
    inlets_of,
    through_helpers,
)
from oomedic.knobs._read.readers import readers
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._read.text import excerpt
from oomedic.knobs._source import Site
from oomedic.knobs._trace.values import Sequence, Value


def plan_addition(survey: Survey, scope: Scope, target: Value, item: Item, at: Site) -> Addition:
    """Returns the narrowest way that a person would take."""
    if gap := _gap(target):
        raise RefusedError(gap, f"`{excerpt(gap)}` cannot be resolved, and may set it")
    inlets = [site for site in inlets_of(target, item) if site not in item.avoid]
    inlets.sort(key=scope.distance)
    hops = [hop for hop in reversed(target.trail) if can_wrap(target, hop)]
    hops = [hop for hop in hops if hop not in item.avoid]
    ways: list[Way] = [(site, partial(append, site, item)) for site in inlets]
    ways += copies(survey, target, hops, item)
    found = itertools.chain(
        _plain(scope, ways, item, 0),
        _in_own_class(survey, scope, ways, item),
        _plain(scope, ways, item, FEW_READERS),
        _guarded(scope, ways, 1),
        through_helpers(survey, scope, target, [*inlets, *hops], item),
        _guarded(scope, ways, 4),
        _plain(scope, ways, item, MOST_READERS),
    )
    if addition := next(found, None):
        return addition
    site = next(iter([*inlets, *target.trail]), at)
    if not survey.repository.is_test_code(site.path):
        raise RefusedError(site, "it would have to be inserted in product code")
    if ways and (reader := next(readers(survey, site), None)):
        raise RefusedError(
            site,
            f"a setting inserted here would also reach {reader.ids[0]}, and of those that it "
            f"reaches one sets it too, or they are more than {MOST_READERS}",
        )
    raise RefusedError(site, f"nothing can be added to `{excerpt(site)}`")


def _gap(target: Value) -> Site | None:
    """Returns where the target gets items that were not read. One unknown word is no such gap."""
    gaps = [gap for gap in getattr(target, "gaps", ()) if hasattr(gap.node, "lineno")]
    if isinstance(target, Sequence):
        unknown = {each.trail[0] for each in target.items if type(each) is Value and each.trail}
        gaps = [gap for gap in gaps if gap in unknown]
    return next(iter(gaps), None)


def _plain(scope: Scope, ways: list[Way], item: Item, most: int) -> Iterator[Addition]:
    """Yields the way without a condition that the fewest other cases get, if at most `most`."""
    best = None
    most = most if item.knob else 0
    for site, add in ways:
        if most >= 0 and (reach := scope.plainly(site, item.knob or "", most)):
            best, most = Addition(site, partial(add, reach), reach.others > 0), reach.others - 1
    if best:
        yield best


def _in_own_class(survey: Survey, scope: Scope, ways: list[Way], item: Item) -> Iterator[Addition]:
    """A class that inherits its server's flags or keywords gets its own."""
    if not item.knob or any(scope.in_body(site) for site, _ in ways):
        return
    for site in (site for site, _ in ways if isinstance(site.node, ast.List | ast.Dict)):
        attribute = inherited_attribute(survey, site)
        is_empty = site.code in ("[]", "{}")
        if attribute and attribute.spared and (is_empty or attribute.inherited):
            apply = partial(_assign, attribute, item, is_empty)
            yield Addition(attribute.site, apply, reaches=attribute.reaches)


def _assign(attribute: Attribute, item: Item, is_empty: bool, patch: Patch, code: Code) -> None:
    source = attribute.site.source
    value = code(patch, source)
    if item.is_flag:
        items, splat, brackets = item.words(value, source), "*", "[%s]"
    else:
        items, splat, brackets = f"{quoted(item.name, source)}: {value}", "**", "{%s}"
    attribute.assign(
        patch, brackets % (items if is_empty else f"{splat}{attribute.inherited}, {items}")
    )


def _guarded(scope: Scope, ways: list[Way], cost: int) -> Iterator[Addition]:
    for site, add in ways:
        if (reach := scope.reach(site)) and reach.cost <= cost:
            yield Addition(site, partial(add, reach))
