"""Reads how a trial ended, and says it in words that hold none of the test's own output."""

import re

from oomedic.memory.blame import Blame
from oomedic.memory.record import Frame
from oomedic.records.nodeid import NodeId
from oomedic.records.result import Check, CheckName, CheckState
from oomedic.records.trial import Outcome, Trial

VERBS: dict[Outcome, str] = {
    "passed": "passed",
    "oom": "ran out of memory",
    "starved": "had too small a KV cache",
    "failed": "failed",
    "skipped": "was skipped",
    "timeout": "ran past its deadline",
    "error": "could not be run",
}


def ran_out(trial: Trial) -> bool:
    return trial.outcome in ("oom", "starved")


def describe_outcome(trial: Trial) -> str:
    """Returns the rest of a sentence that starts with the trial's subject."""
    if trial.outcome == "passed" or ran_out(trial):
        return VERBS[trial.outcome]
    error = f" with {trial.error_type}" if trial.error_type else ""
    return f"{VERBS[trial.outcome]}{error} (trial {trial.number})"


def foreign_code(trial: Trial) -> str | None:
    """Returns why the trial says nothing of its commit, if it ran another copy's code."""
    if trial.memory is None or not trial.memory.foreign_code:
        return None
    return (
        f"Trial {trial.number} imported {', '.join(trial.memory.foreign_code)} from a copy that "
        "was not built from its commit; build each commit with tests.setup."
    )


def refused_frame(trial: Trial) -> Frame | None:
    return Blame([trial.memory]).frame(trial.memory.refused_stack) if trial.memory else None


def outcomes_of(trial: Trial, test: str) -> list[Outcome]:
    """Returns the outcome of each item that an id, or a file's path, selected in the trial."""
    inner = (f"{test}[", f"{test}::", f"{test} ")
    return [c.outcome for c in trial.cases if c.test == test or c.test.startswith(inner)]


def lost_cases(test: str, before: Trial, after: Trial) -> list[str]:
    """Returns the test's cases that ran in `before` and did not pass in `after`."""
    function = NodeId.parse(test).base
    passed = {case.test for case in after.cases if case.outcome == "passed"}
    return [
        # A subtest's label holds values of the test, which are not to be published.
        re.sub(r" \[.*", " (a subtest)", case.test, flags=re.DOTALL)
        for case in before.cases
        if case.test.partition("[")[0].rstrip() == function
        and case.outcome != "skipped"
        and case.test not in passed
    ]


def stopped_tests(before: Trial, after: Trial) -> list[str]:
    """Returns the earlier tests of which fewer cases passed in `after` than in `before`."""
    return [
        test
        for test in before.tests[:-1]
        if outcomes_of(after, test).count("passed") < outcomes_of(before, test).count("passed")
    ]


def make_check(
    name: CheckName, state: CheckState, detail: str, *trials: Trial, cause: str | None = None
) -> Check:
    numbers = tuple(dict.fromkeys(trial.number for trial in trials))
    return Check(name=name, state=state, detail=detail, trials=numbers, cause=cause)
