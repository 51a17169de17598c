"""One investigation at a time on each GPU, across the machine's workers and users."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator

from oomedic.errors import OomedicError
from oomedic_worker.investigation.meters.meter import Meter
from oomedic_worker.investigation.processes import Cancelled

# Not TMPDIR, which CI runners set for each job.
_FOLDER = "/tmp"


@contextlib.contextmanager
def hold_devices(meter: Meter, cancelled: Callable[[], bool] | None = None) -> Iterator[None]:
    """Waits until no other holds any of the meter's GPUs. The kernel lets go if we are killed."""
    with contextlib.ExitStack() as held:
        # In one order, so that two overlapping sets cannot wait for each other.
        for uuid in sorted(device.uuid for device in meter.devices if device.uuid):
            lock = _open(f"{_FOLDER}/oomedic-{uuid.replace('/', '-')}.lock")
            held.callback(os.close, lock)
            while not _take(lock):
                if cancelled and cancelled():
                    raise Cancelled
                time.sleep(0.5)
        yield


def _open(path: str) -> int:
    try:
        with contextlib.suppress(FileExistsError):
            lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(lock, 0o444)
            return lock
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise OomedicError(f"cannot open the GPU's lock {path}: {error.strerror}") from None


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
