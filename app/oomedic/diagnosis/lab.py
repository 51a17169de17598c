"""What a diagnosis may ask of a runner and of git. The core decides; a lab does."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from oomedic.config import Config
from oomedic.knobs.knob import Knobs
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Applied, Remedy
from oomedic.records.trial import Purpose, Trial
from oomedic.remedies.target import Target
from oomedic.tree import Tree


class BudgetSpent(Exception):
    """No further trial may run. The message says which budget ran out."""


class Lab(Protocol):
    """`commit` is the job's own unless given, and `subject` is the job's test as it is named there.

    An edit that cannot be made, or an older commit that cannot be built, is an InputError.
    """

    @property
    def trials(self) -> Sequence[Trial]: ...

    @property
    def measured_commits(self) -> Collection[str]:
        """Returns the commits at which an earlier investigation's trial may spare a run."""

    def run(
        self,
        purpose: Purpose,
        remedy: Remedy,
        *,
        commit: str | None = None,
        tests: Sequence[str] | None = None,
        subject: str | None = None,
    ) -> Trial:
        """Runs the subject, or `tests` in one process, with the remedy. The last is judged."""

    def edit(self, remedy: Remedy) -> Applied:
        """Returns what the remedy would change."""

    def knobs(self, remedy: Remedy, commit: str | None = None, subject: str | None = None) -> Knobs:
        """Returns the test's knobs once the remedy is applied."""

    def has_test(self, test: str, commit: str | None = None) -> bool: ...

    def tree(self, commit: str | None = None) -> Tree:
        """Returns a commit's source, with no edits."""


@dataclass(frozen=True)
class Commit:
    sha: str
    subject: str
    paths: tuple[str, ...]
    parents: tuple[str, ...] = ()


@dataclass(frozen=True)
class Baseline:
    """A commit to compare with. Only at a `green` one is the test known to have passed in CI."""

    commit: str
    origin: Literal["green", "last_change", "before_waiver", "earlier_change"]
    # False for a commit of a fork, of which only the head was approved to run.
    may_run: bool = True


class History(Protocol):
    """The past of the job's commit. What git cannot read is an InputError."""

    def baselines(self) -> Sequence[Baseline]:
        """Returns two at most, in the order in which to try them."""

    def older_baseline(self, baseline: Baseline) -> Baseline | None:
        """Returns the last commit before this one that changed or added the test's function."""

    def test_at(self, commit: str, test: str) -> str | None:
        """Returns the id that a test of the job's commit had then, or None if it was not there."""

    def is_waived(self, test: str) -> bool:
        """Returns whether a waiver of the job's commit keeps a test from running here."""

    def same_code(self, older: str, newer: str) -> bool:
        """Returns whether two commits differ in nothing but waivers, prose and comments."""

    def commits_between(self, older: str, newer: str) -> Sequence[Commit]:
        """Returns the first-parent commits after `older` that change code, oldest first."""

    def branch_start(self, merge: Commit, good: str) -> str:
        """Returns where a merged branch forked, or `good` if that is on the branch."""

    def changes(self, older: str, newer: str) -> Sequence[tuple[str, str]]:
        """Returns the old and the new path of each file that differs. Only a move gives two."""

    def read(self, commit: str, path: str) -> bytes | None:
        """Returns a file's content, or None if the commit has no such file."""


@dataclass(frozen=True)
class Thresholds:
    capacity: int
    headroom: int
    noise_floor: int
    passes: int


@dataclass(frozen=True)
class Inquiry:
    """What every check works with. The job's commits are full SHAs."""

    job: Job
    config: Config
    lab: Lab
    history: History
    thresholds: Thresholds
    # The remedy that only lifts the waivers.
    unwaive: Remedy

    def remedy(self, **changes: object) -> Remedy:
        return self.unwaive.model_copy(update=changes)

    def target(self) -> Target:
        """Returns the job's test in a tree of its own, with no edits."""
        return Target(self.lab.tree(), self.config, NodeId.parse(self.job.test))
