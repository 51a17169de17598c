"""Runs memray in the test's process, and pauses it while an installed package is imported.

Importing PyTorch makes ten times the allocations of a typical test, and none of interest. The
pause must not lose a free of the test's memory. So it needs a process without other threads, it
begins after a collection of the young garbage, and it is lifted for each full collection. That
takes a tenth of a second each time, so it is spared while pytest is still collecting its tests.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from oomedic_probe import layout

if TYPE_CHECKING:
    from oomedic_probe.session import Session

_LARGEST_CAPTURE = 2**29
_STANDARD_LIBRARY = os.__file__.rpartition("/")[0]
# The usual 8 MiB would count against the limit.
_STACK_BYTES = 2**20


class Tracer:
    """Writes one capture for each stretch between two pauses, and names it in the journal."""

    def __init__(self, session: Session) -> None:
        # Held for a mark, which must lie within one capture.
        self.lock = _thread.RLock()
        self._session = session
        self._memray: Any = None
        self._tracker: Any = None
        self._capture = self._stem = ""
        self._captures = 0
        # While an import runs untraced: its thread, and a reference that dies when it ends.
        self._importing: tuple[int, weakref.ref[Any]] | None = None
        if session.orders["stacks"]:
            with session.journal.attempt("start memray (install it in the tests' Python)"):
                self._memray = _import_memray(session.orders["memray"])
                gc.callbacks.append(self._on_collection)

    @property
    def tracing(self) -> bool:
        return self._tracker is not None

    def begin(self) -> None:
        """Needs a thread of the probe's: memray cuts the stacks of the thread that starts it."""
        if not self._memray:
            return
        journal = self._session.journal
        if not self._tracker:
            self._captures += 1
            self._capture = self._stem = f"{journal.stem}-{self._captures}{layout.CAPTURE}"
            file = self._memray.FileDestination(self._stem, overwrite=True, compress_on_exit=False)
            tracker = self._memray.Tracker(
                destination=file, follow_fork=True, memory_interval_ms=1000
            )
            self._tracker = tracker.__enter__()
        journal.write("capture", name=self._capture.rpartition("/")[2])

    def forked(self) -> None:
        self.lock = _thread.RLock()
        self._importing = None
        self._capture = f"{self._stem}.{os.getpid()}"

    def stop_if_full(self) -> None:
        if self._tracker and os.stat(self._capture).st_size > _LARGEST_CAPTURE:  # noqa: PTH116
            self.stop()
            self._session.journal.write("capture_full")

    def stop(self) -> None:
        self._memray = None
        self._pause()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Holds off the marks too. Frees in other threads go unseen, so it is for after an OOM."""
        try:
            with self.lock:
                self._pause()
                yield
        finally:
            self._resume()

    def _pause(self) -> None:
        with self.lock:
            tracker, self._tracker = self._tracker, None
            if tracker:
                tracker.__exit__(None, None, None)

    def _resume(self) -> None:
        def begin() -> None:
            with self.lock, self._session.journal.attempt("record stacks"):
                self.begin()
            done.release()

        if self._tracker or not self._memray:
            return
        done = _thread.allocate_lock()
        done.acquire()
        usual = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(begin, ())
        finally:
            _thread.stack_size(usual)
        done.acquire(timeout=30)
        self._session.mark()

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if not info["generation"] or not self._memray:
            return
        with self._session.journal.attempt("pause for an import"):
            if self._importing and self._importing[0] != _thread.get_ident():
                return
            alone = _thread._count() <= 1  # The one is the probe's.
            if phase == "start":
                if info["generation"] == 2 and not self._session.collecting:
                    self._resume()
            elif self._tracker and alone and (lock := _lock_of_import(sys._getframe().f_back)):
                self._importing = _thread.get_ident(), weakref.ref(lock, self._on_imported)
                self._session.mark()
                self._pause()

    def _on_imported(self, _lock: object) -> None:
        self._importing = None
        with self._session.journal.attempt("record stacks"):
            self._resume()


def _lock_of_import(frame: FrameType | None) -> object:
    """Returns importlib's lock on the installed module that this frame helps to import, if any."""
    locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    found = None
    while frame and _installed(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in locks:
            found = locks[frame.f_globals["__name__"]]()
        frame = frame.f_back
    return found


def _installed(file: str) -> bool:
    return file.startswith(("<", _STANDARD_LIBRARY)) or "-packages/" in file


def _import_memray(lender: dict[str, str] | None) -> Any:
    """Prefers the worker's memray, because a capture is read only by the version that wrote it."""
    if lender and lender["abi"] == importlib.machinery.EXTENSION_SUFFIXES[0]:
        spec = importlib.machinery.PathFinder.find_spec("memray", [lender["folder"]])
        if spec and spec.loader and "memray" not in sys.modules:
            with contextlib.suppress(ImportError), _borrowing(lender["folder"]):
                module = sys.modules["memray"] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                module.Tracker(os.devnull)  # Making one imports more.
                return module
    return importlib.import_module("memray")


@contextlib.contextmanager
def _borrowing(folder: str) -> Iterator[None]:
    """Leaves none of the worker's other packages where the test could import them."""
    before, foreign, kept = set(sys.modules), folder not in sys.path, ""
    sys.path.append(folder)
    try:
        yield
        kept = "memray"
    finally:
        sys.path.pop()
        for name in set(sys.modules) - before:
            package = name.partition(".")[0]
            borrowed = (getattr(sys.modules[name], "__file__", None) or "").startswith(folder)
            if borrowed and package != kept and (foreign or package == "memray"):
                del sys.modules[name]
