"""A trial: one run of the test."""

from typing import Literal

from pydantic import Field

from oomedic.knobs.knob import Number
from oomedic.logs.finding import Finding
from oomedic.memory.record import MemoryRecord
from oomedic.records.model import Model
from oomedic.records.remedy import Remedy

# starved: the memory budget was too small. error: the test could not be run.
Outcome = Literal["passed", "oom", "starved", "failed", "skipped", "timeout", "error"]
Purpose = Literal[
    "reproduce",
    "search",
    "confirm",
    "failing_commit",
    "last_green",
    "bisect",
    "replay",
    "allocator",
    "other_tests",
    "marker",
    "fix",
    "base",
    "head",
    "head_at_base_settings",
]


class CaseRun(Model):
    """One pytest item within a trial, or one of its subtests: `id [label]`."""

    test: str
    outcome: Outcome
    # The device's use before the item's set-up and after its teardown.
    before_bytes: int | None = None
    after_bytes: int | None = None
    # For one of several parameters: its peak as the timeline has it, and its engine's pool.
    peak_bytes: int | None = None
    pool_bytes: int | None = None


class Observation(Model):
    """What one pytest process did. It passed only if the test ran and passed."""

    outcome: Outcome
    # The error's or the skip's own words. Empty for a pass.
    reason: str = ""
    # The class of the exception that ended the test. Unlike `reason`, it may be published.
    error_type: str = ""
    seconds: float
    cases: tuple[CaseRun, ...] = ()
    finding: Finding | None = None
    memory: MemoryRecord | None = None
    # The keys of the conditional skips that would have stopped this run.
    held_skips: tuple[str, ...] = ()
    # Evidence by kind ("log", "snapshot"), as paths relative to the trial's folder.
    files: dict[str, str] = Field(default_factory=dict)
    # A digest of the Python, the installed packages and the driver. Empty if pytest did not start.
    environment: str = ""


class Trial(Observation):
    """An observation, with what was run and why."""

    number: int
    purpose: Purpose
    commit: str
    tests: tuple[str, ...]
    # What was applied to the commit. None in the results of releases that did not record it.
    remedy: Remedy | None = None
    # Only the knobs that differ from the commit's own.
    settings: dict[str, Number] = Field(default_factory=dict)
    # How long the set-up commands ran since the trial before.
    build_seconds: float = 0
    # Passed, with enough headroom.
    safe: bool = False
    # A digest of all that the outcome depends on, if the trial may answer for a later one.
    key: str = ""
    # An earlier investigation ran it, and has its time and its files.
    reused: bool = False

    @property
    def folder(self) -> str:
        """Where its files are, relative to the result folder."""
        return trial_folder(self.number)


def trial_folder(number: int) -> str:
    return f"trials/{number:02}"
