"""What the diagnosis hands to those who propose a fix."""

from dataclasses import dataclass
from typing import Literal

from oomedic.memory.record import Frame, Holder
from oomedic.records.trial import Trial


@dataclass(frozen=True)
class Defect:
    kind: Literal["leak", "regression", "residue"]
    # The test at its own settings, after the earlier tests that it takes to fail.
    failing: Trial
    # The stacks that grew, largest first.
    stacks: tuple[tuple[Frame, ...], ...] = ()
    holder: Holder | None = None
    guilty_test: str | None = None

    @property
    def frames(self) -> list[Frame]:
        """The repository's own frames, those of the largest stack first and innermost first."""
        return list(dict.fromkeys(f for stack in self.stacks for f in stack if f.in_repository))
