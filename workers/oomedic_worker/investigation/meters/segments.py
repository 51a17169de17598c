"""Follows the segments of PyTorch's allocator, to tell what it could give back from what not."""

import bisect
from dataclasses import dataclass
from typing import NamedTuple


class Level(NamedTuple):
    """An allocator's hold on the device, from this time on."""

    time: float
    reserved: int
    # What it could not give back: allocated, split off a block in use, or in a private pool.
    firm: int
    # How much more or less the driver may count meanwhile: between two readings, or during a
    # slow call that the trace shows only when it is done.
    more: int = 0
    less: int = 0

    @property
    def is_exact(self) -> bool:
        return not (self.more or self.less)


@dataclass
class _Segment:
    size: int
    private: bool
    blocks: int = 0

    @property
    def firm(self) -> int:
        return self.size if self.private or self.blocks else 0


class Segments:
    """A segment is firm while any block of it is in use. An expandable one frees by the page."""

    def __init__(self, mapped: int, idle_private: int) -> None:
        """`mapped` is the size of the expandable segments, and `idle_private` a part of it."""
        self._starts: list[int] = []
        self._segments: dict[int, _Segment] = {}
        self._reserved, self._firm = mapped, idle_private

    def level(self, time: float) -> Level:
        return Level(time, self._reserved, min(self._firm, self._reserved))

    def add(self, address: int, size: int, private: bool) -> None:
        self.remove(address)
        bisect.insort(self._starts, address)
        segment = self._segments[address] = _Segment(size, private)
        self._reserved += size
        self._firm += segment.firm

    def remove(self, address: int) -> None:
        if segment := self._segments.pop(address, None):
            del self._starts[bisect.bisect_left(self._starts, address)]
            self._reserved -= segment.size
            self._firm -= segment.firm

    def map(self, change: int) -> None:
        self._reserved += change

    def use(self, address: int, size: int, blocks: int) -> None:
        """`blocks` is 1 when a block is allocated, and -1 when it is freed."""
        index = bisect.bisect(self._starts, address) - 1
        start = self._starts[index] if index >= 0 else -1
        segment = self._segments.get(start)
        if segment and address < start + segment.size:
            self._firm -= segment.firm
            segment.blocks += blocks
            self._firm += segment.firm
        else:
            self._firm += size * blocks
