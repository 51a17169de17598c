"""Repeats a trial of the job's commit at an earlier commit: the same tests, the same settings."""

from dataclasses import dataclass

from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.outcomes import foreign_code
from oomedic.errors import InputError
from oomedic.knobs.knob import Knobs
from oomedic.records.remedy import Remedy
from oomedic.records.trial import Purpose, Trial


@dataclass(frozen=True)
class Past:
    inquiry: Inquiry
    trial: Trial
    # False: at the settings that the test had then.
    same_settings: bool = True

    def run(self, purpose: Purpose, commit: str, *, again: bool = False) -> Trial:
        """Returns a trial that was already made, if one answers. Raises InputError if none can."""
        job, lab, history = self.inquiry.job, self.inquiry.lab, self.inquiry.history
        if history.same_code(commit, job.commit):
            return self.trial
        *earlier, last = (history.test_at(commit, test) for test in self.trial.tests)
        subject = history.test_at(commit, job.test)
        if subject is None or last is None:
            raise InputError("the test is not there")
        tests = (*filter(None, earlier), last)
        remedy = self.trial.remedy or self.inquiry.unwaive
        same = [] if again else [t for t in lab.trials if (t.commit, t.tests) == (commit, tests)]
        try:
            if self.same_settings:
                remedy = with_values(remedy, lab.knobs(remedy), self.own_knobs(commit))
            trial = next((each for each in same if remedy.changes_like(each.remedy)), None)
            trial = trial or lab.run(purpose, remedy, commit=commit, tests=tests, subject=subject)
        except InputError:
            # The error may quote git or the set-up command, and sentences are published.
            raise InputError("it cannot be checked out, built or given these settings") from None
        if foreign_code(trial):
            raise InputError(f"trial {trial.number} ran another copy of the code")
        return trial

    def own_knobs(self, commit: str) -> Knobs:
        subject = self.inquiry.history.test_at(commit, self.inquiry.job.test)
        return self.inquiry.lab.knobs(self.inquiry.unwaive, commit, subject)


def with_values(remedy: Remedy, wanted: Knobs, there: Knobs) -> Remedy:
    """Returns the remedy that gives a test whose knobs are `there` the values of `wanted`."""
    own = {knob.name: knob.value for knob in there.knobs}
    settings = {
        knob.name: knob.value
        for knob in wanted.knobs
        if knob.value is not None
        and knob.value != own.get(knob.name)
        and (knob.name in own or knob.name in remedy.settings)
    }
    return remedy.model_copy(update={"settings": settings})
