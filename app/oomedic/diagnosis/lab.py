"""What a diagnosis may ask of a runner. The core decides; a lab does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from oomedic.knobs.knob import Knobs
from oomedic.records.remedy import Applied, Remedy
from oomedic.records.trial import Purpose, Trial


class BudgetSpent(Exception):
    """No further trial may run. The message says which budget ran out."""


@dataclass(frozen=True)
class Commit:
    sha: str
    subject: str
    paths: tuple[str, ...]
    parents: tuple[str, ...] = ()


class Lab(Protocol):
    """`commit` is the job's own unless given. An edit that cannot be made is an InputError."""

    @property
    def trials(self) -> Sequence[Trial]: ...

    def run(
        self,
        purpose: Purpose,
        remedy: Remedy,
        *,
        commit: str | None = None,
        tests: Sequence[str] | None = None,
    ) -> Trial:
        """Runs the job's test, or `tests`, with the remedy's patch."""

    def edit(self, remedy: Remedy) -> Applied:
        """What the remedy would change."""

    def knobs(self, remedy: Remedy, commit: str | None = None) -> Knobs:
        """The test's knobs once the remedy is applied."""

    def has_test(self, test: str, commit: str | None = None) -> bool: ...

    def history(self, good: str, last: str | None = None) -> Sequence[Commit]:
        """The first-parent commits after `good` up to `last` or the job's, oldest first."""


@dataclass(frozen=True)
class Thresholds:
    capacity: int
    headroom: int
    noise_floor: int
    passes: int


def ran_out(trial: Trial) -> bool:
    return trial.outcome in ("oom", "starved")


def tell(trial: Trial) -> str:
    """How a trial ended, as the rest of a sentence that starts with its subject."""
    verb = {
        "passed": "passed",
        "oom": "ran out of memory",
        "starved": "had too small a KV cache",
        "failed": "failed",
        "skipped": "was skipped",
        "timeout": "ran past its deadline",
        "error": "could not be run",
    }[trial.outcome]
    words = " ".join(trial.reason.split())
    if not words or ran_out(trial):
        return verb
    return f"{verb} ({words if len(words) <= 200 else words[:200] + '…'})"


def at_same_settings(lab: Lab, remedy: Remedy, wanted: Knobs, commit: str | None) -> Remedy:
    """The remedy that gives the test, at another commit, the values that `wanted` has."""
    there = lab.knobs(remedy.model_copy(update={"settings": {}}), commit)
    own = {knob.name: knob.value for knob in there.knobs}
    settings = {
        knob.name: knob.value
        for knob in wanted.knobs
        if knob.value is not None
        and knob.value != own.get(knob.name)
        and (knob.name in own or knob.name in remedy.settings)
    }
    return remedy.model_copy(update={"settings": settings})
