"""Whether a runner has the disk space for trials. Without it they would fail, and be blamed."""

import os
import shutil
from pathlib import Path

from oomedic.sizes import MIB, format_size
from oomedic_service.settings import Settings

LEAST_FREE_BYTES = 64 * MIB


class DiskFull(Exception):
    pass


def require_space(settings: Settings) -> None:
    # `tempfile` would pass over a TMPDIR that is full, and a test's own programs would not.
    for folder in (settings.home, Path(os.environ.get("TMPDIR") or "/tmp")):
        if folder.exists() and (free := shutil.disk_usage(folder).free) < LEAST_FREE_BYTES:
            raise DiskFull(f"{folder} has only {format_size(free)} free")
