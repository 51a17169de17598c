"""The part that every remedy has: it removes the test's waivers where trials ran."""

from collections.abc import Sequence

from oomedic.errors import InputError
from oomedic.records.remedy import Remedy
from oomedic.remedies.target import Allowance, Target
from oomedic.waivers import lift_waivers
from oomedic.waivers.waiver import Lifted


def apply(remedy: Remedy, target: Target) -> Lifted:
    return lift_waivers(
        target.tree, target.config, target.test, platforms=remedy.platforms, bugs=remedy.bugs
    )


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    return {
        "platforms": tuple(dict.fromkeys(name for each in remedies for name in each.platforms)),
        "bugs": tuple(dict.fromkeys(bug for each in remedies for bug in each.bugs)),
    }


def vet(remedy: Remedy, allowance: Allowance) -> None:
    if not (set(remedy.platforms) <= allowance.platforms and set(remedy.bugs) <= allowance.bugs):
        raise InputError("it lifts waivers of a platform or a bug that the job did not name")
