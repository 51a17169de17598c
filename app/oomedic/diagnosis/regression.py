"""The regression check: the last green commit at the same settings, then bisection."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from oomedic.diagnosis.comparison import (
    demand,
    excess,
    foreign_code,
    grown,
    parameter_to_compare,
    place,
)
from oomedic.diagnosis.lab import BudgetSpent, Commit, Lab, at_same_settings, ran_out, tell
from oomedic.errors import InputError
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckState, Shift
from oomedic.records.trial import Purpose, Trial
from oomedic.sizes import format_size

# How much likelier a commit is to be the culprit if it touches the file that grew, and how much
# less likely if it touches only prose and lists. Weights only order the trials.
_SUSPECT, _UNLIKELY = 20.0, 0.05
_PROSE = (".md", ".rst", "waives.txt")


class Regression:
    """Compares `subject`, a trial of the job's commit with `remedy`, with earlier commits."""

    def __init__(self, lab: Lab, subject: Trial, remedy: Remedy, noise_floor: int) -> None:
        self._lab = lab
        self._subject = subject
        self._remedy = remedy
        self._noise_floor = noise_floor
        self._knobs = lab.knobs(remedy)
        # One parameter, once the comparison has been narrowed to it.
        self._tests: list[str] | None = None
        self.green: Trial | None = None
        self.shifts: tuple[Shift, ...] = ()

    def check(self, good: str) -> Check:
        where = f"the last green commit ({good[:10]})"
        if doubt := foreign_code(self._subject):
            return self._check("not_checked", doubt)
        try:
            green = self.green = self._run("last_green", good)
        except InputError as error:
            return self._check("not_checked", f"No comparable trial can run at {where}: {error}.")
        if doubt := foreign_code(green):
            return self._check("not_checked", doubt)
        if ran_out(green):
            # It needed more then than a passing subject does now, or never fitted this device.
            return self._check(
                "excluded", f"At the same settings, the test {tell(green)} at {where}."
            )
        if green.outcome != "passed":
            return self._check("not_checked", f"At {where}, the test {tell(green)}.")
        test = parameter_to_compare(green, self._subject, self._noise_floor)
        if test is None or self._subject.outcome != "passed":
            return self._compare(green, where)
        self._tests = [test]
        self._subject = self._lab.run("bisect", self._remedy, tests=self._tests)
        return self.check(good)

    def _compare(self, green: Trial, where: str) -> Check:
        more = self._excess(green, self._subject)
        if more is None:
            detail = "The KV pool's size is unknown, and a pool that gives way hides a regression."
            return self._check("not_checked", detail)
        cut_short = self._subject.outcome != "passed"
        figures = (
            f"At the same settings the test needs {'at least ' if cut_short else ''}"
            f"{format_size(demand(self._subject) or 0)} beside the KV pool, against "
            f"{format_size(demand(green) or 0)} at {where}: {format_size(more, signed=True)} "
            f"(noise floor {format_size(self._noise_floor)})"
        )
        if more <= self._noise_floor:
            if (higher := self._higher_peak(green)) > self._noise_floor:
                return self._check(
                    "not_checked",
                    f"{figures}. But the same settings now give a larger pool, and a peak that is "
                    f"{format_size(higher)} higher: the way the pool is sized has changed.",
                )
            return self._check("not_checked" if cut_short else "excluded", f"{figures}.")
        self.shifts = grown(green, self._subject, self._noise_floor)
        if self.shifts:
            figures += f", most of all at {place(self.shifts[0].stack, self._subject.memory)}"
        return self._check("found", f"{figures}.")

    def _higher_peak(self, green: Trial) -> int:
        old, new = green.memory, self._subject.memory
        if old is None or new is None:
            return 0
        return (new.peak_bytes - new.others_bytes) - (old.peak_bytes - old.others_bytes)

    def bisect(self, good: str, *, may_run: bool) -> tuple[Sequence[Commit], str | None]:
        """The commits that may be the first to need more, and why it stopped short of one."""
        commits, stopped = self._narrow(list(self._lab.history(good)), may_run=may_run)
        while len(commits) == 1 and len((merge := commits[0]).parents) == 2:
            # The merge stays the culprit if its branch is fine alone, or cannot be tested.
            branch = [*self._lab.history(*merge.parents), replace(merge, paths=())]
            within, _ = self._narrow(branch, may_run=may_run)
            if len(within) > 1 or within[0].sha == merge.sha:
                break
            commits = within
        return commits, stopped

    def _narrow(self, commits: list[Commit], *, may_run: bool) -> tuple[list[Commit], str | None]:
        untestable: set[str] = set()
        while len(commits) > 1:
            if not may_run:
                return commits, "only the approved commit of a fork may run"
            index = self._split(commits, untestable)
            if index is None:
                return commits, "the test cannot be compared at the commits between"
            try:
                is_bad = self._is_bad(commits[index].sha)
            except BudgetSpent as spent:
                return commits, str(spent)
            if is_bad is None:
                untestable.add(commits[index].sha)
            else:
                commits = commits[: index + 1] if is_bad else commits[index + 1 :]
        return commits, None

    def _split(self, commits: Sequence[Commit], untestable: set[str]) -> int | None:
        files = {
            place(shift.stack, self._subject.memory).rpartition(":")[0] for shift in self.shifts
        }

        def weight(commit: Commit) -> float:
            if files.intersection(commit.paths):
                return _SUSPECT
            return _UNLIKELY if all(path.endswith(_PROSE) for path in commit.paths) else 1.0

        sums = list(accumulate(map(weight, commits)))
        # The last is known to be bad.
        open_ = [i for i, commit in enumerate(commits[:-1]) if commit.sha not in untestable]
        return min(open_, key=lambda i: abs(sums[i] - sums[-1] / 2), default=None)

    def _is_bad(self, commit: str) -> bool | None:
        try:
            trial = self._run("bisect", commit)
        except InputError:
            return None
        if ran_out(trial):
            return True
        more = self._excess(self.green, trial) if self.green and trial.outcome == "passed" else None
        return None if more is None else more > self._noise_floor

    def _run(self, purpose: Purpose, commit: str) -> Trial:
        remedy = at_same_settings(self._lab, self._remedy, self._knobs, commit)
        return self._lab.run(purpose, remedy, commit=commit, tests=self._tests)

    def _excess(self, before: Trial, after: Trial) -> int | None:
        return excess(before, after, has_pool=self._knobs.has_pool)

    def _check(self, state: CheckState, detail: str) -> Check:
        trials = tuple(trial.number for trial in (self._subject, self.green) if trial)
        return Check(name="regression", state=state, detail=detail, trials=trials)
