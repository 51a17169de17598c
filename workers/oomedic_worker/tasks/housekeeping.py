"""The folders that a worker keeps under OOMEDIC_HOME, and their removal."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from oomedic_service.context import Context
from oomedic_service.store.models import Investigation
from oomedic_service.store.results import UNFINISHED
from oomedic_worker.locks import Held, locked
from oomedic_worker.tasks.mirror import remove_unused_mirrors


@contextmanager
def result_folder(context: Context, investigation: Investigation) -> Iterator[Path]:
    """The folder of an earlier attempt on this machine, unless a frozen worker still has it."""
    # With the time, since ids begin again in a new database.
    name = f"{investigation.id}-{investigation.created_at:%Y%m%dT%H%M%S}"
    with ExitStack() as stack:
        for number in itertools.count(1):
            folder = _folders(context) / f"{name}-{number}"
            with suppress(Held):
                stack.enter_context(locked(folder / "lock", wait_seconds=1))
                break
        yield folder / "result"


def remove_ended_folders(context: Context) -> None:
    for folder in _folders(context).glob("*-*-*"):
        number = folder.name.partition("-")[0]
        if not number.isdecimal():
            continue
        with context.session() as session:
            investigation = session.get(Investigation, int(number))
        if investigation is None or investigation.state not in UNFINISHED:
            with suppress(Held), locked(folder / "lock", wait_seconds=0):
                shutil.rmtree(folder, ignore_errors=True)


def tidy_home(context: Context) -> None:
    remove_ended_folders(context)
    remove_unused_mirrors(context.settings)


def _folders(context: Context) -> Path:
    return context.settings.home / "investigations"
