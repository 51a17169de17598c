"""The web process, and the worker that lives and dies with it."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import uvicorn

from oomedic.errors import InputError
from oomedic.sizes import exact_size
from oomedic_cli.output import progress
from oomedic_service.context import Context
from oomedic_service.home import make_private_home
from oomedic_service.logbook import start_logging
from oomedic_service.settings import Settings
from oomedic_service.store.migrate import migrate
from oomedic_service.web import create_app, sign_in_link
from oomedic_worker.fleet.broker import Broker
from oomedic_worker.fleet.runner_settings import runner_from
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.privacy import hide_process
from oomedic_worker.locks import locked

log = logging.getLogger(__name__)

_LONGEST_RESTART_SECONDS = 30


def serve(settings: Settings, host: str, port: int, *, with_worker: bool) -> None:
    make_private_home(settings.home)
    if with_worker:
        _check_worker(settings)
    hide_process()
    start_logging(settings)
    with closing(Context(settings)) as context, _listen(host, port) as listener:
        migrate(context.database)
        config = uvicorn.Config(
            create_app(context),
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=10,
        )
        # uvicorn raises the signal again once it has stopped, and the worker must stop as well.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit(0))
        with _own_worker(settings) if with_worker else nullcontext():
            _say_where(settings, listener)
            uvicorn.Server(config).run([listener])


def _check_worker(settings: Settings) -> None:
    """What the worker would refuse is said here, once, and not at each of its restarts."""
    broker = Broker(settings)
    if settings.tags:
        open_meter(runner_from(settings))
    with locked(settings.home / "locks/serve", shared=True):
        # A server may come up later, and webhooks are stored meanwhile. A file will not.
        if broker.is_local:
            broker.open()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0].lower()
        advice = "choose another --port or --host"
        raise InputError(f"cannot listen on {host} port {port}: {cause}; {advice}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _say_where(settings: Settings, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    log.info("serving", extra={"url": url})
    # Only to a person: the link signs in, and logs are kept and passed around.
    if sys.stderr.isatty() and settings.dashboard_token:
        link = sign_in_link(settings.public_url or url, settings.dashboard_token.get_secret_value())
        progress.print(f"Dashboard: {link}")


@contextmanager
def _own_worker(settings: Settings) -> Iterator[None]:
    """The worker reads a pipe that only this process holds open, so it notices even kill -9."""
    command = [sys.executable, "-P", "-m", "oomedic_cli", "worker", "--service", "--attached"]
    env = {
        **os.environ,
        "OOMEDIC_TAGS": ",".join(settings.tags),
        "OOMEDIC_MEMORY_LIMIT": exact_size(settings.memory_limit) if settings.memory_limit else "",
    }
    read_end, write_end = os.pipe()
    stopping = threading.Event()

    def keep_running() -> None:
        pause = 1
        while not stopping.is_set():
            started = time.monotonic()
            # In its own session, so that Ctrl-C reaches it once, through the pipe.
            status = subprocess.call(command, stdin=read_end, env=env, start_new_session=True)
            if not stopping.is_set():
                lasted = time.monotonic() - started > _LONGEST_RESTART_SECONDS
                pause = 1 if lasted else min(pause * 2, _LONGEST_RESTART_SECONDS)
                log.error("the worker ended with status %d; it starts again in %d s", status, pause)
                stopping.wait(pause)

    keeper = threading.Thread(target=keep_running, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        os.close(write_end)
        keeper.join(settings.shutdown_seconds + 10)
