"""The remedy for fragmentation: PyTorch's expandable segments, for this test alone."""

from collections.abc import Sequence

from oomedic.knobs import set_environment, switch_allocator
from oomedic.knobs.knob import Change
from oomedic.records.remedy import ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS, Remedy
from oomedic.remedies.target import Allowance, Target


def apply(remedy: Remedy, target: Target) -> Sequence[Change]:
    if not remedy.expandable_segments:
        return ()
    place = target.tree, target.config, target.test
    if remedy.switch_allocator:
        return [switch_allocator(*place, ALLOCATOR_VARIABLE, "expandable_segments")]
    return [set_environment(*place, ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS)]


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    return {
        "expandable_segments": any(remedy.expandable_segments for remedy in remedies),
        "switch_allocator": any(remedy.switch_allocator for remedy in remedies),
    }


def vet(remedy: Remedy, target: Target, allowance: Allowance) -> None:
    """The variable and its value are fixed, so a runner has no say in them."""


def describe(remedy: Remedy) -> str | None:
    return EXPANDABLE_SEGMENTS if remedy.expandable_segments else None


def needs_rebuild(remedy: Remedy) -> bool:
    return False
