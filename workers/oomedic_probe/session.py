"""The probe's life in one process: its start, its sampling thread, forks and the exit."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from oomedic_probe import layout, output
from oomedic_probe.cuda import CudaProbe
from oomedic_probe.host import HostProbe, hold_to
from oomedic_probe.imports import CheckoutFinder
from oomedic_probe.journal import Journal, now
from oomedic_probe.presence import Presence, ask_others

_SHORTEST_INTERVAL = 0.02
_LONGEST_INTERVAL = 0.25
# The usual 8 MiB would count against the limit.
_STACK_BYTES = 2**20
_UNASKED = contextlib.nullcontext(False)
_current: Session | None = None
_exit, _kill, _killpg = os._exit, os.kill, os.killpg
_FATAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGQUIT)


def start() -> Session | None:
    """Returns this process's session, or None outside a trial."""
    global _current
    if _current is None and os.environ.get(layout.VARIABLE):
        _current = Session(Path(os.environ[layout.VARIABLE]))
    return _current


def _finish_and_exit(status: int) -> NoReturn:
    """multiprocessing's children leave through os._exit, which skips atexit."""
    try:
        if _current:
            _current.finish()
    finally:
        _exit(status)


def _before_signal(number: int, *, to_self: bool) -> None:
    """Tests kill their servers, which then have no chance to write what they did last."""
    if _current and number in _FATAL_SIGNALS:
        if to_self:
            _current.mark(thorough=True)
        else:
            _current.ask_others()


def _mark_and_kill(pid: int, number: int, /) -> None:
    _before_signal(number, to_self=pid in (os.getpid(), 0, -os.getpgrp()))
    _kill(pid, number)


def _mark_and_killpg(group: int, number: int, /) -> None:
    _before_signal(number, to_self=group in (0, os.getpgrp()))
    _killpg(group, number)


class Session:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.orders: dict[str, Any] = json.loads((scratch / layout.ORDERS).read_bytes())
        self.probe: HostProbe | CudaProbe | None = None
        self._open_journal()
        if self.orders["limit"]:
            hold_to(self.orders["limit"])
        finder = CheckoutFinder(self.orders["checkout"], self.orders["packages"], self)
        sys.meta_path.insert(0, finder)
        # What comes before pytest is a launcher, or pytest's own imports: slow to trace, and dull.
        with contextlib.suppress(FileNotFoundError):
            trial_output = (scratch / layout.PYTEST_STARTED).read_text()
            output.copy_if_redirected(self, trial_output)
            self.measure()

    def _open_journal(self) -> None:
        self._pid = os.getpid()
        self._lock = _thread.allocate_lock()
        self._finished = False
        # Whether this is pytest, and no test has begun.
        self.collecting = False
        self._presence: Presence | None = None
        self.journal = Journal(self.scratch)
        command = getattr(sys, "orig_argv", None) or getattr(sys, "argv", [])
        self.journal.write("start", pid=self._pid, command=[word[:200] for word in command[:4]])

    def measure(self) -> None:
        if self.probe or not self.orders["meter"]:
            return
        with self.journal.attempt("start"):
            self.probe = HostProbe(self) if self.orders["meter"] == "host" else CudaProbe(self)
            atexit.register(self.finish)
            os.register_at_fork(after_in_child=self._forked)
            os._exit = _finish_and_exit
            if isinstance(self.probe, CudaProbe):
                os.kill, os.killpg = _mark_and_kill, _mark_and_killpg
            self._start_thread()

    def listen(self) -> Presence:
        """Makes this process one that others ask for their thorough marks."""
        self._presence = self._presence or Presence(self.journal.stem)
        return self._presence

    def mark(self, *, thorough: bool = False) -> int | None:
        """Records the memory in use now, and returns it if it is known here.

        A thorough mark is taken in every process that listens, too.
        """
        used = self._mark_here(thorough)
        if thorough:
            self.ask_others()
        return used

    def ask_others(self) -> None:
        with self.journal.attempt("ask the other processes"):
            ask_others(self.scratch, self._presence)

    def _mark_here(self, thorough: bool) -> int | None:
        # With a timeout, because a signal's handler can get here while its own thread holds it.
        if self.probe and self._lock.acquire(timeout=10):
            try:
                if not self._finished:
                    with self.journal.attempt("read the memory in use"):
                        return self.probe.mark(thorough)
            finally:
                self._lock.release()
        return None

    def finish(self) -> None:
        if self.probe and not self._finished and self._pid == os.getpid():
            self._mark_here(thorough=True)
            self._finished = True
            self.journal.write("finish")
            with self.journal.attempt("stop"):
                self.probe.stop()
                if self._presence:
                    self._presence.close()

    def _forked(self) -> None:
        if self.probe and not self._finished:
            if self._presence:
                self._presence.close()
            self._open_journal()
            self.journal.write("forked")
            with self.journal.attempt("follow a fork"):
                self.probe.forked()
                self._start_thread()

    def _start_thread(self) -> None:
        # A bare thread is not in threading.enumerate(), where checks for leaked threads look.
        ready = _thread.allocate_lock()
        ready.acquire()
        usual = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(self._sample, (ready, time.sleep))
        finally:
            _thread.stack_size(usual)
        ready.acquire(timeout=30)

    def _sample(self, ready: _thread.LockType, sleep: Any) -> None:
        assert self.probe
        with self.journal.attempt("record stacks"):
            self.probe.begin()
        self.mark()
        ready.release()
        started, orders = now(), self.scratch / layout.ORDERS
        while not self._finished:
            with contextlib.suppress(Exception):
                sleep(min(max((now() - started) / 1000, _SHORTEST_INTERVAL), _LONGEST_INTERVAL))
                with self._presence.answering() if self._presence else _UNASKED as asked:
                    self._mark_here(thorough=asked)
                # In a container or on another node, no signal of the worker's may reach us.
                if self.orders["wrapped"] and not os.access(orders, os.F_OK):
                    _exit(1)
