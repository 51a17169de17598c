"""The table of verdicts, on checks alone."""

import pytest

from oomedic.diagnosis.verdicts import TABLE, judge
from oomedic.records.remedy import Diff, Remedy
from oomedic.records.result import Check
from oomedic.records.trial import Trial

READY = [row for row in TABLE if row.pull_request == "ready"]
TUNED = Remedy(settings={"batch_size": 8})


def trial(number, outcome, remedy, commit="tip"):
    common = {"purpose": "search", "tests": ("t.py::t",), "seconds": 1}
    safe = outcome == "passed"
    return Trial(number=number, commit=commit, outcome=outcome, remedy=remedy, safe=safe, **common)


def ruling(row, remedy=None, trials=None, **states):
    floor = row.verdict == "hardware_floor"
    remedy = remedy or (Remedy(too_small_bytes=1) if floor else TUNED)
    trials = trials or [trial(2, "skipped" if floor else "passed", remedy)]
    states = dict.fromkeys(row.requires, "excluded") | states
    checks = [Check(name=name, state=state, detail=name) for name, state in states.items() if state]
    checks.append(Check(name=row.check, state=row.state, cause=row.cause, detail="evidence"))
    return judge(checks, [trial(1, "oom", Remedy()), *trials], remedy)


def test_each_ready_verdict_requires_the_checks_that_the_manual_names():
    assert {row.verdict: set(row.requires) - {"residue"} for row in READY} == {
        "tuning": {"flakiness", "leak", "regression", "breakage"},
        "fragmentation": {"leak", "regression", "breakage"},
        "hardware_floor": {"leak", "regression", "breakage"},
        "already_fixed": {"flakiness", "leak", "breakage"},
    }


@pytest.mark.parametrize("row", READY, ids=lambda row: row.verdict)
def test_a_row_is_ready_only_if_each_of_its_checks_was_made_and_holds(row):
    assert (ruling(row).verdict, ruling(row).pull_request) == (row.verdict, "ready")
    for name in row.requires:
        for state in (None, "not_checked", "found"):
            assert ruling(row, **{name: state}).pull_request != "ready", (name, state)
        assert ruling(row, **{name: None}).rule == f"{name}_not_checked"
    assert ruling(row, flakiness="found").verdict == "inconclusive"


@pytest.mark.parametrize(
    "trials",
    [
        [trial(2, "passed", Remedy())],
        [trial(2, "passed", None)],
        [trial(2, "passed", TUNED, commit="base")],
        [trial(2, "passed", TUNED.model_copy(update={"diff": Diff(origin="edit", patch="")}))],
        [trial(2, "passed", TUNED), trial(3, "oom", TUNED)],
        [trial(2, "skipped", TUNED)],
    ],
)
def test_only_a_trial_of_the_same_remedy_and_commit_proves_a_patch(trials):
    tuning = next(row for row in TABLE if row.verdict == "tuning")
    got = ruling(tuning, TUNED, trials)
    assert (got.verdict, got.pull_request, got.rule) == ("inconclusive", None, "patch_unproved")
