"""Reads one process's memray capture, and ties it to the VmData that the probe saw.

memray sees every spike, but counts what was asked of malloc and mmap. The limit counts VmData,
which also holds thread stacks and malloc's slack, and leaves out shared and read-only mappings.
At each mark both are known, and their difference goes to the site without a stack.
"""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oomedic.memory.replay import REMAINDER, Event, quantum_bytes
from oomedic_probe.layout import MARK_BYTES
from oomedic_worker.investigation.meters.journals import Entry
from oomedic_worker.investigation.meters.stacks import Stacks

# Smaller allocations are added up by stack until they reach this.
_LARGEST_GRAIN = 2**16


@dataclass(slots=True)
class _Change:
    stack: int
    size: int
    activity: int = 0


@dataclass(slots=True)
class _Mapping:
    end: int
    stack: int
    # memray's stack and the size. Mappings of one kind are all counted, or none is.
    kind: tuple[int, int]


class _Reader:
    def __init__(self, stacks: Stacks, marks: Sequence[Entry], grain: int) -> None:
        self.changes: list[_Change] = []
        # For each mark, the changes that had happened when it opened and when it closed.
        self.spans: list[tuple[int, int]] = []
        self._stacks, self._marks, self._grain = stacks, marks, grain
        self._numbers: dict[int, tuple[int, bool]] = {}
        self._mappings: dict[int, _Mapping] = {}
        self._starts: list[int] = []
        self._opened = 0
        self._by_kind: dict[tuple[int, int], list[_Change]] = defaultdict(list)
        self._uncounted: set[tuple[int, int]] = set()

    def read(self, path: Path) -> None:
        import memray

        kinds = memray.AllocatorType
        free, mapped, unmapped = int(kinds.FREE), int(kinds.MMAP), int(kinds.MUNMAP)
        # By stack: the bytes gained and the bytes allocated since its last change.
        tallies: dict[int, list[Any]] = {}
        blocks: dict[int, tuple[list[Any], int]] = {}
        grain, resized = self._grain, int(kinds.REALLOC)
        # memray writes a realloc as a free and an allocation, but the memory was never let go.
        freed: list[Any] | None = None
        with memray.FileReader(path) as reader:
            for record in reader.get_allocation_records():
                kind = record.allocator
                if freed is not None:
                    if kind != resized or tallies.get(record.stack_id) is not freed:
                        self._settle(freed)
                    freed = None
                if kind == free:
                    if block := blocks.pop(record.address, None):
                        tally = block[0]
                        tally[0] -= block[1]
                        if tally[0] <= -grain:
                            freed = tally
                elif kind == mapped:
                    self._map(record)
                elif kind == unmapped:
                    self._unmap(record.address, record.size)
                else:
                    key, size = record.stack_id, record.size
                    tally = tallies.get(key) or tallies.setdefault(key, [0, 0, record])
                    blocks[record.address] = tally, size
                    tally[0] += size
                    tally[1] += size
                    if tally[1] >= grain:
                        self._settle(tally)

    def _number(self, record: Any) -> tuple[int, bool]:
        if record.stack_id not in self._numbers:
            frames = ((file, line, function) for function, file, line in record.stack_trace())
            self._numbers[record.stack_id] = self._stacks.number(frames)
        return self._numbers[record.stack_id]

    def _settle(self, tally: list[Any]) -> None:
        stack, working = self._number(tally[2])
        self.changes.append(_Change(stack, tally[0], tally[1] * working))
        tally[0] = tally[1] = 0

    def _map(self, record: Any) -> None:
        if record.size == MARK_BYTES:
            self._opened = len(self.changes)
            return
        self._unmap(record.address, record.size)  # MAP_FIXED replaces what was there.
        stack, working = self._number(record)
        mapping = _Mapping(record.address + record.size, stack, (record.stack_id, record.size))
        self._change(mapping, record.size, record.size * working)
        self._add(record.address, mapping)

    def _change(self, mapping: _Mapping, size: int, activity: int = 0) -> None:
        if mapping.kind not in self._uncounted:
            self.changes.append(_Change(mapping.stack, size, activity))
            self._by_kind[mapping.kind].append(self.changes[-1])

    def _add(self, start: int, mapping: _Mapping) -> None:
        bisect.insort(self._starts, start)
        self._mappings[start] = mapping

    def _overlapping(self, start: int, end: int) -> list[int]:
        first = max(bisect.bisect_right(self._starts, start) - 1, 0)
        found = self._starts[first : bisect.bisect_left(self._starts, end)]
        return [each for each in found if self._mappings[each].end > start]

    def _remove(self, start: int) -> _Mapping:
        del self._starts[bisect.bisect_left(self._starts, start)]
        return self._mappings.pop(start)

    def _unmap(self, start: int, size: int) -> None:
        if size == MARK_BYTES:
            self._close_mark()
            return
        end = start + size
        for found in self._overlapping(start, end):
            mapping = self._remove(found)
            self._change(mapping, max(found, start) - min(mapping.end, end))
            if found < start:
                self._add(found, _Mapping(start, mapping.stack, mapping.kind))
            if mapping.end > end:
                self._add(end, mapping)

    def _close_mark(self) -> None:
        if len(self.spans) < len(self._marks):
            for start, end in self._marks[len(self.spans)].get("uncounted", ()):
                for found in self._overlapping(start, end):
                    mapping = self._mappings[found]
                    if 2 * (min(mapping.end, end) - max(found, start)) > mapping.end - found:
                        self._uncounted.add(mapping.kind)
                        for change in self._by_kind.pop(mapping.kind, ()):
                            change.size = change.activity = 0
            self.spans.append((self._opened, len(self.changes)))


def read_capture(
    path: Path, marks: Sequence[Entry], stacks: Stacks, capacity: int, started: float
) -> list[Event]:
    """Events whose running sum is VmData, with seconds since `started`."""
    reader = _Reader(stacks, marks, min(quantum_bytes(capacity), _LARGEST_GRAIN))
    reader.read(path)
    changes = reader.changes
    heap = [0]
    for change in changes:
        heap.append(heap[-1] + change.size)
    # Where each mark stands among the changes, its time, and VmData less memray's count.
    points: list[tuple[int, float, int]] = []
    difference = 0
    for (opened, closed), mark in zip(reader.spans, marks, strict=False):
        if "data" in mark:
            # The test ran on while VmData was read, so the difference is known only to a range.
            during = heap[opened : closed + 1]
            low, high = mark["data"] - max(during), mark["data"] - min(during)
            difference = min(max(difference, low), high)
            points.append((closed, mark["time"] - started, difference))
    if not points:
        return []
    # What a killed process did after its last mark.
    points.append((len(changes), points[-1][1] + 0.01, difference))
    events: list[Event] = []
    done, then, applied = 0, points[0][1], 0
    for upto, seconds, difference in points:
        # A rise is put after the interval's changes and a fall before them, so that neither is
        # added to a spike that it did not coincide with.
        if difference < applied:
            events.append(Event(then, REMAINDER, difference - applied))
        pace = (seconds - then) / (upto - done + 1)
        for number, change in enumerate(changes[done:upto], 1):
            events.append(Event(then + pace * number, change.stack, change.size, change.activity))
        events.append(Event(seconds, REMAINDER, max(difference - applied, 0)))
        done, then, applied = upto, seconds, difference
    return events
