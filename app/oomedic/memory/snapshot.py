"""What a PyTorch memory snapshot says of one device: its state at the end, and at its peak."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oomedic.errors import InputError
from oomedic.memory.record import Frame
from oomedic.memory.snapshot_file import load_snapshot

MAX_ENTRIES = 10_000_000
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".so", ".S", "??")
_OPERATORS = (re.compile(r"generated::(\w+Backward\d*)::"), re.compile(r"at::_ops::(\w+)"))

Stack = tuple[Frame, ...]
_Entry = dict[str, Any]


@dataclass
class DeviceSnapshot:
    index: int
    reserved_bytes: int = 0
    allocated_bytes: int = 0
    # Free, but inside a segment that is partly in use, so it cannot be given back.
    stranded_bytes: int = 0
    # As requested, before rounding, but never below the end. None without a trace.
    peak_bytes: int | None = None
    # The last request that was refused.
    requested_bytes: int | None = None
    # Live at the peak, or at the end if the peak is unknown. Python frames, innermost first.
    stacks: dict[Stack, int] = field(default_factory=dict)


def read_snapshot(path: Path) -> list[DeviceSnapshot]:
    """The devices that were used."""
    try:
        return _Reader().read(load_snapshot(path))
    except InputError as error:
        raise InputError(f"cannot read the snapshot {path}: {error}") from None


def _number(entry: _Entry, key: str, default: int | None = None) -> int:
    value = entry.get(key, default)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not 0 <= value < 2**64:
        raise InputError(f"an entry's {key!r} is missing, or is not a whole number of 0 or more")
    return value


def _native_frame(frames: list[_Entry]) -> tuple[str, int, str]:
    """The backward pass has no Python frames, so its step or its operator names the stack."""
    names = [name[:200] for frame in frames if isinstance(name := frame.get("name"), str)]
    found = (
        match[1] for pattern in _OPERATORS for name in names if (match := pattern.search(name))
    )
    return "(C++)", 0, next(found, "")


class _Reader:
    def __init__(self) -> None:
        self._entries = 0
        # Stacks are numbered; 0 is the empty one. A pickle can share one list among all entries.
        self._numbers: dict[tuple[tuple[str, int, str], ...], int] = {(): 0}
        self._seen: dict[int, int] = {}

    def read(self, snapshot: object) -> list[DeviceSnapshot]:
        # torch.cuda.memory_snapshot() returns the segments alone.
        top = {"segments": snapshot} if isinstance(snapshot, list) else snapshot
        if not isinstance(top, dict) or "segments" not in top:
            raise InputError("it has no 'segments', so it is not a PyTorch memory snapshot")
        segments: dict[int, list[_Entry]] = defaultdict(list)
        for segment in self._each(top["segments"], "segments"):
            segments[_number(segment, "device", 0)].append(segment)
        traces = top.get("device_traces") or []
        if not isinstance(traces, list):
            raise InputError("its 'device_traces' is not a list")
        traced = {index: trace for index, trace in enumerate(traces) if trace}
        devices = [
            self._device(index, segments[index], traced.get(index, []))
            for index in sorted({*segments, *traced})
        ]
        return [d for d in devices if d.reserved_bytes or d.peak_bytes or d.requested_bytes]

    def _each(self, entries: object, name: str) -> list[_Entry]:
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise InputError(f"its {name!r} is not a list of dictionaries")
        self._entries += len(entries) if name != "frames" else 0
        if self._entries > MAX_ENTRIES:
            raise InputError(f"it has more than {MAX_ENTRIES:,} blocks and events")
        return entries

    def _stack(self, entry: _Entry) -> int:
        # Old snapshots keep a block's frames in its history.
        history = self._each(entry.get("history") or [], "history")
        frames = entry.get("frames") or (history[0].get("frames") if history else None)
        if not frames:
            return 0
        if id(frames) not in self._seen:
            key = tuple(self._python_frames(frames)) or (_native_frame(frames),)
            self._seen[id(frames)] = self._numbers.setdefault(key, len(self._numbers))
        return self._seen[id(frames)]

    def _python_frames(self, frames: object) -> Iterator[tuple[str, int, str]]:
        for frame in self._each(frames, "frames"):
            path, line, name = frame.get("filename"), frame.get("line"), frame.get("name")
            if not path or not isinstance(path, str) or path.endswith(_NATIVE_SUFFIXES):
                continue
            number = int(line) if isinstance(line, int | float) and 0 <= line < 2**31 else 0
            # Without debugging information, native code has line 0 of some object file. Our
            # own snapshots put a remark in brackets there.
            if number or path.endswith((".py", ")")):
                yield path[-1000:], number, name[:200] if isinstance(name, str) else ""

    def _device(self, index: int, segments: list[_Entry], trace: object) -> DeviceSnapshot:
        device, live = DeviceSnapshot(index), Counter[int]()
        final: dict[int, tuple[int, int]] = {}
        for segment in segments:
            device.reserved_bytes += _number(segment, "total_size")
            address, free, in_use = _number(segment, "address", 0), 0, False
            for block in self._each(segment.get("blocks"), "blocks"):
                size, address = _number(block, "size"), _number(block, "address", address)
                if block.get("state") == "active_allocated":
                    # The trace has the sizes that were asked for, not the rounded ones.
                    stack, asked = self._stack(block), _number(block, "requested_size", size)
                    final[address] = (stack, asked)
                    live[stack] += asked
                    device.allocated_bytes += size
                if block.get("state") == "inactive":
                    free += size
                else:
                    in_use = True
                address += size
            device.stranded_bytes += free if in_use else 0
        self._rewind(device, live, final, self._each(trace, "device_traces"))
        keys = list(self._numbers)
        frames = {f: Frame(path=f[0], line=f[1], function=f[2]) for n in live for f in keys[n]}
        device.stacks = {tuple(frames[f] for f in keys[n]): size for n, size in (+live).items()}
        return device

    def _rewind(
        self,
        device: DeviceSnapshot,
        live: Counter[int],
        final: dict[int, tuple[int, int]],
        trace: list[_Entry],
    ) -> None:
        """Takes `live` back to the peak. Forwards would miss all that is older than the trace."""
        actions = {action for event in trace if isinstance(action := event.get("action"), str)}
        free = next((a for a in ("free_requested", "free_completed") if a in actions), "free")
        changes: list[tuple[int, int, int]] = []
        owners: dict[int, int] = {}
        for event in trace:
            action = event.get("action")
            if action == "oom":
                device.requested_bytes = _number(event, "size", 0)
            elif action in ("alloc", free):
                address, size = _number(event, "addr"), _number(event, "size")
                if action == "alloc":
                    owners[address] = self._stack(event)
                    changes.append((address, owners[address], size))
                else:
                    # A free's own frames say who freed the block, not who allocated it.
                    changes.append((address, owners.pop(address, 0), -size))
        if not changes:
            return
        used = device.peak_bytes = live.total()
        since = len(changes)
        for position in reversed(range(len(changes))):
            used -= changes[position][2]
            if used > device.peak_bytes:
                device.peak_bytes, since = used, position
        device.peak_bytes = max(device.peak_bytes, device.allocated_bytes)
        for address, stack, size in reversed(changes[since:]):
            if size < 0:
                final[address] = (stack, -size)
                live[stack] -= size
            else:
                owner, held = final.pop(address, (stack, size))
                live[owner] -= held
