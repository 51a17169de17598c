"""Tells in a few runs which other tests have a cause that is already known."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Literal

from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.diagnosis.leak import find_leak
from oomedic.diagnosis.outcomes import outcomes_of
from oomedic.errors import InputError
from oomedic.records.job import Shared
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import CURES
from oomedic.records.trial import Trial

# patch: it passes with the patch. commit: it runs out at the guilty commit, and not before it.
Sharing = Literal["patch", "commit"]


def is_among(test: str, selections: Iterable[str]) -> bool:
    """Whether one of these ids, classes or files selects the test."""
    return any(test == each or test.startswith((f"{each}[", f"{each}::")) for each in selections)


def try_shared(inquiry: Inquiry, shared: Shared) -> str:
    """Runs the trials that `sharing` reads. Returns a sentence that sums them up."""
    lab, floor = inquiry.lab, inquiry.thresholds.noise_floor
    with suppress(BudgetSpent):
        if shared.remedy:
            # A patch that no longer fits the branch is shown to help no test.
            with suppress(InputError):
                _try_patch(inquiry, shared, shared.remedy)
        known = sharing(lab.trials, floor)
        suspects = [test for test in shared.suspects if test not in known]
        if shared.remedy and shared.remedy.diff and shared.remedy.diff.origin == "revert":
            # A test that runs out with the commit undone has a cause of its own.
            suspects = [t for t in suspects if not any(_ran_out(trial, t) for trial in lab.trials)]
        if shared.commit and suspects:
            with suppress(InputError):
                _try_commit(inquiry, shared.commit, suspects)
    found = sharing(lab.trials, floor)
    tried = {*shared.reached, *shared.suspects}
    return f"{len(found)} of {len(tried)} other tests pass with the patch or began with the commit."


def _try_patch(inquiry: Inquiry, shared: Shared, remedy: Remedy) -> None:
    sessions: dict[str, list[str]] = {}
    for test in filter(inquiry.lab.has_test, shared.reached):
        # A session measures only its last test, and a ready patch must hide no function's leak.
        apart = NodeId.parse(test).base if shared.verdict in CURES else ""
        sessions.setdefault(apart, []).append(test)
    for tests in sessions.values():
        inquiry.lab.run("other_tests", remedy.model_copy(update={"also": (*tests,)}), tests=tests)


def _try_commit(inquiry: Inquiry, guilty: str, suspects: Sequence[str]) -> None:
    lab = inquiry.lab
    commits = inquiry.history.commits_between(f"{guilty}^", guilty)
    if not commits:
        return
    parent = commits[-1].parents[0]
    tests = [test for test in suspects if lab.has_test(test, parent) and lab.has_test(test, guilty)]
    for commit in (parent, guilty) if tests else ():
        lab.run("bisect", inquiry.remedy(also=(*tests,)), commit=commit, tests=tests)


def sharing(
    trials: Sequence[Trial], noise_floor: int, ready_need: int | None = None
) -> dict[str, Sharing]:
    """Returns the tests that these trials show to have the cause.

    For a patch that is ready, `ready_need` is its own test's need, which its checks have explained.
    """
    found: dict[str, Sharing] = {}
    for before, after in pairwise(trial for trial in trials if trial.purpose == "bisect"):
        for test in before.tests:
            if _passed(before, test) and _ran_out(after, test):
                found[test] = "commit"
    for trial in (trial for trial in trials if trial.purpose == "other_tests"):
        if ready_need is None or _hides_nothing(trial, noise_floor, ready_need):
            found |= {test: "patch" for test in trial.tests if _passed(trial, test)}
    return found


def _hides_nothing(trial: Trial, noise_floor: int, ready_need: int) -> bool:
    """The session's last test is its hungriest, and the only one that was measured."""
    within = trial.memory is not None and trial.memory.need_bytes <= ready_need + noise_floor
    return trial.safe and within and find_leak([trial], noise_floor).state == "excluded"


def _passed(trial: Trial, test: str) -> bool:
    return set(outcomes_of(trial, test)) == {"passed"}


def _ran_out(trial: Trial, test: str) -> bool:
    return bool({"oom", "starved"} & set(outcomes_of(trial, test)))
