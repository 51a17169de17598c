"""The real service and a real worker, as processes that cannot outlive the demo."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from oomedic.errors import InputError, OomedicError
from oomedic_cli.standin import StandIn
from oomedic_service.context import Context
from oomedic_service.settings import load_settings
from oomedic_service.store.migrate import migrate

POLL_SECONDS = 0.1
_STOP_SECONDS = 20
# `oomedic`, after asking the kernel for a SIGTERM when the demo dies (PR_SET_PDEATHSIG).
_OOMEDIC = "import ctypes; ctypes.CDLL(None).prctl(1, 15); import oomedic_cli.main as m; m.main()"


@dataclass(frozen=True)
class Stage:
    url: str
    token: str
    # The service's own database, which the demo only reads.
    context: Context
    _log: Path
    _processes: Mapping[str, subprocess.Popen[bytes]]
    _patience_seconds: int

    def check(self) -> None:
        for name, process in self._processes.items():
            if (status := process.poll()) is not None:
                raise self.failure(f"oomedic {name} ended with status {status}")

    def failure(self, what: str) -> OomedicError:
        lines = self._log.read_text(errors="replace").splitlines()[-20:]
        return OomedicError("\n".join([f"{what}. The service's log ends:", *lines]))

    def waiting_for(self, what: str) -> Iterator[None]:
        """Yields again and again, until a process dies or patience runs out."""
        deadline = time.monotonic() + self._patience_seconds
        while time.monotonic() < deadline:
            self.check()
            yield
            time.sleep(POLL_SECONDS)
        raise self.failure(f"waited {self._patience_seconds} s in vain for {what}")

    def await_service(self) -> None:
        with httpx.Client(trust_env=False, verify=False) as client:
            for _ in self.waiting_for("the service to start"):
                try:
                    if client.get(f"{self.url}/healthz").is_success:
                        return
                except httpx.TransportError:
                    continue


def _free_port(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot listen on port {port}: {cause}; choose another --port") from None


@contextmanager
def open_stage(
    folder: Path,
    hub: StandIn,
    port: int,
    *,
    repository: str,
    device: Sequence[str],
    patience_seconds: int = 300,
) -> Iterator[Stage]:
    """Starts the processes without waiting for them. `device` is the worker's flags for one."""
    port = _free_port(port)
    url, token, secret = f"http://127.0.0.1:{port}", secrets.token_hex(16), secrets.token_hex(16)
    hub.set_webhook(f"{url}/webhooks/github", secret)
    os.environ |= hub.environment() | {
        "OOMEDIC_HOME": str(folder / "home"),
        "OOMEDIC_REPOSITORIES": repository,
        "OOMEDIC_WEBHOOK_SECRET": secret,
        "OOMEDIC_DASHBOARD_TOKEN": token,
        "OOMEDIC_PUBLIC_URL": url,
        # Its secrets are made up, and open nothing but the demo.
        "OOMEDIC_HIDE_SECRETS": "if-possible",
        "OOMEDIC_LOG_FORMAT": "text",
    }
    runner = ["--tag", "gpu", "--name", "demo", *device]
    options = {"serve": ["--port", str(port), "--no-worker"], "worker": ["--service", *runner]}
    log = folder / "service.log"
    processes: dict[str, subprocess.Popen[bytes]] = {}
    with closing(Context(load_settings())) as context, log.open("ab") as output:
        try:
            for name, words in options.items():
                # In its own session: Ctrl-C reaches the demo, which stops each process once.
                processes[name] = subprocess.Popen(
                    [sys.executable, "-P", "-c", _OOMEDIC, name, *words],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            migrate(context.database)
            yield Stage(url, token, context, log, processes, patience_seconds)
        finally:
            _stop(list(processes.values()))


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
