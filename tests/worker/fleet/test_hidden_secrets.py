"""A worker beside the service's secrets."""

from oomedic_service.store.models import Work
from oomedic_worker.fleet.runner_settings import runner_from
from support.kernels import LANDLOCK, NAMESPACES, without
from support.stacks import make_settings
from support.stage import RUNNER, stage


def test_every_place_of_a_secret_is_hidden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").touch()
    (tmp_path / ".env.local").touch()
    (tmp_path / "python.env").mkdir()
    settings = make_settings(
        tmp_path / "home",
        github_app_key="app.pem",
        database_url=f"sqlite:///{tmp_path}/bugs.db",
        broker_url=f"rediss://127.0.0.1:1/0?ssl_keyfile={tmp_path}/redis.key",
        hidden_paths="more",
    )
    hidden = {path.name for path in runner_from(settings).hidden if path.parent == tmp_path}
    assert hidden >= {"home", ".env", "app.pem", "bugs.db", "bugs.db-wal", "redis.key", "more"}
    assert ".env.local" in hidden and "python.env" not in hidden


def test_a_runner_that_cannot_hide_them_says_so_and_waits_for_its_owner(tmp_path):
    with stage(tmp_path) as on:
        service, older_kernel = on.service, without(NAMESPACES, LANDLOCK)
        service.serve()
        worker = service.worker(*RUNNER, under=older_kernel)
        assert "OOMEDIC_HIDE_SECRETS" in worker.lines("no trial will run here")[0]["message"]
        assert "cannot hide the service" in service.client.get("/runners").text
        on.fail()
        on.bug_in("waiting")
        assert [work.fence for work in service.rows(Work, kind="investigate")] in ([], [0])

        on.gate.hold(1)
        service.worker(*RUNNER, under=older_kernel, hide_secrets="if-possible")
        on.gate.held(1)
