"""`[[platforms]]` and `[service]`: where a repository's trials run, and how many."""

from typing import Literal, Self

from pydantic import Field, model_validator

from oomedic.config.section import Section
from oomedic.config.trials import Image, Variable


class Platform(Section):
    """Maps CI jobs, by their labels or name, to a runner's tag and a waiver platform."""

    name: str = Field(min_length=1)
    # A job must have all of them.
    labels: tuple[str, ...] = ()
    # A pattern with * and ? for the job's name.
    job: str | None = None
    # Unset: the labels, or failing those the name.
    tag: str | None = None
    runner: Literal["worker", "actions"] = "worker"
    # These outrank those of [tests].
    command: tuple[str, ...] = ()
    env: dict[Variable, str] = Field(default_factory=dict)
    image: Image | None = None

    @model_validator(mode="after")
    def _can_be_dispatched(self) -> Self:
        if self.runner == "actions" and not (self.labels or self.tag):
            raise ValueError('runner = "actions" needs labels or a tag to run on')
        return self


class Service(Section):
    dry_run: bool = False
    gpu_hours_per_day: float = Field(8, ge=0)
    # How many waived tests to rerun unasked, and how long to leave each alone after that.
    backlog_per_day: int = Field(0, ge=0)
    backlog_rest_days: float = Field(30, gt=0)
