"""The copies of a repository's commits in which one investigation's trials run."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from oomedic_worker.investigation.checkout import copy_commit

_PREFIX = "oomedic-copies-"
_LOCK = "in-use"


class Copies:
    def __init__(self, repository: Path, folder: Path) -> None:
        self._repository = repository
        self._folder = folder

    def path(self, commit: str) -> Path:
        path = self._folder / commit[:12]
        if not path.exists():
            copy_commit(self._repository, commit, path)
        return path

    @contextmanager
    def patched(self, commit: str, edits: Mapping[str, bytes]) -> Iterator[Path]:
        root = self.path(commit)
        originals = {path: (root / path).read_bytes() for path in edits}
        try:
            for path, content in edits.items():
                (root / path).write_bytes(content)
            yield root
        finally:
            for path, content in originals.items():
                (root / path).write_bytes(content)


@contextmanager
def open_copies(repository: Path) -> Iterator[Copies]:
    """The copies lie outside the checkout, where pytest cannot pick up its configuration."""
    _remove_abandoned()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        Path(folder, f"{_LOCK}.new").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Only a locked file may carry the name, or another process would take it for abandoned.
        Path(lock.name).rename(Path(folder, _LOCK))
        yield Copies(repository, Path(folder))


def _remove_abandoned() -> None:
    """A killed worker leaves its copies, and a built engine is many gigabytes."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if folder.lstat().st_uid == os.getuid():
                shutil.rmtree(folder)
