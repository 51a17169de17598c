"""The course of a repair: reproduce, find a patch that passes, then look for what it would hide.

It only decides which check is worth its runs next. `verdicts.judge` draws the conclusion.
"""

from dataclasses import dataclass, field
from typing import get_args

from oomedic.diagnosis.baseline import Pair, run_baseline
from oomedic.diagnosis.bisection import Guilt, Worsening
from oomedic.diagnosis.breakage import check_breakage, reached_tests
from oomedic.diagnosis.fit import Fit, find_fit, own_trials, try_floor
from oomedic.diagnosis.flakiness import check_explained, check_steady
from oomedic.diagnosis.growth import against_baseline, as_measured
from oomedic.diagnosis.holders import holder_of
from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.diagnosis.leak import find_leak
from oomedic.diagnosis.need import Projection, project, workload_cut
from oomedic.diagnosis.outcomes import outcomes_of, ran_out
from oomedic.diagnosis.regression import check_regression
from oomedic.diagnosis.reproduction import reproduce
from oomedic.diagnosis.residue import MOST_REPLAYED, earlier_tests
from oomedic.diagnosis.verdicts import NOT_MADE, Ruling, judge
from oomedic.errors import InputError
from oomedic.fixes.course import find_guilt, try_own_fixes
from oomedic.fixes.defect import Defect
from oomedic.fixes.proof import Prover
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckName, Culprit, Shift
from oomedic.records.trial import Trial


@dataclass
class Diagnosis:
    """What the checks of one repair returned."""

    checks: dict[CheckName, Check] = field(default_factory=dict)
    remedy: Remedy | None = None
    culprit: Culprit | None = None
    shifts: tuple[Shift, ...] = ()
    notes: list[str] = field(default_factory=list)
    failing: Trial | None = None
    patched: Trial | None = None
    pair: Pair | None = None
    worsening: Worsening | None = None
    defect: Defect | None = None
    # It holds the fixes that were tried, and the one that was proved.
    prover: Prover | None = None

    def add(self, *checks: Check) -> None:
        self.checks |= {check.name: check for check in checks}

    def are(self, state: str, *names: CheckName) -> bool:
        return all(name in self.checks and self.checks[name].state == state for name in names)


def diagnose(inquiry: Inquiry) -> tuple[Diagnosis, Ruling]:
    diagnosis = Diagnosis()
    detail, cause = "The investigation ended before this check.", NOT_MADE
    try:
        _investigate(inquiry, diagnosis)
    except BudgetSpent as spent:
        detail, cause = f"The investigation stopped early: {spent}.", "budget_spent"
    diagnosis.checks = {
        name: diagnosis.checks.get(name)
        or Check(name=name, state="not_checked", detail=detail, cause=cause)
        for name in get_args(CheckName)
    }
    ruling = judge(list(diagnosis.checks.values()), inquiry.lab.trials, diagnosis.remedy)
    if diagnosis.remedy:
        diagnosis.remedy = (
            with_held_skips(inquiry, diagnosis.remedy) if ruling.pull_request else None
        )
    if cause != NOT_MADE and ruling.reason != detail:
        diagnosis.notes.append(detail)
    return diagnosis, ruling


def _investigate(inquiry: Inquiry, diagnosis: Diagnosis) -> None:
    seen = reproduce(inquiry)
    diagnosis.add(*seen.checks)
    diagnosis.failing, diagnosis.notes = seen.failing, list(seen.notes)
    earlier = earlier_tests(inquiry)
    if len(earlier) < (named := len(set(inquiry.job.after) - {inquiry.job.test})):
        diagnosis.notes.append(
            f"Of {named} earlier tests, {len(earlier)} can be replayed: those of the latest "
            f"{MOST_REPLAYED} that this commit has."
        )
    if seen.residue:
        diagnosis.add(seen.residue.check)
        diagnosis.culprit = seen.residue.culprit
    if seen.own:
        _repair(inquiry, diagnosis, seen.own, earlier)
    elif seen.residue and seen.residue.failing:
        guilty = diagnosis.culprit.test if diagnosis.culprit else None
        failing = seen.residue.failing
        diagnosis.defect = Defect("residue", failing, (), seen.residue.holder, guilty)
        _trace_residue(inquiry, diagnosis, failing)
    elif diagnosis.are("excluded", "reproduction", "residue"):
        leak = find_leak(own_trials(inquiry), inquiry.thresholds.noise_floor)
        if leak.state == "found":
            diagnosis.notes.append(f"It fits here, but it seems to leak: {leak.detail}")
        else:
            diagnosis.add(as_measured(leak).check)
    # Of a fork only the head was approved, and its pull request is not ours to mend.
    if diagnosis.defect and inquiry.config.search.fixes and inquiry.job.bisect:
        diagnosis.prover = Prover(inquiry, diagnosis.defect, diagnosis.worsening)
    try:
        _name_and_mend(inquiry, diagnosis)
    except InputError as error:
        diagnosis.notes.append(f"The search for the commit and its fix ended early: {error}.")


def _repair(inquiry: Inquiry, diagnosis: Diagnosis, own: Trial, earlier: list[str]) -> None:
    # The session with the earlier tests is one of the passes that the patch must have.
    more_passes = max(inquiry.thresholds.passes - 1 - bool(earlier), 0)
    fit = find_fit(inquiry, own, more_passes)
    _accept(diagnosis, fit)
    if diagnosis.are("found", "flakiness"):
        return
    _check_growth(inquiry, diagnosis, own)
    if fit.patched is not own and diagnosis.worsening is None:
        _check_need(inquiry, diagnosis, own)
    sound = diagnosis.are("excluded", "leak", "regression")
    if diagnosis.are("found", "fit") and sound:
        _accept(diagnosis, try_floor(inquiry, own))
    if not (fit.remedy and fit.patched):
        return
    if sound and fit.remedy.settings and "flakiness" not in diagnosis.checks:
        projection = _projection(inquiry, own, fit.patched)
        diagnosis.add(check_explained(inquiry, own, fit.patched, projection))
    remedy = with_held_skips(inquiry, fit.remedy)
    # A mitigation is not worth a replay of the job, but it must not break other tests unseen.
    if sound or fit.patched is own or reached_tests(inquiry, remedy):
        failing = diagnosis.failing or own
        diagnosis.add(check_breakage(inquiry, remedy, failing, fit.patched, earlier))


def with_held_skips(inquiry: Inquiry, remedy: Remedy) -> Remedy:
    """Adds the conditional skips that would have stopped a trial, and so are to be lifted."""
    trials = (trial for trial in inquiry.lab.trials if trial.commit == inquiry.job.commit)
    held = sorted({key for trial in trials for key in trial.held_skips})
    return remedy.model_copy(update={"held_skips": tuple(held)})


def _accept(diagnosis: Diagnosis, fit: Fit) -> None:
    diagnosis.add(*fit.checks)
    diagnosis.remedy, diagnosis.patched = fit.remedy, fit.patched
    diagnosis.notes += fit.notes


def _check_growth(inquiry: Inquiry, diagnosis: Diagnosis, own: Trial) -> None:
    patched = diagnosis.patched
    trials = [*filter(None, [patched]), *(t for t in own_trials(inquiry) if t != patched)]
    leak = find_leak(trials, inquiry.thresholds.noise_floor)
    # It is recorded at once, so that it stands even if no budget is left for the baseline.
    diagnosis.add(as_measured(leak).check)
    if leak.state != "found":
        return
    diagnosis.shifts, stacks = leak.shifts, tuple(shift.stack for shift in leak.shifts)
    _blame(diagnosis, Defect("leak", own, stacks, holder_of(stacks, trials)))
    shown_by = next(trial for trial in trials if trial.number == leak.trial)
    projection = _projection(inquiry, own, shown_by)
    # Where nothing fits, growth is harmless only if no setting would have fitted without it.
    failures = [diagnosis.failing or own] if patched else trials
    growth = against_baseline(inquiry, leak, failures, projection)
    diagnosis.add(growth.check)
    diagnosis.pair, diagnosis.worsening = growth.pair, growth.worsening
    if growth.check.state == "excluded":
        diagnosis.culprit, diagnosis.defect, diagnosis.shifts = None, None, ()
        diagnosis.notes.append(growth.check.detail)


def _blame(diagnosis: Diagnosis, defect: Defect) -> None:
    stack = tuple(map(str, next(iter(defect.stacks), ())))
    diagnosis.culprit = Culprit(stack=stack, held_by=defect.holder.path if defect.holder else ())
    diagnosis.defect = defect


def _check_need(inquiry: Inquiry, diagnosis: Diagnosis, own: Trial) -> None:
    trials = own_trials(inquiry)
    # Where nothing is safe, the trial that came nearest is the one that a baseline may pass.
    knobs = inquiry.lab.knobs(inquiry.unwaive)
    nearest = max(
        (trial for trial in trials if trial.outcome == "passed" or ran_out(trial)),
        key=lambda t: (
            not ran_out(t),
            workload_cut(knobs, t.settings),
            t.outcome == "oom",
            t.number,
        ),
        default=own,
    )
    comparison = check_regression(inquiry, diagnosis.patched or nearest, own)
    if comparison.rests_on_one_request and (diagnosis.patched or len(trials) == 1):
        diagnosis.add(check_steady(inquiry))
        if not diagnosis.are("excluded", "flakiness"):
            return
    diagnosis.add(comparison.check)
    diagnosis.pair = comparison.pair
    if comparison.worsening and diagnosis.checks["leak"].cause != "growing":
        diagnosis.worsening, diagnosis.shifts = comparison.worsening, comparison.shifts
        stacks = tuple(shift.stack for shift in comparison.shifts) or (comparison.stack,)
        _blame(diagnosis, Defect("regression", own, stacks, holder_of(stacks, trials)))


def _trace_residue(inquiry: Inquiry, diagnosis: Diagnosis, failing: Trial) -> None:
    pair = run_baseline(inquiry, failing)
    if isinstance(pair, str):
        diagnosis.notes.append(pair)
    elif _all_passed(pair.before):
        diagnosis.pair = pair
        diagnosis.worsening = Worsening(pair.baseline.commit, pair.before, failing, _runs_out)
    elif pair.before != failing and ran_out(pair.before):
        diagnosis.notes.append(f"These tests run out of memory at {pair.where} too.")


def _runs_out(before: Trial, after: Trial) -> bool | None:
    comparable = _all_passed(before) and (_all_passed(after) or ran_out(after))
    return ran_out(after) if comparable else None


def _all_passed(trial: Trial) -> bool:
    """An earlier test that was skipped or failed had no chance to leave anything behind."""
    *earlier, _ = trial.tests
    return trial.outcome == "passed" and all("passed" in outcomes_of(trial, t) for t in earlier)


def _name_and_mend(inquiry: Inquiry, diagnosis: Diagnosis) -> None:
    worsening, prover = diagnosis.worsening, diagnosis.prover
    guilt = find_guilt(inquiry, worsening, prover) if worsening else Guilt()
    diagnosis.notes += filter(None, [guilt.note])
    if guilt.commit:
        named = {"commit": guilt.commit.sha, "commit_subject": guilt.commit.subject}
        diagnosis.culprit = (diagnosis.culprit or Culprit()).model_copy(update=named)
    if prover:
        try_own_fixes(prover, guilt)


def _projection(inquiry: Inquiry, own: Trial, passing: Trial) -> Projection | None:
    if own.memory is None or passing.memory is None or passing.outcome != "passed":
        return None
    knobs = inquiry.lab.knobs(inquiry.unwaive)
    cut = workload_cut(knobs, passing.settings)
    return project(own.memory, passing.memory, cut, knobs.has_pool)
