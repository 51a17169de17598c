"""The first question: does the test run out of memory here, and whose fault is that?"""

from oomedic.diagnosis.evidence import Evidence
from oomedic.diagnosis.lab import Lab, Thresholds, ran_out, tell
from oomedic.diagnosis.leak import check_leak
from oomedic.diagnosis.residue import MOST_REPLAYED, check_earlier_tests, check_others
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckState
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

PASSES_ALONE = 3


class Reproduction:
    def __init__(
        self, lab: Lab, job: Job, base: Remedy, thresholds: Thresholds, evidence: Evidence
    ) -> None:
        self._lab = lab
        self._job = job
        self._base = base
        self._noise_floor = thresholds.noise_floor
        self._evidence = evidence

    def run(self) -> Trial | None:
        """Returns the job's commit's own trial if there is an OOM to explain, else None."""
        passes: list[Trial] = []
        while len(passes) < PASSES_ALONE:
            trial = self._lab.run("reproduce", self._base)
            if trial.outcome != "passed":
                return self._failed_alone(trial, passes)
            passes.append(trial)
            if len(passes) == 1:
                if self._fails_after_earlier_tests(trial):
                    return None
                if self._fails_at_failing_commit(trial):
                    return trial
        least = min(trial.memory.headroom_bytes if trial.memory else 0 for trial in passes)
        detail = (
            f"The test passed {len(passes)} times alone at its own settings, with at least "
            f"{format_size(least)} of headroom."
        )
        self._reproduction("excluded", detail, *passes)
        self._evidence.benign = "not_reproduced", detail
        leak, _ = check_leak(passes[0], self._noise_floor)
        if leak.state == "found":
            self._evidence.notes.append(f"It fits here, but it seems to leak: {leak.detail}")
        else:
            self._evidence.add(leak)
        return None

    def _failed_alone(self, trial: Trial, passes: list[Trial]) -> Trial | None:
        evidence = self._evidence
        if not ran_out(trial):
            evidence.doubts.append(f"Alone and at its own settings, the test {tell(trial)}.")
            self._reproduction("not_checked", evidence.doubts[-1], trial)
            return None
        evidence.failing = trial
        detail = f"Alone and at its own settings, the test {tell(trial)}"
        if trial.finding and trial.finding.requested_bytes and trial.outcome == "oom":
            detail += f" asking for {format_size(trial.finding.requested_bytes)}"
        if passes:
            detail += f", in 1 of {len(passes) + 1} runs"
        self._reproduction("found", f"{detail}.", *passes, trial)
        check, evidence.culprit = check_others(trial, self._noise_floor)
        evidence.add(check)
        on_gpu = trial.memory is not None and trial.memory.meter == "gpu"
        if on_gpu and trial.finding and trial.finding.kind == "host":
            evidence.doubts.append(
                "The host's memory ran out, which the GPU meter does not see; "
                "run it with --memory-limit."
            )
            return None
        return None if check.state == "found" else trial

    def _earlier(self, commit: str | None) -> list[str]:
        others = [test for test in dict.fromkeys(self._job.after) if test != self._job.test]
        return [test for test in others[-MOST_REPLAYED:] if self._lab.has_test(test, commit)]

    def _fails_after_earlier_tests(self, alone: Trial) -> bool:
        evidence = self._evidence
        earlier = self._earlier(None)
        if len(earlier) < len(set(self._job.after) - {self._job.test}):
            evidence.notes.append(
                f"Of {len(self._job.after)} earlier tests, {len(earlier)} were replayed: those of "
                f"the latest {MOST_REPLAYED} that this commit has."
            )
        if not earlier:
            detail = "No earlier tests of the failed job are known, so none was replayed."
            evidence.add(Check(name="residue", state="not_checked", detail=detail))
            return False
        check, evidence.culprit = check_earlier_tests(
            self._lab, self._base, self._job.test, earlier
        )
        evidence.add(check)
        if check.state == "not_checked":
            evidence.doubts.append(check.detail)
        if check.state == "found":
            evidence.failing = self._lab.trials[check.trials[0] - 1]
            self._reproduction("excluded", "Alone, the test passes at its own settings.", alone)
        return check.state == "found"

    def _fails_at_failing_commit(self, tip: Trial) -> bool:
        failed, test = self._job.failed, self._job.test
        if failed is None or failed == self._job.commit or not self._lab.has_test(test, failed):
            return False
        where = f"At the failing commit, {failed[:10]}, the test"
        try:
            trial = self._lab.run("failing_commit", self._base, commit=failed)
            if trial.outcome == "passed" and (earlier := self._earlier(failed)):
                tests = [*earlier, test]
                trial = self._lab.run("failing_commit", self._base, commit=failed, tests=tests)
        except InputError as error:
            self._evidence.notes.append(f"{where} could not be run: {error}.")
            return False
        if not ran_out(trial) or check_others(trial, self._noise_floor)[0].state == "found":
            self._evidence.notes.append(f"{where} {tell(trial)} (trial {trial.number}).")
            return False
        self._evidence.failing = trial
        self._reproduction("found", f"{where} {tell(trial)}; at the tip it passes.", trial, tip)
        return True

    def _reproduction(self, state: CheckState, detail: str, *trials: Trial) -> None:
        numbers = tuple(trial.number for trial in trials)
        self._evidence.add(Check(name="reproduction", state=state, detail=detail, trials=numbers))
