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
        ("serve", {"home": "/dev/null/home"}, 1, "cannot write in /dev/null/home"),
        ("worker --tag gpu --memory-limit lots", {}, 2, "'lots' is not a size"),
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
