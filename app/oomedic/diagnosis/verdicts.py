"""The table of verdicts, and the one function that decides whether a pull request is ready."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from oomedic.diagnosis.outcomes import foreign_code, ran_out
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckName, CheckState, Verdict
from oomedic.records.trial import Trial

PullRequest = Literal["ready", "draft"] | None
NOT_MADE = "not_made"


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    pull_request: PullRequest
    # The name of the reason, and the reason in a sentence or two.
    rule: str
    reason: str


@dataclass(frozen=True)
class Row:
    verdict: Verdict
    # The check that is its evidence, with that check's state and, if it matters, its cause.
    check: CheckName
    state: CheckState
    cause: str | None
    # The checks that must have been made, and have excluded what they look for.
    requires: tuple[CheckName, ...]
    pull_request: PullRequest

    def matches(self, check: Check) -> bool:
        return check.state == self.state and self.cause in (None, check.cause)


_ALL: tuple[CheckName, ...] = ("residue", "flakiness", "leak", "regression", "breakage")
_NO_DEFECT: tuple[CheckName, ...] = ("residue", "leak", "regression", "breakage")
_NO_GROWTH: tuple[CheckName, ...] = ("flakiness", "leak", "breakage")
# The first row that matches decides.
TABLE = (
    Row("residue", "residue", "found", None, (), None),
    Row("leak", "leak", "found", "growing", (), "draft"),
    Row("regression", "regression", "found", None, (), "draft"),
    Row("leak", "leak", "found", "same_at_baseline", (), "draft"),
    Row("hardware_floor", "fit", "found", None, _NO_DEFECT, "ready"),
    Row("fragmentation", "fragmentation", "found", None, _NO_DEFECT, "ready"),
    Row("already_fixed", "fit", "excluded", "safe_at_tip", _NO_GROWTH, "ready"),
    Row("tuning", "fit", "excluded", "safe_setting", _ALL, "ready"),
    Row("not_reproduced", "reproduction", "excluded", "passes_here", ("residue",), None),
)
# With no row, the first of these that is open says why.
_EXPLAINING: tuple[CheckName, ...] = ("reproduction", "flakiness", "fit", "residue")


def judge(checks: Sequence[Check], trials: Sequence[Trial], remedy: Remedy | None) -> Ruling:
    """Returns the verdict. It reads only what a result stores, so a result can be judged again."""
    made = {check.name: check for check in checks}
    proof = _proof(remedy, trials)
    draft: PullRequest = "draft" if proof and proof.safe else None
    row = next((row for row in TABLE if row.matches(_check(made, row.check))), None)
    if row is None:
        return _inconclusive(_obstacle(made, _EXPLAINING) or _check(made, "fit"), draft)
    evidence = made[row.check]
    cited = {n for name in (row.check, *row.requires) for n in _check(made, name).trials}
    for trial in trials:
        if trial.number in cited and (why := foreign_code(trial)):
            return Ruling("inconclusive", None, "foreign_code", why)
    if obstacle := _obstacle(made, row.requires):
        return _inconclusive(obstacle, draft)
    if row.pull_request == "ready":
        if (flakiness := _check(made, "flakiness")).state == "found":
            return _inconclusive(flakiness, draft)
        if proof is None or proof.safe == (row.verdict == "hardware_floor"):
            return Ruling("inconclusive", None, "patch_unproved", "No trial proved the patch.")
    pull_request = draft if row.pull_request == "draft" else row.pull_request
    return Ruling(row.verdict, pull_request, _rule(evidence), evidence.detail)


def _proof(remedy: Remedy | None, trials: Sequence[Trial]) -> Trial | None:
    """Returns a trial of the job's commit in which the remedy did what it is meant to."""
    if remedy is None or remedy.diff or not trials:
        return None
    # The first trial is always of the job's own commit and test.
    own = [
        trial
        for trial in trials
        if (trial.commit, trial.tests) == (trials[0].commit, trials[0].tests)
        and remedy.changes_like(trial.remedy)
    ]
    if any(ran_out(trial) or foreign_code(trial) for trial in own):
        return None
    skips = remedy.too_small_bytes is not None
    return next((t for t in own if (t.outcome == "skipped" if skips else t.safe)), None)


def _check(made: Mapping[CheckName, Check], name: CheckName) -> Check:
    detail = f"The {name} check was not made."
    return made.get(name) or Check(name=name, state="not_checked", detail=detail, cause=NOT_MADE)


def _obstacle(made: Mapping[CheckName, Check], names: Sequence[CheckName]) -> Check | None:
    """Returns a check that does not hold. One that was left out because of another comes last."""
    checks = (_check(made, name) for name in names)
    open_ = [
        check
        for check in checks
        if check.state == "not_checked" or (check.state == "found" and check.name != "reproduction")
    ]
    return min(open_, key=lambda check: check.cause == NOT_MADE, default=None)


def _inconclusive(obstacle: Check, pull_request: PullRequest) -> Ruling:
    return Ruling("inconclusive", pull_request, _rule(obstacle), obstacle.detail)


def _rule(check: Check) -> str:
    return f"{check.name}_{check.state}" if check.cause in (None, NOT_MADE) else str(check.cause)
