"""A worker's name, and a runner's row, by which the service knows what it can run."""

import importlib.metadata
import itertools
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from oomedic.errors import InputError
from oomedic_service.context import Context
from oomedic_service.queue.work import split_tags
from oomedic_service.settings import Settings
from oomedic_service.store.columns import Clock
from oomedic_service.store.database import upsert
from oomedic_service.store.models import RunnerRow
from oomedic_worker.fleet.runner_settings import runner_from, why_no_trials
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.locks import Held, locked


@contextmanager
def own_name(settings: Settings) -> Iterator[str]:
    """A name that no running worker has, and that this one gets again after a restart."""
    folder = settings.home / "locks"
    with ExitStack() as stack:
        if name := settings.runner_name:
            try:
                stack.enter_context(locked(folder / f"name-{name}", wait_seconds=5))
            except Held:
                raise InputError(f"a worker named {name} is running already") from None
        else:
            name = _first_free_name(settings, stack)
        yield name


def _first_free_name(settings: Settings, stack: ExitStack) -> str:
    host = socket.gethostname().partition(".")[0]
    role = "runner" if settings.tags else "service"
    numbers = itertools.count(1)
    while True:
        path = settings.home / "locks" / f"{host}-{role}-{next(numbers)}"
        try:
            file = stack.enter_context(locked(path, wait_seconds=0))
        except Held:
            continue
        # Containers often share a host name, so the file remembers a random ending.
        if not path.read_text():
            print(secrets.token_hex(3), file=file, flush=True)
        return f"{host}-{path.read_text().strip()}"


class Presence:
    def __init__(self, context: Context, name: str, *, any_tag: bool) -> None:
        meter = open_meter(runner_from(context.settings))
        self._context = context
        self._name = name
        self.tags = split_tags(context.settings.tags)
        self.any_tag = any_tag
        self.devices = meter.devices
        self.refusal = why_no_trials(context.settings)
        self._facts = {
            "tags": sorted(self.tags),
            "any_tag": any_tag,
            "refusal": self.refusal or "",
            "meter": meter.name,
            "devices": [device.model_dump(mode="json") for device in meter.devices],
            "version": importlib.metadata.version("oomedic"),
        }

    def announce(self, investigation_id: int | None, *, leaving: bool = False) -> None:
        values = {
            **self._facts,
            "investigation_id": investigation_id,
            "last_seen": Clock(0),
            "alive_until": Clock(0 if leaving else self._context.settings.lease_seconds),
        }
        with self._context.transaction() as session:
            row = upsert(session, RunnerRow).values(name=self._name, **values)
            session.execute(row.on_conflict_do_update(index_elements=["name"], set_=values))
