"""`[search]`: the thresholds and budgets of an investigation."""

from pydantic import Field

from oomedic.config.section import Section


class Search(Section):
    # Both are shares of the device.
    headroom: float = Field(0.02, ge=0, lt=0.5)
    noise_floor: float = Field(0.01, gt=0, lt=0.5)
    # Passes of the final patch, in all.
    passes: int = Field(2, ge=1)
    # Whether a defect's real fix is looked for, which takes further trials.
    fixes: bool = True
    max_trials: int = Field(24, ge=1)
    max_minutes: float = Field(480, gt=0)
