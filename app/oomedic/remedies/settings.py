"""The remedy that gives the test's knobs other values."""

from collections.abc import Sequence

from oomedic.errors import InputError
from oomedic.knobs import find_knobs, set_knobs
from oomedic.knobs.knob import Change
from oomedic.records.remedy import Remedy
from oomedic.remedies.target import Allowance, Target

# A larger figure would not fit the database's columns.
_LARGEST = 2**62


def apply(remedy: Remedy, target: Target) -> Sequence[Change]:
    if not remedy.settings:
        return ()
    place = target.tree, target.config, target.test
    return set_knobs(*place, remedy.settings, platforms=remedy.platforms)


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    return {"settings": next((remedy.settings for remedy in remedies if remedy.settings), {})}


def vet(remedy: Remedy, target: Target, allowance: Allowance) -> None:
    place = target.tree, target.config, target.test
    found = find_knobs(*place, platforms=remedy.platforms).knobs if remedy.settings else ()
    knobs = {knob.name: knob for knob in found}
    for name, value in remedy.settings.items():
        if name not in knobs:
            raise InputError(f"{name!r} is not one of this test's knobs")
        if not 0 <= value <= (1 if knobs[name].role == "fraction" else _LARGEST):
            raise InputError(f"{name} cannot be {value}")


def describe(remedy: Remedy) -> str | None:
    return ", ".join(f"{name}={value}" for name, value in remedy.settings.items()) or None


def needs_rebuild(remedy: Remedy) -> bool:
    return False
