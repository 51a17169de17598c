"""Where a test was shown to run, which is where its waivers may go."""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.waivers.waiver import KeptWaiver, Waiver


@dataclass(frozen=True)
class Scope:
    # CI platforms and `sm<N>`.
    platforms: Sequence[str]
    # Links or ids of the bug, by which a skip's reason is known to be about this OOM.
    bugs: Sequence[str]
    # The keys of the conditional skips whose condition a trial met. None if no trial was asked.
    held: Sequence[str] | None = None
    # The platforms on which CI failed, and no trial passed.
    unverified: Sequence[str] = ()


def kept_for(unverified: Sequence[str], waiver: Waiver) -> KeptWaiver | None:
    """Keeps a waiver that these platforms still need, if there are any."""
    why = f"it also covers {' and '.join(unverified)}, where CI failed and no trial passed"
    return KeptWaiver(waiver=waiver, why=why, still_applies=True) if unverified else None
