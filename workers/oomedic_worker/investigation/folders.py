"""Removes folders in which a repository's code has been at work."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def remove_folder(folder: Path) -> None:
    """Also removes read-only folders, as some builds make. Another user's files may stay."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        _unlock(folder)
        for parent, names, _ in os.walk(folder):
            for name in names:
                _unlock(Path(parent, name))
        shutil.rmtree(folder, ignore_errors=True)


def _unlock(folder: Path) -> None:
    with suppress(OSError):
        if not folder.is_symlink():
            folder.chmod(0o700)
