"""What becomes of bugs that share a cause. The service is real, and the trials are scripted."""

import pytest

from oomedic.diagnosis.shared import sharing
from oomedic.memory.record import MemoryRecord
from oomedic.records.job import Job
from oomedic.records.result import Culprit, Result
from oomedic.records.trial import CaseRun, Trial
from oomedic_service.bugs import actions
from oomedic_service.scheduling.precedence import yields_to
from oomedic_service.store.models import Bug, Investigation
from support.intake import OTHER_TEST, TEST
from support.life import FILE, living
from support.publishing import hand_in


def trial(number, purpose, outcome, tests=(OTHER_TEST,), **more):
    cases = tuple(CaseRun(test=test, outcome=outcome) for test in tests)
    ran = {"number": number, "purpose": purpose, "commit": "c", "tests": tests, "seconds": 1}
    return Trial(**ran, outcome=outcome, cases=cases, **more)


def answer(life, folder, test=TEST, **found):
    """Hands in a regression without a patch."""
    result = Result(
        test=test,
        commit=life.repo.tip(),
        meter="host",
        devices=(),
        reason="",
        verdict="regression",
        **found,
    )
    (folder / "result.json").write_text(result.model_dump_json())
    hand_in(life.watch.context, folder)
    life.settle()


@pytest.fixture
def life(tmp_path):
    """`test_decode` has an issue that names a commit, and then `test_prefill` fails there too."""
    (folder := tmp_path / "result").mkdir()
    with living(tmp_path) as life:
        life.watch.fail()
        failing = {"trials": (trial(1, "reproduce", "oom", (TEST,)),), "failing_trial": 1}
        answer(life, folder, culprit=Culprit(commit=life.repo.tip()), **failing)
        life.watch.fail(OTHER_TEST)
        # As a runner asks, before it starts.
        with life.watch.context.transaction() as session:
            assert yields_to(session, session.get(Investigation, 2)).test == TEST
        life.settle()
        life.join = lambda *trials: answer(life, folder, trials=trials)
        yield life


def joined(life):
    life.join(trial(1, "bisect", "passed"), trial(2, "bisect", "oom"))
    return life.watch.bug(OTHER_TEST)


def test_a_later_failure_of_the_guilty_commit_is_listed_in_the_one_issue(life):
    [issue] = life.repo.issues
    issue.body = "A person's words.\n\n" + issue.body
    job = Job.model_validate(life.watch.queued()[-1].job)
    assert (job.shared.suspects, job.good, job.failed) == ((OTHER_TEST,), None, None)
    follower = joined(life)

    assert (follower.lead_id, follower.issue_number, follower.state) == (1, 1, "needs_fix")
    assert issue.body.startswith("A person's words.") and OTHER_TEST in issue.body
    assert (life.repo.threads, issue.comments, life.watch.queued()) == ([issue], [], [])
    life.repo.push({"notes.txt": ""})
    assert life.watch.fail(OTHER_TEST).decision == "counted"


def test_a_test_that_fails_before_that_commit_too_is_investigated_by_itself(life):
    life.join(trial(1, "bisect", "oom"), trial(2, "bisect", "oom"))
    assert life.watch.bug(OTHER_TEST).lead_id is None
    assert [each.job["test"] for each in life.watch.queued()] == [OTHER_TEST]


def test_ignoring_the_thread_ignores_all_and_a_retry_brings_all_back(life):
    joined(life)
    life.watch.say(1, "/oomedic ignore")
    assert {bug.state for bug in life.watch.rows(Bug)} == {"ignored"}
    life.watch.say(1, "/oomedic retry")
    assert {(bug.state, bug.ignored_by) for bug in life.watch.rows(Bug)} == {("waiting", None)}


def test_a_retry_of_a_follower_investigates_it_alone(life):
    follower = joined(life)
    with life.watch.context.transaction() as session:
        actions.retry(session, session.get(Bug, follower.id), "maintainer")
    life.settle()
    assert (life.watch.bug(OTHER_TEST).lead_id, life.watch.bug(OTHER_TEST).issue_number) == (
        None,
        None,
    )
    assert [each.job["test"] for each in life.watch.queued()] == [OTHER_TEST]


def test_a_follower_is_not_fixed_until_it_has_passed_itself(life):
    joined(life)
    life.repo.push({FILE: life.repo.read(FILE) + b"# Mended.\n"})
    life.settle()
    life.watch.end("real_fix")
    assert [bug.state for bug in life.watch.rows(Bug)] == ["fixed", "waiting"]
    assert [each.job["test"] for each in life.watch.queued()] == [OTHER_TEST]


@pytest.mark.parametrize(
    ("need", "rises", "safe", "joins"),
    [
        (110, (), True, True),
        (111, (), True, False),
        (90, None, True, False),
        (90, (), False, False),
    ],
)
def test_a_ready_patch_takes_in_no_test_that_its_checks_do_not_cover(need, rises, safe, joins):
    memory = MemoryRecord(meter="host", capacity_bytes=1000, peak_bytes=need, rises=rises)
    passed = trial(1, "other_tests", "passed", memory=memory, safe=safe)
    assert bool(sharing([passed], noise_floor=10, ready_need=100)) == joins
