"""Jobs of GitHub Actions whose ending, branch or commit is not what it seems."""

import pytest

from oomedic_service.store.models import Bug, Delivery, Failure
from support.intake import failure_log, watching


def checkout(commit):
    return f"[command]/usr/bin/git log -1 --format=%H\n{commit}\n"


def test_a_job_that_outlasted_its_time_limit_counts_even_if_unheard(watch):
    assert watch.fail(conclusion="cancelled").decision == "opened"
    watch.repo.finish_job(failure_log(), conclusion="cancelled", send=False)
    watch.run("reconcile")
    assert watch.bug().count == 2


def test_a_cancelled_job_without_a_log_is_no_trouble(tmp_path):
    with watching(tmp_path, log_wait_seconds=0) as watch:
        for conclusion in ("cancelled", "failure"):
            watch.repo.finish_job(None, conclusion=conclusion)
        watch.settle()
        assert [each.state for each in watch.rows(Delivery)] == ["ignored", "failed"]


@pytest.mark.parametrize(("fork", "reason"), [(False, "on_pull_request"), (True, "needs_approval")])
def test_a_rerun_on_main_that_checks_out_a_pull_request_is_that_ones(watch, fork, reason):
    pull = watch.propose(fork=fork)
    # The pull request's own code could print the second checkout.
    log = checkout(pull.head_sha) + checkout(watch.repo.tip()) + failure_log()
    watch.repo.finish_job(log, event="workflow_dispatch")
    assert watch.last().decision == reason
    assert [(it.pr_number, it.commit) for it in watch.rows(Failure)] == [
        (pull.number, pull.head_sha)
    ]


def test_a_checkout_of_another_branch_opens_no_bug_unless_it_is_beside_mains(watch):
    release = watch.repo.push({"a": "1"}, branch="release")
    watch.repo.finish_job(checkout(release) + failure_log(), event="workflow_dispatch")
    assert ("checked out another commit" in watch.last().reason, watch.rows(Bug)) == (True, [])
    watch.repo.finish_job(checkout(watch.repo.tip()) + checkout(release) + failure_log())
    assert watch.last().decision == "opened"


def test_a_copy_of_a_pull_request_is_that_pull_request(watch):
    pull = watch.propose(fork=True)
    copy = {"branch": f"pull-request/{pull.number}", "commit": pull.head_sha}
    assert watch.fail(**copy).decision == "needs_approval"
    watch.repo.close(pull.number)
    assert watch.fail(**copy).decision == "outdated"


def test_a_merge_queues_failure_is_investigated_at_the_pull_requests_head(watch):
    pull = watch.propose()
    merge = watch.repo.push({"merged": "1"}, branch="queue")
    branch = f"gh-readonly-queue/main/pr-{pull.number}-{watch.repo.tip()}"
    assert watch.fail(branch=branch, commit=merge).decision == "on_pull_request"
    assert [each.job["commit"] for each in watch.queued()] == [pull.head_sha]
