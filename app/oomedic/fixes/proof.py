"""Tries a proposed fix. Only a trial at the test's own settings proves one."""

from dataclasses import dataclass, field

from oomedic.diagnosis.bisection import Worsening
from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.leak import find_leak
from oomedic.diagnosis.need import least_need, workload_cut
from oomedic.diagnosis.outcomes import describe_outcome, foreign_code, lost_cases, stopped_tests
from oomedic.errors import InputError
from oomedic.fixes.defect import Defect
from oomedic.fixes.rules import why_refused
from oomedic.records.remedy import Diff, FixKind
from oomedic.records.result import Attempt
from oomedic.records.trial import Trial
from oomedic.sizes import format_size


@dataclass
class Prover:
    inquiry: Inquiry
    defect: Defect
    # How the defect differs from its baseline, if it does.
    worsening: Worsening | None = None
    # What was tried and did not hold, and the latest trial of a diff that did.
    attempts: list[Attempt] = field(default_factory=list)
    proved: Trial | None = None
    runs: int = 0
    _answers: dict[str, bool] = field(default_factory=dict)

    def holds(self, diff: Diff) -> bool:
        if diff.patch not in self._answers:
            why, trial = self._try(diff)
            self._answers[diff.patch] = why is None
            if why is None:
                self.proved = trial
            elif diff.origin != "base":
                number = trial.number if trial else None
                attempt = Attempt(kind=diff.origin, summary=diff.summary, why=why, trial=number)
                self.attempts.append(attempt)
        return self._answers[diff.patch]

    def note(self, kind: FixKind, summary: str, why: str) -> None:
        """Records a fix that could not even be proposed."""
        self.attempts.append(Attempt(kind=kind, summary=summary, why=why))

    def _try(self, diff: Diff) -> tuple[str | None, Trial | None]:
        inquiry, tests = self.inquiry, self.defect.failing.tests
        if why := why_refused(diff, inquiry.target(), tests[:-1]):
            return f"refused: {why}", None
        self.runs += 1
        try:
            trial = inquiry.lab.run("fix", inquiry.remedy(diff=diff), tests=tests)
        except InputError:
            return "it does not build", None
        why = why_not_passed(self.defect.failing, trial)
        return why or self._why_growing(trial) or self._why_no_saving(trial), trial

    def _why_no_saving(self, trial: Trial) -> str | None:
        """A test that only just fails is passed by almost any change, which mends no regression."""
        if self.defect.kind != "regression" or self.worsening is None:
            return None
        was = max(least_need(each) or 0 for each in (self.defect.failing, self.worsening.after))
        if was - (least_need(trial) or was) > self.inquiry.thresholds.noise_floor:
            return None
        return "the test passed, but it needs about as much as before"

    def _harmless_growth(self) -> float:
        """Returns what a sound baseline grew by, at the test's own workload."""
        if self.worsening is None:
            return 0
        inquiry, before, after = self.inquiry, self.worsening.before, self.worsening.after
        cut = workload_cut(inquiry.lab.knobs(inquiry.unwaive), after.settings)
        return find_leak([before], inquiry.thresholds.noise_floor).grown_bytes * cut

    def _why_growing(self, trial: Trial) -> str | None:
        noise_floor = self.inquiry.thresholds.noise_floor
        leak = find_leak([trial], noise_floor)
        if leak.state == "found" and leak.grown_bytes > self._harmless_growth() + noise_floor / 2:
            return f"the test passed, but memory still grows, by {format_size(leak.grown_bytes)}"
        if leak.state == "not_checked" and self.defect.kind == "leak":
            return "the test passed, but whether memory still grows could not be seen"
        return None


def why_not_passed(failing: Trial, trial: Trial) -> str | None:
    """Returns None if all that ran in the failing trial passed in this one."""
    if foreign_code(trial):
        return "the test ran another copy of the code"
    if trial.outcome != "passed":
        return f"the test {describe_outcome(trial)}"
    lost = [*lost_cases(trial.tests[-1], failing, trial), *stopped_tests(failing, trial)]
    return f"{lost[0]} no longer passes, or does not run" if lost else None
