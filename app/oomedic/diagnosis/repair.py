"""The course of a repair: reproduce, find a patch that passes, then look for what it would hide."""

from oomedic.diagnosis.comparison import place
from oomedic.diagnosis.evidence import Evidence
from oomedic.diagnosis.fragmentation import check_fragmentation
from oomedic.diagnosis.lab import BudgetSpent, Lab, Thresholds, tell
from oomedic.diagnosis.leak import check_leak, check_leak_without_pass, check_shrunken_leak
from oomedic.diagnosis.regression import Regression
from oomedic.diagnosis.reproduction import Reproduction
from oomedic.diagnosis.tuning import OWN_PURPOSES, Tuning, check_readers, confirm
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckState, Culprit
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_MOST_SUSPECTS = 5


def diagnose(lab: Lab, job: Job, base: Remedy, thresholds: Thresholds) -> Evidence:
    """`base` is the remedy that only lifts the waivers. The job's commits are full SHAs."""
    return _Repair(lab, job, base, thresholds).run()


class _Repair:
    def __init__(self, lab: Lab, job: Job, base: Remedy, thresholds: Thresholds) -> None:
        self._lab = lab
        self._job = job
        self._base = base
        self._thresholds = thresholds
        self._evidence = Evidence()
        self._nothing_fits = False

    def run(self) -> Evidence:
        evidence = self._evidence
        try:
            own = Reproduction(self._lab, self._job, self._base, self._thresholds, evidence).run()
            if own is None:
                return evidence
            try:
                self._find_patch(own)
            finally:
                # It costs no trial, so it is made even when the budget is gone.
                self._check_leak()
            self._check_regression(own)
            if self._nothing_fits:
                self._raise_floor()
            self._check_readers()
        except BudgetSpent as spent:
            evidence.doubts.append(f"The investigation stopped early: {spent}.")
            if evidence.verdict()[0] != "inconclusive":
                evidence.notes.append(evidence.doubts[-1])
        return evidence

    def _find_patch(self, own: Trial) -> None:
        evidence, more_passes = self._evidence, self._thresholds.passes - 1
        if own.safe:
            unsafe = confirm(self._lab, self._base, more_passes)
            if unsafe is None:
                self._accept(self._base, own)
                reason = f"{evidence.checks['reproduction'].detail} No setting has to change."
                evidence.benign = "already_fixed", reason
                return
            own = unsafe
        check, fixed = check_fragmentation(self._lab, self._base, own, more_passes)
        evidence.add(check)
        if fixed:
            self._accept(*fixed)
            evidence.benign = "fragmentation", check.detail
        else:
            self._tune(own)

    def _tune(self, own: Trial) -> None:
        evidence, start = self._evidence, self._job.start
        base = self._base.model_copy(update={"settings": start.settings}) if start else self._base
        tuning = Tuning(self._lab, base, own, self._thresholds)
        try:
            answer, trial = tuning.run()
        except BudgetSpent:
            if tuning.safe:
                self._accept(*tuning.safe)
                evidence.notes.append(
                    "The patch is safe, but may be neither minimal nor confirmed."
                )
            raise
        finally:
            evidence.notes += [
                f"{name} was left out: {why}." for name, why in tuning.dropped.items()
            ]
        if answer.status == "safe" and trial:
            self._accept(tuning.remedy(answer.settings), trial)
            evidence.benign = "tuning", self._tuning_reason(own, trial)
        elif trial:
            settings = ", ".join(f"{name}={value}" for name, value in trial.settings.items())
            ending = tell(trial)
            if trial.outcome == "passed":
                ending = "passed, but the engine's own figures show that the edit had no effect"
            evidence.doubts.append(
                f"With {settings} memory did not run out, and the test {ending}."
            )
            self._fit("not_checked", evidence.doubts[-1], trial)
        else:
            self._no_fit(tuning)

    def _tuning_reason(self, own: Trial, safe: Trial) -> str:
        fault = (
            "made the KV cache too small" if own.outcome == "starved" else "left too little room"
        )
        headroom = format_size(safe.memory.headroom_bytes if safe.memory else 0)
        return (
            f"The test's own settings {fault} on this device. "
            f"With the patch it passes with {headroom} of headroom, and no stack keeps growing."
        )

    def _no_fit(self, tuning: Tuning) -> None:
        own = self._own_trials()
        doubts = self._evidence.doubts
        refused = [f"{r.name} ({r.path}:{r.line})" for r in self._lab.knobs(self._base).refusals]
        if passed := [trial for trial in own if trial.outcome == "passed"]:
            margin = format_size(self._thresholds.headroom)
            doubts.append(f"The test can pass, but no setting leaves the required {margin} free.")
            self._fit("excluded", doubts[-1], *passed)
        elif refused:
            doubts.append(
                f"No setting that was tried fits, but {', '.join(refused)} cannot be edited."
            )
            self._fit("not_checked", doubts[-1], *own)
        elif pool := self._unmoved_pool(tuning, own):
            doubts.append(
                f"No setting that was tried fits, but none of them shrank the engine's KV pool of "
                f"{format_size(pool)}, so the setting that sizes it was not found."
            )
            self._fit("not_checked", doubts[-1], *own)
        else:
            self._nothing_fits = True
            names = ", ".join(knob.name for knob in tuning.knobs if knob.role != "graph_batch")
            device = format_size(self._thresholds.capacity)
            detail = f"No value of {names} fits in {device} with headroom."
            if not names:
                detail = f"The test does not fit in {device}, and no knob of it is known."
            self._fit("found", detail, *own)

    def _unmoved_pool(self, tuning: Tuning, trials: list[Trial]) -> int | None:
        """A device is not too small for a test whose pool could still give way."""
        fractions = {knob.name for knob in tuning.knobs if knob.role == "fraction"}
        # The search tries no fraction where even an empty pool would not be enough.
        hopeless = fractions and not any(fractions & trial.settings.keys() for trial in trials)
        if hopeless or any(trial.outcome == "starved" for trial in trials):
            return None
        pools = [t.memory.engine.pool_bytes for t in trials if t.memory and t.outcome == "oom"]
        held = [pool for pool in pools if pool]
        if held and min(held) > max(0.9 * held[0], self._thresholds.headroom):
            return min(held)
        return None

    def _accept(self, remedy: Remedy, trial: Trial) -> None:
        self._evidence.remedy, self._evidence.patched = remedy, trial
        headroom = format_size(trial.memory.headroom_bytes if trial.memory else 0)
        margin = format_size(self._thresholds.headroom)
        self._fit("excluded", f"The test fits, with {headroom} free ({margin} required).", trial)

    def _check_leak(self) -> None:
        evidence, noise_floor = self._evidence, self._thresholds.noise_floor
        own = self._own_trials()
        passed = [trial for trial in own if trial.outcome == "passed"]
        # A cut workload can shrink a leak below the noise floor, so every whole run counts.
        whole = [evidence.patched, *passed] if evidence.patched else passed
        if whole:
            checks = [check_leak(trial, noise_floor) for trial in whole]
            check, shifts = next((c for c in checks if c[0].state == "found"), checks[0])
            if check.state != "found":
                check, shifts = check_shrunken_leak(whole[0], own, noise_floor) or (check, shifts)
        else:
            check, shifts = check_leak_without_pass(own, noise_floor)
        evidence.add(check)
        if check.state == "found":
            evidence.shifts = shifts
            evidence.culprit = Culprit(stack=tuple(map(str, shifts[0].stack)))
        elif check.state == "not_checked" and evidence.benign and evidence.benign[0] == "tuning":
            evidence.doubts.append(f"A safe setting exists, but it may hide a leak. {check.detail}")

    def _check_regression(self, own: Trial) -> None:
        evidence, good = self._evidence, self._job.good
        fixed = evidence.benign is not None and evidence.benign[0] == "already_fixed"
        if fixed or good is None or not self._lab.has_test(self._job.test, good):
            detail = "The test is newer than the last green commit."
            if fixed or good is None:
                detail = "Nothing is being tuned." if fixed else "No last green commit is known."
            evidence.add(Check(name="regression", state="not_checked", detail=detail))
            return
        subject, remedy = evidence.patched or own, evidence.remedy or self._base
        regression = Regression(self._lab, subject, remedy, self._thresholds.noise_floor)
        check = regression.check(good)
        evidence.add(check)
        evidence.green = regression.green
        if check.state == "not_checked":
            evidence.doubts.append(f"A regression could not be excluded. {check.detail}")
        if check.state != "found":
            return
        if evidence.found("leak"):
            self._name_suspects(good)
            return
        evidence.shifts = regression.shifts
        stack = tuple(map(str, regression.shifts[0].stack)) if regression.shifts else ()
        commits, stopped = regression.bisect(good, may_run=self._job.bisect)
        evidence.culprit = Culprit(stack=stack)
        if len(commits) == 1:
            sha, subject_line = commits[0].sha, commits[0].subject
            evidence.culprit = Culprit(stack=stack, commit=sha, commit_subject=subject_line)
        elif commits:
            evidence.notes.append(
                f"Bisection stopped with {len(commits)} commits left, {commits[0].sha[:10]} to "
                f"{commits[-1].sha[:10]}: {stopped}."
            )

    def _name_suspects(self, good: str) -> None:
        """A leak's line says enough, so no GPU time goes into finding its commit."""
        evidence = self._evidence
        memory = self._lab.trials[evidence.checks["leak"].trials[0] - 1].memory
        file = place(evidence.shifts[0].stack, memory).rpartition(":")[0]
        commits = [commit.sha[:10] for commit in self._lab.history(good) if file in commit.paths]
        if 0 < len(commits) <= _MOST_SUSPECTS:
            evidence.notes.append(
                f"Since the last green commit, {file} was changed by {', '.join(commits)}."
            )

    def _raise_floor(self) -> None:
        evidence = self._evidence
        if evidence.found("leak") or evidence.found("regression") or evidence.doubts:
            evidence.notes.append(
                "No setting fits, so there is no patch, not even as a mitigation."
            )
            return
        reason = evidence.checks["fit"].detail
        remedy = self._base.model_copy(update={"too_small_bytes": self._thresholds.capacity})
        try:
            self._lab.edit(remedy)
        except InputError as error:
            evidence.doubts.append(f"{reason} Its memory marker cannot be raised: {error}.")
            return
        trial = self._lab.run("marker", remedy)
        if trial.outcome != "skipped":
            evidence.doubts.append(
                f"{reason} With its memory marker raised, it still {tell(trial)}."
            )
            return
        evidence.remedy = remedy
        evidence.benign = "hardware_floor", reason

    def _check_readers(self) -> None:
        evidence = self._evidence
        if evidence.remedy is None or evidence.remedy.too_small_bytes is not None:
            return
        applied = self._lab.edit(evidence.remedy)
        readers = [reader for change in applied.changes for reader in change.readers]
        readers = list(dict.fromkeys([*readers, *applied.waivers.also_unwaived]))
        if not readers:
            return
        broken, note = check_readers(self._lab, evidence.remedy, readers)
        evidence.notes.append(note)
        if broken:
            evidence.doubts.append(
                f"The patch breaks {', '.join(broken)}, which reads an edited value."
            )
            evidence.notes.append(evidence.doubts[-1])

    def _own_trials(self) -> list[Trial]:
        return [trial for trial in self._lab.trials if trial.purpose in OWN_PURPOSES]

    def _fit(self, state: CheckState, detail: str, *trials: Trial) -> None:
        numbers = tuple(trial.number for trial in trials)
        self._evidence.add(Check(name="fit", state=state, detail=detail, trials=numbers))
