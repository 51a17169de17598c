"""Makes pip install into a folder of the checkout, and every Python of the trial import from there.

It serves where no layer could be mounted over the environment: in a container, or for a Python that
is in no virtual environment.
"""

from __future__ import annotations

import os
import site
import sys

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
