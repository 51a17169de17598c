"""Remembers a folder as it is, and puts it back so after a trial has been at work in it."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from oomedic.sizes import GIB
from oomedic_worker.investigation.folders import remove_folder

# A build may be a hundred times this. Its largest files are the least likely to be written to.
_SPARES_BYTES = GIB


class Stamp(NamedTuple):
    mode: int
    size: int = 0
    modified: int = 0
    # No program can set this one back.
    changed: int = 0


def stamps(root: Path) -> dict[str, Stamp]:
    """Returns a stamp for everything under the root, each folder before what it holds."""
    return dict(_walk(str(root), ""))


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, Stamp]]:
    with os.scandir(folder) as entries:
        for entry in list(entries):
            name, stamp = prefix + entry.name, _stamp(entry.path)
            yield name, stamp
            if stat.S_ISDIR(stamp.mode) and os.access(entry, os.R_OK | os.X_OK):
                yield from _walk(entry.path, f"{name}/")


def _stamp(path: str | Path) -> Stamp:
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        return Stamp(found.st_mode)
    return Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


class TreeState:
    def __init__(self, root: Path, source: Path, as_source: dict[str, Stamp], spares: Path) -> None:
        """`as_source` stamps the root from when it was equal to `source`, which stays as it is."""
        self._root = root
        self._stamps = stamps(root)
        self._originals: dict[str, Path] = {}
        spares.mkdir()
        room = _SPARES_BYTES
        for name, stamp in sorted(self._stamps.items(), key=lambda each: each[1].size):
            if not (stat.S_ISREG(stamp.mode) or stat.S_ISLNK(stamp.mode)):
                continue
            if as_source.get(name) == stamp and not name.startswith(".git/"):
                self._originals[name] = source / name
            elif stamp.size <= room and os.access(root / name, os.R_OK, follow_symlinks=False):
                room -= stamp.size
                self._originals[name] = spares / str(len(self._originals))
                shutil.copyfile(root / name, self._originals[name], follow_symlinks=False)

    def restore(self) -> bool:
        """Returns whether the root is now as it was. If not, it has to be made anew."""
        try:
            now = stamps(self._root)
            for name, stamp in reversed(now.items()):
                before = self._stamps.get(name)
                if stamp != before and not (before and stat.S_ISDIR(before.mode & stamp.mode)):
                    self._remove(self._root / name, stamp)
            for name, stamp in self._stamps.items():
                if now.get(name) != stamp:
                    self._stamps[name] = self._put_back(name, stamp)
        except (OSError, KeyError):
            return False
        return True

    def _remove(self, path: Path, stamp: Stamp) -> None:
        if stat.S_ISDIR(stamp.mode):
            remove_folder(path)
            if path.exists():
                raise PermissionError(path)
        else:
            path.unlink()

    def _put_back(self, name: str, stamp: Stamp) -> Stamp:
        path = self._root / name
        if stat.S_ISDIR(stamp.mode):
            path.mkdir(exist_ok=True)
        else:
            shutil.copyfile(self._originals[name], path, follow_symlinks=False)
            # With its old time, so that a build tool does not take it for new.
            os.utime(path, ns=(stamp.modified, stamp.modified), follow_symlinks=False)
        if not stat.S_ISLNK(stamp.mode):
            path.chmod(stat.S_IMODE(stamp.mode))
        return _stamp(path)
