"""Reads one process's memray captures, and ties them to the VmData that the probe saw.

memray sees every spike, but counts what was asked of malloc and mmap. The limit counts VmData,
which also holds thread stacks and malloc's slack, and leaves out shared and read-only mappings.
At each mark both are known, and their difference goes to the site without a stack.
"""

import bisect
import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from oomedic.memory.events import REMAINDER, Event, quantum_bytes
from oomedic_probe.layout import MARK_BYTES
from oomedic_worker.investigation.meters.journals import Entry, Journal
from oomedic_worker.investigation.meters.stacks import UNATTRIBUTED, Stacks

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
    # The stack and the size. Mappings of one kind are all counted, or none is.
    kind: tuple[int, int]


class _Reader:
    def __init__(self, stacks: Stacks, grain: int) -> None:
        self.changes: list[_Change] = []
        # Each mark, with the changes that had happened when it opened and when it closed.
        self.spans: list[tuple[Entry, int, int]] = []
        self._stacks, self._grain = stacks, grain
        self._marks: deque[Entry] = deque()
        # By address: the tally of the block's stack, and its size.
        self._blocks: dict[int, tuple[list[Any], int]] = {}
        self._mappings: dict[int, _Mapping] = {}
        self._starts: list[int] = []
        self._opened = 0
        self._by_kind: dict[tuple[int, int], list[_Change]] = defaultdict(list)
        self._uncounted: set[tuple[int, int]] = set()

    def read(self, path: Path, marks: Sequence[Entry]) -> None:
        """Takes the marks from this capture's start to the next one's."""
        self._marks = deque(mark for mark in marks if mark["traced"])
        self._read_records(path)
        end = len(self.changes)
        self.spans += [(mark, end, end) for mark in marks if not mark["traced"]]

    def _read_records(self, path: Path) -> None:
        import memray

        # An open capture ends in padding, which memray reports as an error on the terminal.
        memray.set_log_level(logging.CRITICAL)  # type: ignore[attr-defined]
        kinds = memray.AllocatorType
        free, mapped, unmapped = int(kinds.FREE), int(kinds.MMAP), int(kinds.MUNMAP)
        # By stack: the bytes gained and the bytes allocated since its last change, a record of
        # it, and its number once that is known.
        tallies: dict[int, list[Any]] = {}
        blocks, grain, resized = self._blocks, self._grain, int(kinds.REALLOC)
        # memray writes a realloc as a free and an allocation, but the memory was never let go.
        freed: list[Any] | None = None
        with memray.FileReader(path) as reader:
            for record in reader.get_allocation_records():
                kind = record.allocator
                if freed is not None:
                    if kind != resized or tallies.get(record.stack_id) is not freed:
                        self._settle_free(freed)
                    freed = None
                if kind == free:
                    if block := blocks.pop(record.address, None):
                        tally = block[0]
                        tally[0] -= block[1]
                        if tally[0] <= -grain:
                            freed = tally
                elif kind == mapped:
                    self._map(tallies.setdefault(record.stack_id, [0, 0, record, None]), record)
                elif kind == unmapped:
                    self._unmap(record.address, record.size)
                else:
                    key, size = record.stack_id, record.size
                    tally = tallies.get(key) or tallies.setdefault(key, [0, 0, record, None])
                    blocks[record.address] = tally, size
                    tally[0] += size
                    tally[1] += size
                    if tally[1] >= grain:
                        self._settle(tally)

    def _number(self, tally: list[Any]) -> tuple[int, bool]:
        if tally[3] is None:
            frames = ((file, line, function) for function, file, line in tally[2].stack_trace())
            tally[3] = self._stacks.number(frames)
        number: tuple[int, bool] = tally[3]
        return number

    def _settle(self, tally: list[Any]) -> None:
        stack, working = self._number(tally)
        self.changes.append(_Change(stack, tally[0], tally[1] * working))
        tally[0] = tally[1] = 0

    def _settle_free(self, tally: list[Any]) -> None:
        """What it allocated earlier waits, or a backward pass would seem to run forward code."""
        self.changes.append(_Change(self._number(tally)[0], tally[0]))
        tally[0] = 0

    def _map(self, tally: list[Any], record: Any) -> None:
        if record.size == MARK_BYTES:
            self._opened = len(self.changes)
            return
        self._unmap(record.address, record.size)  # MAP_FIXED replaces what was there.
        stack, working = self._number(tally)
        mapping = _Mapping(record.address + record.size, stack, (stack, record.size))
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
        if self._marks:
            mark = self._marks.popleft()
            for start, end in mark.get("uncounted", ()):
                for found in self._overlapping(start, end):
                    mapping = self._mappings[found]
                    if 2 * (min(mapping.end, end) - max(found, start)) > mapping.end - found:
                        self._uncounted.add(mapping.kind)
                        for change in self._by_kind.pop(mapping.kind, ()):
                            change.size = change.activity = 0
            self.spans.append((mark, self._opened, len(self.changes)))


def read_capture(journal: Journal, stacks: Stacks, capacity: int, started: float) -> list[Event]:
    """Returns events whose running sum is VmData, with seconds since `started`."""
    captures: list[tuple[str, list[Entry]]] = []
    for entry in journal.entries:
        if entry["event"] == "capture":
            captures.append((entry["name"], []))
        elif entry["event"] == "mark" and captures:
            captures[-1][1].append({**entry, "capture": len(captures)})
    reader = _Reader(stacks, min(quantum_bytes(capacity), _LARGEST_GRAIN))
    for name, marks in captures:
        reader.read(journal.path.with_name(name), marks)
    return _events(reader.changes, _points(reader, capacity, started))


class _Point(NamedTuple):
    """Where a mark stands among the changes, and what it says of them."""

    position: int
    seconds: float
    # VmData less memray's count.
    difference: int
    # VmData was never above this since the mark before.
    ceiling: int
    # What changed since the mark before was not traced: an import, or the process's start.
    untraced: bool = False


def _points(reader: _Reader, capacity: int, started: float) -> list[_Point]:
    heap = list(accumulate((change.size for change in reader.changes), initial=0))
    spans = [span for span in reader.spans if "data" in span[0]]
    points: list[_Point] = []
    difference = 0
    for number, (mark, opened, closed) in enumerate(spans):
        earlier, later = spans[max(number - 1, 0)][0], spans[min(number + 1, len(spans) - 1)][0]
        # The test ran on while VmData was read, so the difference is known only to a range.
        during = heap[opened : closed + 1]
        low, high = mark["data"] - max(during), mark["data"] - min(during)
        difference = min(max(difference, low), high)
        # A spike in that time may have come after the reading, and then only the next one has it.
        peak = (later if closed > opened else mark)["peak"]
        ceiling = peak - min(each["size"] - each["data"] for each in (earlier, mark))
        untraced = not points or not mark["traced"] or earlier["capture"] != mark["capture"]
        seconds = mark["time"] - started
        points.append(_Point(closed, seconds, difference, min(ceiling, capacity), untraced))
    if points:
        # What a killed process did after its last mark.
        points.append(_Point(len(heap) - 1, points[-1].seconds + 0.01, difference, capacity))
    return points


def _events(changes: Sequence[_Change], points: Sequence[_Point]) -> list[Event]:
    events: list[Event] = []
    done = applied = heap = 0
    for earlier, point in pairwise([*points[:1], *points]):
        other = UNATTRIBUTED if point.untraced else REMAINDER
        # A rise is put after the interval's changes and a fall before them, so that neither is
        # added to a spike that it did not coincide with.
        if point.difference < applied:
            events.append(Event(earlier.seconds, other, point.difference - applied))
            applied = point.difference
        pace = (point.seconds - earlier.seconds) / (point.position - done + 1)
        for number, change in enumerate(changes[done : point.position], 1):
            seconds = earlier.seconds + pace * number
            heap += change.size
            if (reused := heap + applied - point.ceiling) > 0:
                # malloc took space that the heap already had.
                events.append(Event(seconds, REMAINDER, -reused))
                applied -= reused
            events.append(Event(seconds, change.stack, change.size, change.activity))
        rise = min(point.difference, point.ceiling - heap) - applied
        events.append(Event(point.seconds, other, rise))
        done, applied = point.position, applied + rise
    return events
