"""The service as real processes: `oomedic serve` and any number of `oomedic worker`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from oomedic_service.context import Context
from support.rows import rows
from support.stacks import DASHBOARD_TOKEN, DEFAULTS, WEBHOOK_SECRET, fields, make_settings

# Inherited by everything that a deployment starts, trials too, so that strays can be found.
_MARK = "STARTED_BY_DEPLOYMENT"


def wait_for(condition, what="", seconds=120):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what or condition}")
        time.sleep(0.1)
    return answer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process(subprocess.Popen):
    def __init__(self, arguments, env, log, under=()):
        self.log = log
        with log.open("wb") as file:
            super().__init__(
                [*under, sys.executable, "-m", "oomedic_cli", *arguments],
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def lines(self, message):
        """The log's records whose message starts so."""
        whole = [line for line in self.output().split("\n")[:-1] if line.startswith('{"time"')]
        return [line for line in map(json.loads, whole) if line["message"].startswith(message)]

    def wait_for_line(self, message):
        wait_for(lambda: self.poll() is not None or self.lines(message), f"{message!r}")
        assert self.lines(message), self.output()
        return self.lines(message)[0]

    def crash(self):
        self.kill()
        self.wait()

    def stop(self):
        self.terminate()
        return self.wait(120)


class Deployment:
    """Settings are keyword arguments, in lower case. With `hub`, it is wired to that stand-in.

    with Deployment(tmp_path, hub, **stack) as service:
        service.serve()
        service.worker("--tag", "gpu", memory_limit="4GiB")
    """

    def __init__(self, folder, hub=None, **settings):
        self.folder = Path(folder) / "deployment"
        self.folder.mkdir()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        github = fields(hub.environment()) if hub else {}
        quick = {"retry_seconds": 0.2, "lease_seconds": 10, "home": self.folder / "home"}
        self.settings = {**DEFAULTS, **github, **quick, **settings}
        self.context = Context(make_settings(**self.settings))
        self.client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {DASHBOARD_TOKEN}"},
            timeout=60,
            trust_env=False,
        )
        self.processes = []
        if hub:
            hub.set_webhook(f"{self.url}/webhooks/github", WEBHOOK_SECRET)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        for process in self.processes:
            process.crash()
            if error:
                print(f"--- {process.log.name}\n{process.output()[-6000:]}")
        for stray in self.strays():
            with suppress(psutil.NoSuchProcess):
                stray.send_signal(signal.SIGKILL)
        self.client.close()
        self.context.close()

    def start(self, *arguments, env=None, under=(), **settings):
        """Runs `oomedic ...` with the deployment's settings. None takes a setting away."""
        variables = {
            f"OOMEDIC_{name.upper()}": str(value)
            for name, value in {**self.settings, **settings}.items()
            if value is not None
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OOMEDIC_")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**inherited, **variables, "PATH": path, _MARK: str(self.folder), **(env or {})}
        log = self.folder / f"{len(self.processes)}-{arguments[0]}.log"
        self.processes.append(Process(arguments, env, log, under))
        return self.processes[-1]

    def serve(self, *arguments, **settings):
        process = self.start("serve", "--port", str(self.port), *arguments, **settings)
        process.wait_for_line("serving")
        self.client.get("/healthz").raise_for_status()
        return process

    def worker(self, *arguments, **settings):
        process = self.start("worker", *arguments, **settings)
        process.wait_for_line("worker ready")
        return process

    def rows(self, table, **where):
        return rows(self.context, table, **where)

    def strays(self):
        """The live processes that descend from this deployment's, other than its own."""
        own = {process.pid for process in self.processes}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid not in own and self._is_ours(process) and is_alive(process):
                    found.append(process)
        return found

    def _is_ours(self, process):
        try:
            return process.environ().get(_MARK) == str(self.folder)
        except psutil.AccessDenied:
            # A worker hides its environment from all but root.
            serves = [own for own in self.processes if "serve" in own.args]
            ready = [line for own in serves for line in own.lines("worker ready")]
            return process.pid in {line["pid"] for line in ready}
