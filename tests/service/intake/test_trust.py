import pytest

from oomedic.errors import InputError
from oomedic_service.bugs import actions
from oomedic_service.github.workflow import WORKFLOW_PATH
from oomedic_service.store.models import Bug, Investigation
from support.github import writes
from support.intake import excuse_lost_origin


def test_a_failure_on_a_pull_request_is_answered_there(watch):
    base = watch.repo.tip()
    pull = watch.propose()
    watch.repo.push({"later.txt": "on main"})

    assert watch.fail(pull=pull).decision == "on_pull_request"
    assert watch.fail(pull=pull).decision == "counted"

    investigation = watch.end("regression", fraction=0.6)
    assert (investigation.job["commit"], investigation.job["good"]) == (pull.head_sha, base)
    assert [work.subject_id for work in watch.asked("answer")] == [investigation.id]
    assert not watch.asked("publish")
    assert (watch.bug().state, watch.bug().verdict) == ("needs_fix", "regression")
    watch.repo.close(pull.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().fixed_at) == ("fixed", None)


def test_a_pull_request_that_meets_a_known_bug_is_told_so_without_trials(watch):
    watch.fail()
    pull = watch.propose()
    watch.fail(pull=pull)
    watch.fail(pull=pull)
    [reply] = watch.replies(pull.number)
    assert "It does so on `main` too" in reply
    assert [each.pr_number for each in watch.rows(Investigation)] == [None]


def test_a_bug_from_a_pull_request_is_repaired_once_it_fails_on_the_default_branch(watch):
    watch.fail(pull=watch.propose())
    watch.end("regression")
    assert watch.fail().decision == "opened"
    assert watch.queued()[0].job["commit"] == "main"


def test_a_fork_waits_for_approval_of_the_commit_that_was_seen(any_watch):
    watch = any_watch
    pull = watch.propose(fork=True, branch="main")
    first = pull.head_sha
    assert watch.fail(pull=pull).decision == "needs_approval"
    assert watch.bug().state == "needs_approval"
    second = pull.source.push({"more.py": "unread"}, branch="main")
    watch.fail(pull=pull)

    with pytest.raises(InputError, match="not waiting for approval"):
        watch.act(actions.approve, first)
    assert not watch.asked("investigate")
    [request] = watch.replies(pull.number)
    assert f"/oomedic approve {second}" in request

    watch.act(actions.approve, second)
    assert [each.job["commit"] for each in watch.queued()] == [second]
    assert watch.bug().state == "waiting"


def test_a_retry_is_no_approval(watch):
    pull = watch.propose(fork=True)
    watch.fail(pull=pull)
    watch.act(actions.cancel)
    watch.act(actions.retry)
    watch.say(pull.number, "/oomedic retry")
    assert watch.bug().state == "needs_approval"
    assert not watch.asked("investigate")


def test_a_late_failure_of_a_replaced_commit_starts_nothing(watch):
    pull = watch.propose()
    old = pull.head_sha
    watch.repo.push({"more.py": ""}, branch="change")
    assert watch.fail(pull=pull, commit=old).decision == "outdated"


def test_a_branch_without_a_pull_request_is_left_alone(watch):
    watch.repo.push({"wip.py": ""}, branch="experiment")
    assert watch.fail(branch="experiment").decision == "other_branch"


def test_a_run_from_a_deleted_fork_is_refused(watch):
    pull = watch.propose(fork=True)
    job = watch.repo.finish_job("", pull=pull, conclusion="success")
    job.run.source = None
    assert watch.fail(run=job.run).decision == "unknown_origin"
    excuse_lost_origin(watch.hub)
    assert not watch.rows(Bug)


def test_the_bots_own_runs_start_nothing(watch):
    assert watch.fail(pull=watch.propose(branch="oomedic/decode")).decision == "own_run"
    workflow = WORKFLOW_PATH.rpartition("/")[2]
    assert watch.fail(workflow=workflow, event="workflow_dispatch").decision == "own_run"
    assert not watch.rows(Bug)


def test_a_dry_run_investigates_and_writes_nothing(watch):
    watch.configure("[service]\ndry_run = true\n")
    pull = watch.propose(fork=True)
    watch.fail(pull=pull)
    watch.say(pull.number, f"/oomedic approve {pull.head_sha}")
    assert len(watch.queued()) == 1
    assert not writes(watch.hub)


def test_a_run_that_github_does_not_show_starts_nothing(watch):
    watch.repo.runs.remove(watch.repo.finish_job("").run)
    delivery = watch.last()
    assert (delivery.decision, "404" in delivery.reason) == ("error", True)
