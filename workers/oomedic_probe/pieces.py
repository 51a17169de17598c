"""Packs an allocator snapshot into a piece of history: its state, and the trace that is new.

Frames and stacks are numbered once for each process, because written out they would make a
snapshot some thirty times larger.
"""

from __future__ import annotations

from typing import Any

TRACE_ENTRIES = 50_000
# Each snapshot converts the ticks of the trace to times anew, and a little differently.
_CLOCK_ERROR_US = 20_000
_SEGMENT_KEYS = (
    "device",
    "address",
    "total_size",
    "allocated_size",
    "active_size",
    "requested_size",
    "stream",
    "segment_type",
    "segment_pool_id",
    "is_expandable",
)


def _is_private(entry: dict[str, Any]) -> int:
    return int(any(entry.get("pool_id") or ()))


def _identity(entry: dict[str, Any]) -> tuple[Any, ...]:
    address = entry.get("addr", entry.get("device_free"))
    return entry["action"], address, entry["size"], entry.get("time_us") or 0


class Packer:
    def __init__(self) -> None:
        self._frames: dict[tuple[str, int, str], int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._last: dict[int, tuple[Any, ...]] = {}
        self._written = (0, 0)

    def pack(self, snapshot: dict[str, Any], most: int) -> dict[str, Any]:
        """Keeps at most `most` entries of each device's trace."""
        # A snapshot shares its frames and their lists, so ids are quick keys while it is alive.
        lists: dict[int, int] = {}
        seen: dict[tuple[int, ...], int] = {}

        def stack(owner: dict[str, Any]) -> int:
            frames = owner.get("frames") or ()
            if id(frames) not in lists:
                key = tuple(map(id, frames))
                if key not in seen:
                    seen[key] = self._number(frames)
                lists[id(frames)] = seen[key]
            return lists[id(frames)]

        segments = []
        for segment in snapshot["segments"]:
            blocks = [
                [block["size"], block.get("requested_size", 0), block["state"], stack(block)]
                for block in segment["blocks"]
            ]
            fields = {key: segment[key] for key in _SEGMENT_KEYS if key in segment}
            segments.append({**fields, "blocks": blocks})
        overrun, traces = [], []
        for device, trace in enumerate(snapshot["device_traces"]):
            start = self._first_new(device, trace)
            if start is None or len(trace) - start > most:
                overrun.append(device)
            traces.append(
                [
                    [*_identity(entry), stack(entry), _is_private(entry)]
                    for entry in trace[start:][-most:]
                    # free_completed says the same, when the block can be used again.
                    if entry["action"] != "free_requested"
                ]
            )
        frames, stacks = self._written
        self._written = len(self._frames), len(self._stacks)
        return {
            "frames": list(self._frames)[frames:],
            "stacks": list(self._stacks)[stacks:],
            "segments": segments,
            "traces": traces,
            "overrun": overrun,
        }

    def _number(self, frames: Any) -> int:
        known = self._frames
        numbers = tuple(
            known.setdefault((frame["filename"], frame["line"], frame["name"]), len(known))
            for frame in frames
        )
        return self._stacks.setdefault(numbers, len(self._stacks))

    def _first_new(self, device: int, trace: list[Any]) -> int | None:
        """The trace is a ring. Returns None if it no longer reaches back to the last piece."""
        last = self._last.pop(device, None)
        if trace:
            self._last[device] = _identity(trace[-1])
        if last is None:
            return 0 if len(trace) < TRACE_ENTRIES else None
        alike = []
        for index in reversed(range(len(trace))):
            entry = trace[index]
            late = (entry.get("time_us") or 0) - last[3]
            if late < -_CLOCK_ERROR_US:
                break
            if late < _CLOCK_ERROR_US and _identity(entry)[:3] == last[:3]:
                alike.append((abs(late), -index))
        return 1 - min(alike)[1] if alike else None
