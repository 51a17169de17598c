"""The check for growth: a leak, unless the baseline has it too and it is not what ran out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from oomedic.diagnosis.baseline import Pair, run_baseline, run_older_baseline
from oomedic.diagnosis.bisection import Worsening
from oomedic.diagnosis.comparison import suspect_files
from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.leak import Leak, find_leak
from oomedic.diagnosis.need import Projection, callers, lacked_bytes
from oomedic.diagnosis.outcomes import make_check, ran_out
from oomedic.records.result import Check
from oomedic.records.trial import Trial


@dataclass(frozen=True)
class Growth:
    check: Check
    pair: Pair | None = None
    # What to bisect, if the baseline does not leak.
    worsening: Worsening | None = None


def as_measured(leak: Leak) -> Growth:
    """Returns the check as the job's own commit shows it, before any baseline has run."""
    cause = {"found": "growing", "not_checked": "growth_unknown"}.get(leak.state)
    trials = () if leak.trial is None else (leak.trial,)
    check = Check(name="leak", state=leak.state, detail=leak.detail, trials=trials, cause=cause)
    return Growth(check)


def against_baseline(
    inquiry: Inquiry, leak: Leak, failures: Sequence[Trial], projection: Projection | None
) -> Growth:
    """Judges growth that was found. `projection` is of the trial that shows it, if that passed."""
    trial = next(trial for trial in inquiry.lab.trials if trial.number == leak.trial)
    pair, measured = run_baseline(inquiry, trial), as_measured(leak)
    if isinstance(pair, str):
        return measured
    noise_floor = inquiry.thresholds.noise_floor
    is_worse = partial(_grows_more, noise_floor, leak.grown_bytes)
    worse = pair.before != trial and is_worse(pair.before, trial)
    if worse is None:
        return measured
    same = f"{leak.detail} It grows as much at {pair.where}"
    if not worse and _runs_out_without(leak, failures, projection):
        detail = f"{same}, and the test would run out of memory without it too."
        check = make_check("leak", "excluded", detail, trial, pair.before, cause="small_and_old")
        return Growth(check, pair)
    # A leak can be older than the baseline, and only have come to matter since.
    if find_leak([pair.before], noise_floor).state == "found":
        older = run_older_baseline(inquiry, pair)
        if older and find_leak([older.before], noise_floor).state == "excluded":
            pair, worse = older, True
            is_worse = partial(_grows_more, noise_floor, 0)
    if not worse:
        detail = f"{same}, so it may be by design."
        check = make_check("leak", "found", detail, trial, pair.before, cause="same_at_baseline")
        return Growth(check, pair)
    suspects = suspect_files(leak.shifts, trial)
    worsening = Worsening(pair.baseline.commit, pair.before, trial, is_worse, suspects)
    return Growth(measured.check, pair, worsening)


def _runs_out_without(leak: Leak, failures: Sequence[Trial], projection: Projection | None) -> bool:
    if projection and projection.shortfall(without=leak.grown_bytes) > 0:
        return True
    lacked = min(map(lacked_bytes, failures))
    return lacked > leak.grown_bytes * (projection.cut if projection else 1)


def _grows_more(noise_floor: int, at_tip: int, before: Trial, after: Trial) -> bool | None:
    if any(trial.outcome != "passed" and not ran_out(trial) for trial in (before, after)):
        return None
    old, new = (find_leak([trial], noise_floor) for trial in (before, after))
    if old.state == "not_checked":
        return None
    if new.state == "not_checked":
        return True if ran_out(after) and before.outcome == "passed" else None
    # Where one leak fills the device in both, its size only says how much room it had.
    was, now = ([callers(shift.stack) for shift in leak.shifts[:1]] for leak in (old, new))
    if ran_out(before) and was and was == now:
        return False
    # Two runs of the same code differ a little, the more so the more they grow.
    return new.grown_bytes - old.grown_bytes > max(noise_floor / 2, at_tip / 10)
