"""Turns a profiler's frames into a record's stacks, and numbers them."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from oomedic.memory.record import Frame

SCRATCH_PREFIX = ".oomedic-"
UNATTRIBUTED = 0
# Beyond these innermost frames, only the repository's own are kept.
_DEPTH = 64
_LIBRARY = re.compile(r".*/(?:(?:site|dist)-packages|lib/python\d[\w.]*)/(.+)")
_HOME = re.compile(r"^/(home/[^/]+|root)/")
_HARNESS = re.compile(
    r"(_pytest|pytest|pluggy|oomedic_probe|memray)/|runpy\.py|<frozen |(bin/)?(py\.?test)$"
)
# Frames that only pass a call on. They would be half of a model's stack.
_PLUMBING = re.compile(
    r"torch/nn/modules/module\.py:(_wrapped_call_impl|_call_impl|inner)$"
    r"|(torch/utils/_contextlib|torch/_ops|contextlib|threading|concurrent/futures/thread)\.py:"
    r"|transformers/utils/\w+\.py:(wrapper|wrapped_func)$"
)
# A forked process has its parent's frames beyond this one, and runs none of them.
_PROCESS_START = "multiprocessing/process.py"

# File, line and function, as the profiler has them.
RawFrame = tuple[str, int, str]


@lru_cache(maxsize=2**14)
def _matters(path: str, function: str) -> bool:
    return not _PLUMBING.match(f"{path}:{function}")


class Stacks:
    def __init__(self, checkout: Path) -> None:
        self._roots = {f"{checkout}/", f"{checkout.resolve()}/"}
        self._places: dict[str, tuple[str, bool] | None] = {}
        self._numbers: dict[tuple[tuple[str, bool, int, str], ...], int] = {(): UNATTRIBUTED}

    def number(self, frames: Iterable[RawFrame]) -> tuple[int, bool]:
        """Takes frames innermost first. Also says whether the test's own work allocated here."""
        kept: list[tuple[str, bool, int, str]] = []
        working = True
        for depth, (file, line, function) in enumerate(frames):
            place = self.place(file)
            if "importlib._bootstrap" in file or (depth == 0 and place is None):
                working = False
            if place == (_PROCESS_START, False):
                break
            if place and (place[1] or (len(kept) < _DEPTH and _matters(place[0], function))):
                kept.append((*place, line, function))
        return self._numbers.setdefault(tuple(kept), len(self._numbers)), working

    def all(self) -> list[tuple[Frame, ...]]:
        frames = {
            key: Frame(path=key[0], in_repository=key[1], line=key[2], function=key[3])
            for key in {key for stack in self._numbers for key in stack}
        }
        return [tuple(frames[key] for key in stack) for stack in self._numbers]

    def place(self, file: str) -> tuple[str, bool] | None:
        """A path with no home in it, and whether it is the repository's. None for the harness."""
        if file not in self._places:
            path, ours = self._shorten(os.path.normpath(file))
            self._places[file] = None if not ours and _HARNESS.match(path) else (path, ours)
        return self._places[file]

    def _shorten(self, file: str) -> tuple[str, bool]:
        if SCRATCH_PREFIX in file and file.endswith("/sitecustomize.py"):
            return "oomedic_probe/sitecustomize.py", False
        if library := _LIBRARY.fullmatch(file):
            return library[1], False
        for root in self._roots:
            if file.startswith(root) and "/oomedic_probe/" not in file:
                return file.removeprefix(root), True
        return "/".join(_HOME.sub("", file).lstrip("/").split("/")[-2:]), False
