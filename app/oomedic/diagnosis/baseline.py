"""Finds a baseline at which a trial can be repeated."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from oomedic.diagnosis.lab import Baseline, Inquiry
from oomedic.diagnosis.outcomes import describe_outcome, ran_out
from oomedic.diagnosis.past import Past
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.trial import Trial

_ORIGINS = {
    "green": "the last green commit",
    "last_change": "the commit that last changed the test",
    "earlier_change": "an earlier commit that changed the test",
    "before_waiver": "a commit from before the failure",
}


@dataclass(frozen=True)
class Pair:
    """One trial of the job's commit, and the same at a baseline.

    They are one trial where the two commits have the same code.
    """

    baseline: Baseline
    before: Trial
    after: Trial

    @property
    def where(self) -> str:
        return describe_baseline(self.baseline)


def describe_baseline(baseline: Baseline) -> str:
    return f"{_ORIGINS[baseline.origin]} ({short_sha(baseline.commit)})"


def run_baseline(inquiry: Inquiry, trial: Trial) -> Pair | str:
    """Returns the pair, or the sentences that say why there is none."""
    try:
        return _run_first(inquiry, trial, inquiry.history.baselines())
    except InputError as error:
        return f"No baseline was found: {error}."


def run_older_baseline(inquiry: Inquiry, pair: Pair) -> Pair | None:
    with suppress(InputError):
        older = inquiry.history.older_baseline(pair.baseline)
        if older and isinstance(found := _run_first(inquiry, pair.after, [older]), Pair):
            return found
    return None


def _run_first(inquiry: Inquiry, trial: Trial, baselines: Sequence[Baseline]) -> Pair | str:
    faults = []
    for baseline in baselines:
        where = describe_baseline(baseline)
        try:
            same = inquiry.history.same_code(baseline.commit, inquiry.job.commit)
            if not (baseline.may_run or same):
                raise InputError("only the approved commit of a fork may run")
            before = Past(inquiry, trial).run("last_green", baseline.commit)
        except InputError as error:
            faults.append(f"Nothing can be compared at {where}: {error}.")
            continue
        if before.outcome == "passed" or ran_out(before):
            return Pair(baseline, before, trial)
        faults.append(f"At {where}, the test {describe_outcome(before)}.")
    return " ".join(faults)
