"""GitHub carries a write out, and its answer is lost: to a 502, a hang-up or a crash."""

import pytest

from oomedic_cli.demo.sample import GREEDY_TEST, LEAKING_TEST
from oomedic_service.github.workflow import WORKFLOW_PATH, render_workflow
from oomedic_service.store.models import Investigation, Work, WorkState
from support.intake import failure_log
from support.processes import wait_for
from support.publishing import Recorded, bug_in, configure, deployed, hand_in

CONFIG = """
[[platforms]]
name = "B200"
labels = ["b200"]
runner = "actions"

[pull_requests]
labels = ["oom"]
mitigations = false
"""
ON_A_BRANCH = "test_generation.py::test_small_model"


@pytest.fixture
def recorded(tmp_path_factory):
    recorded = Recorded.shared(tmp_path_factory)
    recorded.result(GREEDY_TEST), recorded.result(LEAKING_TEST)
    return recorded


def test_every_write_takes_effect_once(tmp_path, recorded, stack):
    with deployed(tmp_path, recorded, lease_seconds=4, **stack) as (hub, repo, service):
        repo.push({WORKFLOW_PATH: render_workflow()})
        configure(repo, CONFIG)
        repo.push({"notes.txt": "A change.\n"}, branch="change")
        theirs = repo.open_pull("change", author="colleague")
        faults = [
            hub.faults.add("disconnect", "POST", "/git/refs$", times=2),
            hub.faults.add("lost_reply", "PATCH", "/git/refs/"),
            hub.faults.add("lost_reply", "POST", "/labels$"),
            hub.faults.add("disconnect", "POST", "/issues$"),
            hub.faults.add("lost_reply", "POST", "/dispatches$"),
            hub.faults.add("lost_reply", "POST", "/comments$"),
        ]
        held = hub.faults.add("hang", "POST", "/pulls$", seconds=120)
        service.serve("--no-worker")
        worker = service.worker()

        repo.finish_job(failure_log(GREEDY_TEST, LEAKING_TEST))
        wait_for(lambda: len(service.rows(Investigation)) == 2, "two investigations")
        hand_in(service.context, recorded.result(GREEDY_TEST))
        wait_for(lambda: held.hits, "the pull request to be made")
        worker.crash()
        service.worker()
        hand_in(service.context, recorded.copy(tmp_path / "leak", LEAKING_TEST, fix=None))
        repo.finish_job(failure_log(ON_A_BRANCH), labels=["b200"], pull=theirs)
        [row] = wait_for(lambda: [r for r in service.rows(Investigation) if r.actions_run_id])
        repo.finish_run(repo.runs[-1], "cancelled")

        tuned = bug_in(service, "in_review", test=GREEDY_TEST)
        leaking = bug_in(service, "needs_fix", test=LEAKING_TEST)
        wait_for(lambda: service.rows(Work, kind="answer", state=WorkState.DONE), "the answer")
        [_, pull], [issue] = repo.pulls, repo.issues
        assert (tuned.pr_number, leaking.issue_number) == (pull.number, issue.number)
        assert (pull.labels, pull.comments, issue.comments) == (["oom"], [], [])
        assert len(theirs.comments) == 1
        assert [run.id for run in repo.runs if run.inputs] == [row.actions_run_id]
        assert repo.git("rev-list", "--count", f"main..{pull.head}") == "1"
        assert repo.git("rev-list", "--count", "oomedic/evidence") == "2"
        assert [fault.times for fault in faults] == [0] * len(faults), "every fault has struck"
