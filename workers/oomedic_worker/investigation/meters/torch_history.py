"""Joins the pieces of one process's allocator history into events, and rebuilds a snapshot.

A piece is the allocator's state with the trace that led to it. The trace is a ring, so there may
be a gap before it. Replaying it backwards gives the state at its start, whatever came before.
"""

import itertools
import pickle
from collections import Counter
from collections.abc import Iterator
from typing import Any

from oomedic.memory.replay import Event
from oomedic_probe import layout
from oomedic_worker.investigation.meters.journals import Entry, Journal, read_entries
from oomedic_worker.investigation.meters.stacks import RawFrame, Stacks

# By address: the stack's number and the requested size.
_Live = dict[int, tuple[int, int]]


class TorchHistory:
    def __init__(self, journal: Journal, device: int, stacks: Stacks, started: float) -> None:
        self.events: list[Event] = []
        # The piece taken at the last OOM, and the one that held most.
        self.at_oom: Entry | None = None
        self.fullest: Entry | None = None
        self.has_gaps = False
        self._device, self._stacks, self._started = device, stacks, started
        self._frames: list[RawFrame] = []
        self._raw: list[list[int]] = []
        self._numbers: list[tuple[int, bool]] = []
        self._live: _Live = {}
        self._time = journal.entries[0]["time"]
        most = -1
        for piece in read_entries(journal.path.with_suffix(layout.HISTORY)):
            self._read(piece)
            if piece["reason"] == "oom":
                self.at_oom = piece
            if (held := sum(size for _, size in self._live.values())) > most:
                most, self.fullest = held, piece
        self._time = max(self._time, journal.entries[-1]["time"])
        self._jump({})

    def _segments(self, piece: Entry) -> list[Entry]:
        return [segment for segment in piece["segments"] if segment["device"] == self._device]

    def _trace(self, piece: Entry) -> list[list[Any]]:
        return list(piece["traces"][self._device]) if self._device < len(piece["traces"]) else []

    def _read(self, piece: Entry) -> None:
        self._frames += map(tuple, piece["frames"])
        for stack in piece["stacks"]:
            self._raw.append(stack)
            self._numbers.append(self._stacks.number(self._frames[frame] for frame in stack))
        state: _Live = {
            address: (self._numbers[stack][0], requested or size)
            for segment in self._segments(piece)
            for address, (size, requested, kind, stack) in _blocks(segment)
            if kind != "inactive"
        }
        trace = [entry for entry in self._trace(piece) if entry[0] in ("alloc", "free_completed")]
        for action, address, size, _, stack in reversed(trace):
            if action == "alloc":
                state.pop(address, None)
            else:
                # With context="alloc", a free carries the stack that allocated the block.
                state[address] = self._numbers[stack][0], size
        self.has_gaps |= self._device in piece["overrun"]
        self._advance(trace[0][3] if trace else None, piece)
        self._jump(state)
        for action, address, size, time_us, stack in trace:
            self._advance(time_us, piece)
            if action == "alloc":
                number, working = self._numbers[stack]
                state[address] = number, size
                self._add(number, size, size * working)
            elif block := state.pop(address, None):
                self._add(block[0], -block[1])

    def _advance(self, time_us: int | None, piece: Entry) -> None:
        stated = time_us / 1e6 if time_us else piece["time"]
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
            for action, address, size, time_us, stack in self._trace(piece)
            for step in (["free_requested", action] if action == "free_completed" else [action])
        ]
        return pickle.dumps({"segments": segments, "device_traces": [trace]}, protocol=4)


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
