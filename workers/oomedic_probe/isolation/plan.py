"""What is to be hidden and protected, as this side of the runner's wrapper sees the machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A file in the scratch folder that says why nothing could be hidden, and the status that follows.
REFUSAL = "refusal"
REFUSED = 125

_PATH = re.compile(r"""/[^\s:;,'"]+""")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def neighbourhood() -> list[int]:
    """Processes that have this in common can read each other in /proc."""
    return [Path("/proc/self/ns/pid").stat().st_ino, os.getuid()]


class Plan:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.scratch = Path(orders["scratch"])
        self.required: bool = orders["required"]
        # Where a set-up's changes to the environments are kept, and whether this is the set-up.
        self.installs = Path(orders["installs"]) if orders["installs"] else None
        self.installing: bool = orders["installing"]
        secret = _reachable(orders["hidden"])
        self.hidden = _outermost(secret)
        named = _reachable(_paths_in([*orders["words"], *os.environ.values()]))
        # A hidden home may hold the checkout, a model cache or the tests' Python.
        usual = _reachable(["~/.cache", "~/.local", str(self.scratch.parent)])
        used = [*named, *_environments(named), *_base_pythons(_environments(named)), *usual]
        holders = {folder for path in secret for folder in (path, *path.parents)}
        self.shown = _outermost(
            path for path in set(used) - holders if path.is_dir() and self._hides(path)
        )
        self.read_only = [path for path in _reachable(orders["read_only"]) if self._hides(path)]
        environments = _outermost(_environments(named)) if self.installs else []
        self.environments = [
            path
            for path in environments
            if path not in self.scratch.parents and self.scratch.parent not in path.parents
        ]
        space, user = orders["neighbourhood"] or (None, None)
        here, me = neighbourhood()
        self.exposed = bool(self.hidden) or (here == space and me in (user, 0))

    def _hides(self, path: Path) -> bool:
        return any(folder in path.parents for folder in self.hidden)


def _paths_in(texts: Iterable[str]) -> Iterable[str]:
    for text in texts:
        yield from _PATH.findall(text)
        yield from (part for part in text.split(":") if part.startswith("/"))


def _reachable(names: Iterable[str]) -> list[Path]:
    """A link counts where it is and where it leads: an environment's `python` is one."""
    paths = [Path(name).expanduser() for name in set(names)]
    found = [path for path in paths if os.access(path, os.R_OK)]
    return [path.resolve() for path in found] + [
        path.parent.resolve() for path in found if path.is_symlink() and path.parent.name == "bin"
    ]


def _environments(paths: Iterable[Path]) -> list[Path]:
    folders = {folder for path in paths for folder in (path, *path.parents)}
    return [
        folder
        for folder in folders
        if any(os.access(folder / mark, os.F_OK) for mark in _MARKS_OF_AN_ENVIRONMENT)
    ]


def _base_pythons(environments: Iterable[Path]) -> list[Path]:
    """Returns the installations that the environments were made from, such as uv's or pyenv's."""
    return [(folder / "bin/python").resolve().parent.parent for folder in environments]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if not found.intersection(path.parents))
