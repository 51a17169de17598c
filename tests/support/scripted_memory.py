"""Plays a workload as a meter would see it. A stack is that of the code that calls `take`."""

import sys

from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.record import Frame
from oomedic.memory.replay import replay
from oomedic.sizes import GIB, MIB

CAPACITY = 8 * GIB
FLOOR = CAPACITY // 100


class Block:
    """Memory that is freed with its last reference, as a tensor's is."""

    def __init__(self, device, stack, size):
        self._device, self._stack, self._size = device, stack, size
        device.add(stack, size, size)

    def __del__(self):
        self._device.add(self._stack, -self._size)


class Device:
    def __init__(self):
        self.events, self.stacks = [], {(): 0}

    def add(self, stack, change, activity=0):
        self.events.append(Event(len(self.events), stack, change, activity))

    def take(self, mib):
        frames, frame = [], sys._getframe(1)
        while frame.f_code is not play.__code__:
            frames.append(Frame(path="a.py", line=frame.f_lineno, function=frame.f_code.co_name))
            frame = frame.f_back
        return Block(self, self.stacks.setdefault(tuple(frames), len(self.stacks)), int(mib * MIB))

    def outside(self, mib):
        self.add(REMAINDER, int(mib * MIB))


def play(workload):
    """Returns the rises of `workload(device)`."""
    device = Device()
    workload(device)
    return replay(list(device.events), list(device.stacks), CAPACITY).rises


def grown(rises):
    return sum(rise.after_bytes - rise.before_bytes for rise in rises if rise.shape == "growing")
