import os
import signal
import socket

import psutil
import pytest

from support.processes import Deployment, is_alive, wait_for


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "words"),
    [
        ("serve", {"webhook_secret": None}, 2, "OOMEDIC_WEBHOOK_SECRET"),
        ("serve", {"broker_url": "amqp://127.0.0.1:1"}, 2, "OOMEDIC_BROKER_URL must start"),
        ("serve", {"home": "/dev/null/home"}, 2, "cannot write in OOMEDIC_HOME, /dev/null/home"),
        ("worker --tag gpu --memory-limit lots", {}, 2, "'lots' is not a size"),
        ("worker --tag gpu", {"memory_limit": "80"}, 2, "'80' needs its unit"),
        ("serve", {"dryrun": "true"}, 2, "the nearest is OOMEDIC_DRY_RUN"),
        ("worker", {"broker_url": "redis://:hunter2@127.0.0.1:1"}, 1, "cannot reach the broker"),
    ],
)
def test_a_bad_setting_is_one_message(tmp_path, arguments, settings, status, words):
    with Deployment(tmp_path) as service:
        process = service.start(*arguments.split(), **settings)
        assert process.wait() == status
        (line,) = process.output().splitlines()
        assert words in line and "hunter2" not in line


def test_a_port_in_use_is_one_message(tmp_path):
    with Deployment(tmp_path) as service, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = service.start("serve", "--port", str(port))
        assert process.wait() == 2
        (line,) = process.output().splitlines()
        assert f"port {port}: address already in use" in line


def test_it_starts_without_github_and_its_worker_lives_and_dies_with_it(tmp_path):
    with Deployment(tmp_path) as service:
        web = service.serve()
        os.kill(web.wait_for_line("worker ready")["pid"], signal.SIGKILL)
        wait_for(lambda: len(web.lines("worker ready")) == 2, "a second worker")
        first, second = web.lines("worker ready")
        assert first["worker"] == second["worker"]
        assert service.client.get("/").status_code == 200

        worker = psutil.Process(second["pid"])
        web.crash()
        wait_for(lambda: not is_alive(worker), "the worker's end")
        assert service.strays() == []


def test_a_home_that_was_made_open_is_closed_with_its_databases(tmp_path):
    with Deployment(tmp_path) as service:
        home = service.context.settings.home
        home.mkdir()
        (home / "oomedic.db").touch()
        for path in (home, *home.iterdir()):
            path.chmod(0o755)
        service.serve().wait_for_line("worker ready")
        modes = {path.name: path.stat().st_mode for path in (home, *home.iterdir())}
        assert {"oomedic.db", "oomedic.db-wal", "broker.db"} <= set(modes)
        assert [name for name, mode in modes.items() if mode & 0o077] == []
