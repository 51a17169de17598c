"""Finds a baseline at which a trial can be repeated."""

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
    faults = []
    try:
        baselines = inquiry.history.baselines()
    except InputError as error:
        return f"No baseline was found: {error}."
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
