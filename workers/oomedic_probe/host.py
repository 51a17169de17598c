"""The host meter's side in the test: VmData at each mark, and memray's capture between marks."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import re
import resource
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from oomedic_probe import layout
from oomedic_probe.holders import watch_for_errors
from oomedic_probe.tracing import Tracer

if TYPE_CHECKING:
    from oomedic_probe.session import Session

_STATUS = re.compile(rb"VmPeak:\s*(\d+).*?VmSize:\s*(\d+).*?VmData:\s*(\d+)", re.DOTALL)
_NOTABLE_MAPPING = 2**20


def hold_to(limit: int) -> None:
    """Lowers only the soft limit, so that there is a way to make room for a failure's report."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


@contextlib.contextmanager
def without_limit() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limits[1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _uncounted_mappings() -> set[tuple[int, int]]:
    """The limit counts private, writable mappings. memray records the others too."""
    found = set()
    with io.FileIO("/proc/self/maps") as maps:  # Not open(), which the test may have mocked.
        for line in maps.readall().splitlines():
            span, permissions = line.split(None, 2)[:2]
            if permissions[1:2] + permissions[3:4] != b"wp":
                start, end = (int(address, 16) for address in span.split(b"-"))
                if end - start >= _NOTABLE_MAPPING:
                    found.add((start, end))
    return found


class HostProbe:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._status = bytearray(4096)
        self._uncounted_bytes = 0
        # What the search for holders left in the heap, which is not the test's.
        self._own_bytes = 0
        self._uncounted: set[tuple[int, int]] = set()
        self._tracer = Tracer(session)
        watch_for_errors(session, "cpu", self._unmeasured)

    @contextlib.contextmanager
    def _unmeasured(self) -> Iterator[None]:
        with without_limit(), self._tracer.paused():
            before = self._read_status()[2]
            try:
                yield
            finally:
                self._own_bytes += max(self._read_status()[2] - before, 0)

    def begin(self) -> None:
        self._tracer.begin()

    def forked(self) -> None:
        self._tracer.forked()

    def mark(self, thorough: bool) -> int:
        # A shared mapping is not counted, so this works at the limit too.
        with self._tracer.lock, mmap.mmap(-1, layout.MARK_BYTES):
            traced = self._tracer.tracing
            fields: dict[str, Any] = {"traced": traced}
            try:
                peak, size, data = self._read_status()
                fields.update(peak=peak, size=size, data=data)
                if traced and abs(size - data - self._uncounted_bytes) >= _NOTABLE_MAPPING:
                    known, self._uncounted = self._uncounted, _uncounted_mappings()
                    self._uncounted_bytes = size - data
                    fields["uncounted"] = sorted(self._uncounted - known)
            finally:
                # Even without figures: marks are matched to the capture's by counting.
                self._session.journal.write("mark", **fields)
        self._tracer.stop_if_full()
        return data

    def _read_status(self) -> tuple[int, int, int]:
        descriptor = os.open("/proc/self/status", os.O_RDONLY)
        try:
            os.readv(descriptor, [self._status])
        finally:
            os.close(descriptor)
        match = _STATUS.search(self._status)
        if not match:
            raise OSError("/proc/self/status has no VmPeak, VmSize and VmData")
        peak, size, data = (int(kib) * 1024 for kib in match.groups())
        return peak, size - self._own_bytes, data - self._own_bytes

    def stop(self) -> None:
        self._tracer.stop()
