"""The copies of a repository's commits that one investigation reads and builds."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oomedic.errors import InputError, OomedicError
from oomedic.records.commit import short_sha
from oomedic_worker.investigation.checkout import GitError, copy_commit
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.locks import locked

_PREFIX = "oomedic-copies-"
_LOCK = "in-use"


class Copies:
    def __init__(self, repository: Path, folder: Path) -> None:
        self.repository = repository
        self.folder = folder

    def path(self, commit: str) -> Path:
        """Returns the commit's files, for reading. No code runs there."""
        path = self.folder / commit[:12]
        if not path.exists():
            try:
                copy_commit(self.repository, commit, path)
            except GitError as error:
                remove_folder(path)
                raise InputError(f"cannot check out {short_sha(commit)}: {error}") from None
        return path


@contextmanager
def open_copies(repository: Path) -> Iterator[Copies]:
    """The copies lie outside the checkout, where pytest cannot pick up its configuration."""
    _remove_abandoned()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        locked(Path(folder, f"{_LOCK}.new")) as lock,
    ):
        # Only a locked file may carry the name, or another process would take it for abandoned.
        Path(lock.name).rename(Path(folder, _LOCK))
        yield Copies(repository, Path(folder))


def _remove_abandoned() -> None:
    """A killed worker leaves its copies, and a built engine is many gigabytes."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, OomedicError):
            if folder.lstat().st_uid == os.getuid() and (folder / _LOCK).exists():
                with locked(folder / _LOCK, wait_seconds=0):
                    remove_folder(folder)
