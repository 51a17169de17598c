"""The remedy for a device that is too small: a marker that skips the test there."""

from collections.abc import Sequence

from oomedic.errors import InputError
from oomedic.knobs import set_memory_floor
from oomedic.knobs.knob import Change
from oomedic.records.remedy import Remedy
from oomedic.remedies.target import Allowance, Target
from oomedic.sizes import format_size


def apply(remedy: Remedy, target: Target) -> Sequence[Change]:
    if remedy.too_small_bytes is None:
        return ()
    return [set_memory_floor(target.tree, target.config, target.test, remedy.too_small_bytes)]


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    floors = [remedy.too_small_bytes for remedy in remedies if remedy.too_small_bytes is not None]
    return {"too_small_bytes": max(floors, default=None)}


def vet(remedy: Remedy, target: Target, allowance: Allowance) -> None:
    floor = remedy.too_small_bytes
    if floor is not None and not 0 < floor <= allowance.too_small_bytes:
        raise InputError("it skips the test on devices that it did not find too small")


def describe(remedy: Remedy) -> str | None:
    if remedy.too_small_bytes is None:
        return None
    return f"skipped on {format_size(remedy.too_small_bytes)} or less"


def needs_rebuild(remedy: Remedy) -> bool:
    return False
