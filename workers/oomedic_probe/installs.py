"""Makes pip install into a folder of the checkout, and every Python of the trial import from there.

It serves where no layer could be mounted over the environment: in a container, or for a Python that
is in no virtual environment.
"""

from __future__ import annotations

import contextlib
import os
import site
import sys
from collections.abc import Collection
from pathlib import Path

# Hold the folder, and the environments that have a layer and so need none of this.
FOLDER = "_OOMEDIC_INSTALLS"
LAYERED = "_OOMEDIC_LAYERED"


def start() -> None:
    folder = os.environ.get(FOLDER)
    if not folder:
        return
    prefix = os.path.realpath(sys.prefix)
    private = [os.path.dirname(folder), *os.environ.get(LAYERED, "").split(os.pathsep)]  # noqa: PTH120
    if any(f"{prefix}/".startswith(f"{each}/") for each in private if each):
        return
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    for library in dict.fromkeys((sys.platlibdir, "lib")):
        _put_first(f"{folder}/{library}/{version}/site-packages")
    sys.meta_path.insert(0, _PipWatcher(folder))


def inventory(own: Collection[str]) -> list[str]:
    """Returns what a need depends on outside the checkout, whose packages are `own`."""
    names = {name.lower() for name in own}
    found = {sys.version}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            records = (name for name in os.listdir(folder) if name.endswith("-info"))  # noqa: PTH208
            # The project's own version may be new at each commit.
            found.update(name for name in records if name.partition("-")[0].lower() not in names)
    with contextlib.suppress(OSError):
        found.add(Path("/proc/driver/nvidia/version").read_text())
    return sorted(found)


def _put_first(packages: str) -> None:
    """Ahead of the environment's own packages, and of the finders of its editable ones."""
    paths, finders = list(sys.path), list(sys.meta_path)
    site.addsitedir(packages)
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    at = next((at for at, path in enumerate(paths) if path in installed), len(paths))
    sys.path[:] = [*paths[:at], *(path for path in sys.path if path not in paths), *paths[at:]]
    sys.meta_path.sort(key=lambda finder: finder in finders)


class _PipWatcher:
    """When pip starts, makes it take the folder for its environment. It changes nothing outside."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pip._internal.locations":
            import sysconfig

            known = sysconfig.get_config_vars()
            sys.prefix = sys.exec_prefix = self._folder
            known.update(dict.fromkeys(("prefix", "exec_prefix", "base", "platbase"), self._folder))
