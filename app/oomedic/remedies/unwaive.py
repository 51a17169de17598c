"""The part that every remedy has: it removes the test's waivers where trials ran."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.remedies.target import Allowance, Target
from oomedic.tree import Tree
from oomedic.waivers import lift_waivers
from oomedic.waivers.waiver import Lifted


def apply(remedy: Remedy, target: Target) -> Lifted:
    lifted = [_lift(remedy, target)]
    for test in map(NodeId.parse, remedy.also):
        _lift(remedy, replace(target, test=test))
        # Read from the files as they were, in which a report counts its lines.
        lifted.append(_lift(remedy, Target(Tree(target.tree.root), target.config, test)))
    return Lifted(
        removed=tuple(dict.fromkeys(waiver for each in lifted for waiver in each.removed)),
        kept=tuple(dict.fromkeys(kept for each in lifted for kept in each.kept)),
        also_unwaived=_union(each.also_unwaived for each in lifted),
    )


def _lift(remedy: Remedy, target: Target) -> Lifted:
    return lift_waivers(
        target.tree,
        target.config,
        target.test,
        platforms=remedy.platforms,
        bugs=remedy.bugs,
        held=remedy.held_skips,
        unverified=remedy.unverified,
    )


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    held = [each.held_skips for each in remedies if each.held_skips is not None]
    return {
        "platforms": _union(each.platforms for each in remedies),
        "bugs": _union(each.bugs for each in remedies),
        "held_skips": _union(held) if held else None,
    }


def vet(remedy: Remedy, allowance: Allowance) -> None:
    if not (set(remedy.platforms) <= allowance.platforms and set(remedy.bugs) <= allowance.bugs):
        raise InputError("it lifts waivers of a platform or a bug that the job did not name")
    if remedy.also:
        raise InputError("it lifts the waivers of other tests")


def _union(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
