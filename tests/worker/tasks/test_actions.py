import json
from datetime import timedelta

import pytest

from oomedic.records.job import Job
from oomedic.records.result import read_result
from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.bugs import actions
from oomedic_service.github.workflow import ARTIFACT_NAME, WORKFLOW_PATH, render_workflow
from oomedic_service.store.evidence import read_evidence
from oomedic_service.store.models import Evidence, Investigation
from support.github import writes
from support.intake import failure_log
from support.publishing import ON_ACTIONS, changes, publishing, zipped


def dispatched(watch, workflow=None):
    """Gives the runs that a failed job leads to."""
    watch.repo.push({WORKFLOW_PATH: workflow or render_workflow()})
    watch.configure(ON_ACTIONS)
    watch.fail(GREEDY_TEST)
    return runs(watch)


def runs(watch):
    return [run for run in watch.repo.runs if run.event == "workflow_dispatch"]


def pass_time(watch, **span):
    with watch.context.transaction() as session:
        row = session.get(Investigation, 1)
        row.dispatched_at -= timedelta(**span)
        row.started_at -= timedelta(**span)
    watch.settle(skip_waits=2, strict=False)


def error_of(watch):
    [row] = watch.rows(Investigation)
    assert (row.state, watch.bug().state, watch.repo.threads) == ("failed", "needs_fix", [])
    assert row.error in watch.bug().waiting_for
    return row.error


@pytest.mark.parametrize("enterprise", [True, False])
def test_a_dispatched_run_ends_in_a_pull_request(tmp_path, recorded, enterprise):
    with publishing(tmp_path, recorded, app=True) as watch:
        if not enterprise:  # where GitHub gives the run's id
            watch.context.settings = watch.context.settings.model_copy(
                update={"github_api_url": watch.hub.url}
            )
        [run] = dispatched(watch)
        tip, job = watch.repo.tip(), Job.model_validate_json(run.inputs["job"])
        assert (job.commit, job.config.tests.root, job.max_minutes) == (tip, "tests", 480)
        assert (json.loads(run.inputs["labels"]), run.inputs["minutes"]) == (["gpu"], "540")
        assert (watch.rows(Investigation)[0].actions_run_id is None) == enterprise
        watch.settle(skip_waits=1)
        assert watch.bug().waiting_for == "A GitHub Actions runner with the labels gpu."

        run.status = "in_progress"
        pass_time(watch, hours=1)
        assert watch.bug().state == "running"
        planted = {"report.html": "<script>", "trials/01/snapshot.pickle": "x", "../escaped": "x"}
        artifact = recorded.artifact(planted, commit=tip, failed=tip, changes=())
        watch.repo.finish_run(run, artifacts={ARTIFACT_NAME: artifact})
        watch.settle(skip_waits=1)

        assert changes(watch.repo.diff(1)) == changes(read_result(recorded.result()).patch)
        assert "Lower free_gpu_memory_fraction" in watch.repo.pulls[0].title
        assert 3590 < watch.rows(Investigation)[0].gpu_seconds < 3900
        stored = {row.path for row in watch.rows(Evidence)}
        assert "trials/01/log.txt" in stored and stored & planted.keys() == {"report.html"}
        with watch.context.session() as session:
            assert b"<script>" not in read_evidence(session, 1, "report.html")


def test_a_dispatch_that_never_arrived_is_made_again(watch):
    watch.hub.faults.add("502", "POST", "/dispatches")
    assert dispatched(watch) == []
    pass_time(watch, seconds=30)
    assert len(runs(watch)) == 1


def test_a_repeated_run_is_cancelled_and_an_impostor_is_not_followed(watch):
    [run] = dispatched(watch)
    repo = watch.context.github.repository(watch.repo.full_name)
    for _ in range(2):
        repo.dispatch("oomedic.yml", "main", run.inputs)
    run.actor = "colleague"
    watch.settle(skip_waits=2)
    assert [it.conclusion for it in runs(watch)] == [None, None, "cancelled"]
    assert watch.rows(Investigation)[0].actions_run_id == runs(watch)[1].id


def test_cancelling_the_bug_cancels_its_run(watch):
    [run] = dispatched(watch)
    watch.act(actions.cancel)
    watch.settle(skip_waits=1)
    assert run.conclusion == "cancelled"


def test_a_dry_run_starts_no_workflow(watch):
    watch.configure(f"{ON_ACTIONS}[service]\ndry_run = true\n")
    watch.fail(GREEDY_TEST)
    assert not writes(watch.hub) and "dry run" in watch.bug().waiting_for


def test_a_missing_workflow_says_how_to_add_it(watch):
    watch.configure(ON_ACTIONS)
    watch.repo.finish_job(failure_log(GREEDY_TEST))
    watch.settle(strict=False)
    assert "oomedic init --workflow" in error_of(watch)


def test_a_run_that_cannot_be_found_is_not_dispatched_again(watch):
    dispatched(watch, render_workflow().replace("run-name:", "# run-name:"))
    pass_time(watch, minutes=11)
    assert "run-name" in error_of(watch) and len(runs(watch)) == 1


def test_a_run_that_never_ends_is_cancelled(watch):
    [run] = dispatched(watch)
    run.status = "in_progress"
    pass_time(watch, hours=10)
    assert "cancelled after 570 minutes" in error_of(watch) and run.conclusion == "cancelled"


def test_a_failed_run_gives_its_last_words_and_costs_its_time(watch):
    [run] = dispatched(watch)
    log = f"{'.' * 9000}\nerror: set-up failed with {watch.hub.token}\n"
    watch.repo.finish_run(run, "failure", {ARTIFACT_NAME: zipped({"runner.log": log})})
    pass_time(watch, minutes=10)
    assert error_of(watch).endswith("error: set-up failed with REDACTED")
    assert watch.rows(Investigation)[0].gpu_seconds > 590
