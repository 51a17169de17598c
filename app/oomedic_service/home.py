"""Keeps OOMEDIC_HOME and the SQLite files from the machine's other users."""

import os
import stat
from pathlib import Path

from oomedic.errors import InputError


def make_private_home(home: Path) -> None:
    """A folder that is not this user's alone, such as /tmp or a mounted volume, keeps its mode.
    Each file and folder that oomedic makes in it is private all the same."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        _close_to_others(home)
    except OSError as error:
        raise InputError(f"cannot write in OOMEDIC_HOME, {home}: {error.strerror}") from None


def make_private_database(file: Path) -> None:
    """SQLite gives a new `-wal` or `-shm` file the mode of its database."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a file that this process has open already would drop SQLite's locks on it.
        if not file.exists():
            file.touch(0o600)
        for ending in ("", "-wal", "-shm"):
            _close_to_others(Path(f"{file}{ending}"))
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None


def _close_to_others(path: Path) -> None:
    try:
        facts = path.stat()
        if (
            facts.st_mode & 0o077
            and facts.st_uid == os.geteuid()
            and not facts.st_mode & stat.S_ISVTX
        ):
            path.chmod(facts.st_mode & 0o700)
    except FileNotFoundError:
        # SQLite removes its side files when the last connection closes.
        return
