"""`oomedic worker` as a runner."""

import shlex

from oomedic_service.store.models import Investigation, TrialRow, Work
from oomedic_service.store.runners import live_runners
from support.processes import is_alive, wait_for
from support.stage import RUNNER, stage


def test_a_bug_waits_for_a_runner_and_a_stop_or_a_cancel_ends_its_trial(tmp_path):
    with stage(tmp_path, lease_seconds=3600) as on:
        service = on.service
        service.serve()
        on.gate.hold(2, 3)
        on.fail()
        assert "oomedic worker --tag gpu" in on.bug_in("waiting").waiting_for

        setup = shlex.join(["sh", "-c", f"pwd >> {tmp_path / 'set-up'}"])
        first = service.worker(*RUNNER, "--wrapper", "env WRAPPED={platform}", "--setup", setup)
        trial = on.gate.held(2)
        bug = on.bug_in("running")
        assert [row.outcome for row in service.rows(TrialRow)] == ["oom"]
        assert [each["env"]["WRAPPED"] for each in on.gate.trials()] == ["H100", "H100"]
        assert len((tmp_path / "set-up").read_text().splitlines()) == 1

        assert first.stop() == 0
        assert not any(map(is_alive, trial))
        (work,) = service.rows(Work, kind="investigate")
        assert (work.state, work.attempts) == ("pending", 0)
        with service.context.session() as session:
            assert live_runners(session) == []

        service.worker(*RUNNER)
        trial = on.gate.held(3)
        service.client.post(f"/api/bugs/{bug.id}/cancel").raise_for_status()
        wait_for(lambda: service.rows(Work, kind="investigate", state="done"), "the work's end")
        assert not any(map(is_alive, trial))
        assert [row.state for row in service.rows(Investigation)] == ["cancelled"]
        assert len(on.gate.trials()) == 3 and on.repo.pulls == []
