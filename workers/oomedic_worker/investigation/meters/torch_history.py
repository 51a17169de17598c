"""Joins the pieces of one process's allocator history into events, and rebuilds a snapshot.

A piece is the allocator's state with the trace that led to it. The trace is a ring, so there may
be a gap before it. Replaying it backwards gives the state at its start, whatever came before.
"""

import bisect
import itertools
import math
import pickle
from collections import Counter
from collections.abc import Iterator
from typing import Any

from oomedic.memory.events import Event
from oomedic_probe import layout
from oomedic_worker.investigation.meters.journals import Entry, Journal, read_entries
from oomedic_worker.investigation.meters.segments import Level, Segments
from oomedic_worker.investigation.meters.stacks import RawFrame, Stacks

# By address: the stack's number and the requested size.
_Live = dict[int, tuple[int, int]]
_MAPPED = {"segment_map": 1, "segment_unmap": -1}
# These may have been under way since the entry before, and are the doubt of that name till done.
_SLOW = {"segment_alloc": "more", "segment_map": "more", "segment_unmap": "less"}
_SLOW_SECONDS = 0.05


class TorchHistory:
    def __init__(self, journal: Journal, device: int, stacks: Stacks, started: float) -> None:
        self.events: list[Event] = []
        self.levels: list[Level] = []
        # The times that no trace covers, in order. The last is from the last piece on.
        self.gaps: list[tuple[float, float]] = []
        # The piece taken at the last OOM, and the one that held most.
        self.at_oom: Entry | None = None
        self.fullest: Entry | None = None
        self.ends_when_asked = False
        self._device, self._stacks, self._started = device, stacks, started
        self._frames: list[RawFrame] = []
        self._raw: list[list[int]] = []
        self._numbers: list[tuple[int, bool]] = []
        self._live: _Live = {}
        self._idle_private: list[tuple[float, int]] = []
        self._time: float = journal.entries[0]["time"]
        most = -1
        for piece in read_entries(journal.path.with_suffix(layout.HISTORY)):
            self._read(piece)
            self.ends_when_asked = piece["reason"] == "asked"
            if piece["reason"] == "oom":
                self.at_oom = piece
            if (held := sum(size for _, size in self._live.values())) > most:
                most, self.fullest = held, piece
        self.has_gaps = bool(self.gaps)
        self.gaps.append((self._time, math.inf))

    def end(self, time: float) -> None:
        """Frees all that is live, when the process has died."""
        self._time = max(self._time, time)
        self._jump({})

    def idle_private_bytes(self, time: float) -> int | None:
        """Returns what private pools held unused at the last piece before that time."""
        index = bisect.bisect(self._idle_private, time, key=lambda pair: pair[0])
        return self._idle_private[max(index - 1, 0)][1] if self._idle_private else None

    def _segments(self, piece: Entry) -> list[Entry]:
        return [segment for segment in piece["segments"] if segment["device"] == self._device]

    def _trace(self, piece: Entry) -> list[list[Any]]:
        return list(piece["traces"][self._device]) if self._device < len(piece["traces"]) else []

    def _read(self, piece: Entry) -> None:
        self._frames += map(tuple, piece["frames"])
        for stack in piece["stacks"]:
            self._raw.append(stack)
            self._numbers.append(self._stacks.number(self._frames[frame] for frame in stack))
        trace, covered = self._trace(piece), self._time
        state, segments = self._before(piece, trace)
        if self._device in piece["overrun"]:
            self._advance(trace[0][3] if trace else None, piece)
            self.gaps.append((covered, self._time))
        self._jump(state)
        self.levels.append(segments.level(self._time))
        private = {each["address"] for each in self._segments(piece) if _is_private(each)}
        for action, address, size, time_us, stack, pooled in trace:
            was = self._time
            self._advance(time_us, piece)
            if action in _SLOW and self._time - was > _SLOW_SECONDS:
                self.levels.append(segments.level(was)._replace(**{_SLOW[action]: size}))
            if action == "alloc":
                number, working = self._numbers[stack]
                state[address] = number, size
                self._add(number, size, size * working)
                segments.use(address, size, 1)
            elif action == "free_completed" and (block := state.pop(address, None)):
                self._add(block[0], -block[1])
                segments.use(address, block[1], -1)
            elif action == "segment_alloc":
                segments.add(address, size, pooled or address in private)
            elif action == "segment_free":
                segments.remove(address)
            else:
                segments.map(size * _MAPPED.get(action, 0))
            if (level := segments.level(self._time))[1:] != self.levels[-1][1:]:
                self.levels.append(level)
        self._time = max(self._time, piece["taken"])
        self._idle_private.append((self._time, sum(map(_idle_private, self._segments(piece)))))

    def _before(self, piece: Entry, trace: list[list[Any]]) -> tuple[_Live, Segments]:
        """Returns the blocks and the segments that there were when the trace began."""
        final = self._segments(piece)
        state: _Live = {
            address: (self._numbers[stack][0], requested or size)
            for segment in final
            for address, (size, requested, kind, stack) in _blocks(segment)
            if kind != "inactive"
        }
        expandable = [each for each in final if each.get("is_expandable")]
        segments = Segments(
            sum(each["total_size"] for each in expandable), sum(map(_idle_private, expandable))
        )
        for each in final:
            if not each.get("is_expandable"):
                segments.add(each["address"], each["total_size"], _is_private(each))
        for action, address, size, _, stack, pooled in reversed(trace):
            if action == "alloc":
                state.pop(address, None)
            elif action == "free_completed":
                # With context="alloc", a free carries the stack that allocated the block.
                state[address] = self._numbers[stack][0], size
            elif action == "segment_alloc":
                segments.remove(address)
            elif action == "segment_free":
                segments.add(address, size, pooled)
            else:
                segments.map(-size * _MAPPED.get(action, 0))
        for address, (_, size) in state.items():
            segments.use(address, size, 1)
        return state, segments

    def _advance(self, time_us: int | None, piece: Entry) -> None:
        stated = time_us / 1e6 if time_us else piece["taken"]
        self._time = max(self._time, min(stated, piece["time"]))

    def _add(self, stack: int, change: int, activity: int = 0) -> None:
        self.events.append(Event(self._time - self._started, stack, change, activity))

    def _jump(self, state: _Live) -> None:
        changes: Counter[int] = Counter()
        for sign, live in ((-1, self._live), (1, state)):
            for stack, size in live.values():
                changes[stack] += sign * size
        # Falls first, or the sum would pass through a peak that never was.
        for stack, change in sorted(changes.items(), key=lambda pair: pair[1]):
            if change:
                self._add(stack, change)
        self._live = state

    def snapshot(self, piece: Entry) -> bytes:
        """In the layout of torch.cuda.memory._dump_snapshot, with no home path in it."""
        frames = [
            {"filename": place[0], "line": line, "name": function} if place else None
            for file, line, function in self._frames
            for place in [self._stacks.place(file)]
        ]
        stacks = [[frames[frame] for frame in stack if frames[frame]] for stack in self._raw]
        segments = [
            segment
            | {"device": 0, "segment_pool_id": tuple(segment.get("segment_pool_id", (0, 0)))}
            | {"frames": [], "blocks": [_block(*block, stacks) for block in _blocks(segment)]}
            for segment in self._segments(piece)
        ]
        trace = [
            {"action": step, "size": size, "stream": 0, "frames": stacks[stack]}
            | {"device_free" if action == "oom" else "addr": address}
            | ({"time_us": time_us} if time_us else {})
            for action, address, size, time_us, stack, _ in self._trace(piece)
            for step in (["free_requested", action] if action == "free_completed" else [action])
        ]
        return pickle.dumps({"segments": segments, "device_traces": [trace]}, protocol=4)


def _is_private(segment: Entry) -> bool:
    return any(segment.get("segment_pool_id", ()))


def _idle_private(segment: Entry) -> int:
    """Returns what a private pool keeps unused, and the statistics do not count as split."""
    split = segment["active_size"] and not segment.get("is_expandable")
    idle: int = segment["total_size"] - segment["active_size"]
    return idle if _is_private(segment) and not split else 0


def _blocks(segment: Entry) -> Iterator[tuple[int, list[Any]]]:
    sizes = (block[0] for block in segment["blocks"])
    addresses = itertools.accumulate(sizes, initial=segment["address"])
    return zip(addresses, segment["blocks"], strict=False)


def _block(address: int, block: list[Any], stacks: list[list[Any]]) -> Entry:
    size, requested, state, stack = block
    return {
        "address": address,
        "size": size,
        "requested_size": requested,
        "state": state,
        "frames": stacks[stack],
    }
