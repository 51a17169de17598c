"""The bot's own pull request or trial runs out of memory, and CI reports that to the bot."""

from oomedic_service.github.workflow import WORKFLOW_PATH
from oomedic_service.scheduling.budget import WAITING_FOR
from oomedic_service.store.models import Bug, Delivery, Investigation, Work
from support.pocket_project import LONG, SMALL
from support.processes import wait_for
from support.stacks import API_SECRET, REPOSITORY
from support.stage import RUNNER, failing_log, stage


def test_own_runs_start_no_repair_and_a_spent_budget_starts_no_trial(tmp_path):
    with stage(tmp_path) as on:
        on.service.serve(*RUNNER)
        on.fail()
        pull = on.repo.issue(on.bug_in("in_review").pr_number)
        trials = len(on.gate.trials())

        on.fail(pull=pull)
        on.fail(SMALL, branch=pull.head)
        on.fail(SMALL, workflow=WORKFLOW_PATH.rpartition("/")[2], event="workflow_dispatch")
        report = {"repository": REPOSITORY, "commit": pull.head_sha, "log": failing_log(LONG)}
        secret = {"Authorization": f"Bearer {API_SECRET}"}
        on.service.client.post("/api/failures", json=report, headers=secret).raise_for_status()

        wait_for(lambda: len(on.service.rows(Delivery, decision="own_run")) == 4, "four refusals")
        assert [bug.count for bug in on.service.rows(Bug)] == [1]
        [done] = on.service.rows(Investigation)

        config = on.repo.read(".oomedic.toml").decode()
        budget = f"\n[service]\ngpu_hours_per_day = {done.gpu_seconds / 3600:.9f}\n"
        on.repo.push({".oomedic.toml": config + budget})
        on.fail(SMALL)
        wait_for(lambda: on.service.rows(Work, last_error=WAITING_FOR), "the runner to decline")
        assert on.bug_in("waiting", SMALL).waiting_for == WAITING_FOR
        assert (len(on.gate.trials()), len(on.repo.pulls)) == (trials, 1)
