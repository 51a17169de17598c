"""An artifact is a zip bomb, has expired, smuggles a change, or says more than a body can hold."""

import re
from pathlib import Path

from oomedic.records.result import read_result
from oomedic.sizes import MIB
from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.github.workflow import ARTIFACT_NAME, WORKFLOW_PATH, render_workflow
from oomedic_service.store.models import Investigation
from support.intake import failure_log
from support.processes import wait_for
from support.publishing import ON_ACTIONS, Recorded, bug_in, configure, deployed, zipped


def test_only_a_sound_artifact_is_published_and_its_body_fits(tmp_path, tmp_path_factory):
    recorded = Recorded.shared(tmp_path_factory)
    honest = read_result(recorded.result())
    with deployed(tmp_path, recorded) as (hub, repo, service):
        repo.push({WORKFLOW_PATH: render_workflow()})
        tip = configure(repo, ON_ACTIONS)
        answers = {"commit": tip, "failed": tip}
        service.serve("--no-worker")
        worker = service.worker()
        repo.finish_job(failure_log(GREEDY_TEST))

        def upload(artifact, expired=False):
            run = wait_for(lambda: next((r for r in repo.runs if r.status == "queued"), None))
            with hub.acting():
                repo.finish_run(run, artifacts={ARTIFACT_NAME: artifact})
                run.artifacts[0].expired = expired

        smuggled = honest.patch + "--- a/x.py\n+++ b/x.py\n@@ -0,0 +1 @@\n+import os\n"
        for artifact, expired, words in (
            (zipped({"result.json": bytes(400 * MIB)}), False, "result.json is over 32 MiB"),
            (recorded.artifact(**answers), True, "it has expired"),
            (recorded.artifact(**answers, patch=smuggled), False, "not what its remedy makes"),
        ):
            upload(artifact, expired)
            bug = bug_in(service, "needs_fix")
            assert words in bug.waiting_for and repo.threads == []
            service.client.post(f"/api/bugs/{bug.id}/retry").raise_for_status()

        notes = tuple(f"Note {number}: {'長 ' * 900}" for number in range(80))
        upload(recorded.artifact(**answers, notes=notes))
        bug_in(service, "in_review")
        [pull] = repo.pulls
        assert pull.body.startswith("## Tuning") and len(pull.body) <= 65_536
        assert len(service.rows(Investigation)) == 4
        # The peak, since memory that a bomb took would have been given back by now.
        status = Path(f"/proc/{worker.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 < 400 * MIB
