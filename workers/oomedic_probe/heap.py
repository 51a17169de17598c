"""Walks the objects of this process, to learn the shortest way to each buffer.

It runs none of the objects' own code and collects nothing, so every object lives as long as it
would have.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import groupby
from time import thread_time
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

# These lead to the whole program, so the walk from the test's own variables stops at them.
_SHARED = (ModuleType, type, FunctionType, FrameType)
_LEAVES = frozenset((str, bytes, int, float, bool, type(None), CodeType))
_HARNESS = ("_pytest", "pluggy", "oomedic_probe")


class Variable:
    """A frame's variable, as a root of the walk."""

    def __init__(self, frame: FrameType, name: str, value: object) -> None:
        self.code, self.line, self.name, self.value = frame.f_code, frame.f_lineno, name, value


class Heap:
    def __init__(self, is_buffer: Callable[[type], bool], deadline: float) -> None:
        # In the order in which they were reached. The first `in_use` are the failing code's own.
        self.buffers: list[Any] = []
        self.in_use = 0
        # The ids of the objects that only a collection would free.
        self.garbage: set[int] = set()
        self._is_buffer, self._deadline = is_buffer, deadline
        # By id: the object that refers to it.
        self._parents: dict[int, Any] = {}

    def walk(self, failing: Iterable[FrameType]) -> None:
        """Raises TimeoutError once `thread_time` passes the deadline: a part would mislead."""
        everything = gc.get_objects()
        self._parents = dict.fromkeys(map(id, (self, vars(self), everything, self.buffers)))
        frames = [frame for frame in failing if not _in_harness(frame.f_globals.get("__name__"))]
        # Outermost first: the caller that owns a buffer says more than a layer that was passed it.
        for _, variables in groupby(_variables(frames), key=lambda variable: variable.code):
            self._reach(list(variables), own=True)
        self.in_use = len(self.buffers)
        self._reach(list(sys.modules.values()))
        self._reach(_variables(_running_frames()))
        rest = [each for each in everything if id(each) not in self._parents]
        del everything
        self._reach(_referred_to_from_outside(rest))
        self._reach_garbage([each for each in rest if id(each) not in self._parents])

    def way_to(self, target: object) -> list[Any]:
        """Returns the objects from a root to the target. For garbage, they begin with its cycle."""
        way, seen = [target], {id(target)}
        while (parent := self._parents.get(id(way[-1]))) is not None:
            way.append(parent)
            if id(parent) in seen:
                break
            seen.add(id(parent))
        return way[::-1]

    def _reach(self, roots: list[Any], *, own: bool = False) -> None:
        parents, is_buffer, referents = self._parents, self._is_buffer, gc.get_referents
        queue = deque(root for root in roots if id(root) not in parents)
        parents.update(dict.fromkeys(map(id, queue)))
        while queue:
            if not len(queue) % 1024 and thread_time() > self._deadline:
                raise TimeoutError
            holder = queue.popleft()
            # A buffer that is a root is one that compiled code holds, as a graph does.
            if is_buffer(type(holder)) and parents[id(holder)] is not None:
                self.buffers.append(holder)
            for each in [holder.value] if type(holder) is Variable else referents(holder):
                if type(each) in _LEAVES or id(each) in parents:
                    continue
                if not own or not _is_shared(type(each)):
                    parents[id(each)] = holder
                    queue.append(each)

    def _reach_garbage(self, garbage: list[Any]) -> None:
        """Garbage has no root: each object's parent is more of it, and so leads to a cycle."""
        self.garbage = set(map(id, garbage))
        queue = deque(garbage)
        while queue:
            holder = queue.popleft()
            for each in gc.get_referents(holder):
                if id(each) not in self._parents:
                    self._parents[id(each)] = holder
                    if id(each) not in self.garbage:
                        self.garbage.add(id(each))
                        queue.append(each)
                    if self._is_buffer(type(each)):
                        self.buffers.append(each)


def _in_harness(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _HARNESS


def _is_shared(kind: type) -> bool:
    return issubclass(kind, _SHARED) or _in_harness(kind.__module__)


def _running_frames() -> Iterable[FrameType]:
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame:
            if not str(frame.f_globals.get("__name__")).startswith("oomedic_probe"):
                yield frame
            frame = frame.f_back


def _variables(frames: Iterable[FrameType]) -> list[Variable]:
    variables = []
    for frame in frames:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            values = frame.f_locals
            variables += [Variable(frame, name, value) for name, value in values.items()]
            if type(values) is dict:
                values.clear()  # Before 3.13 it is a copy, which would keep them all alive.
    # pytest's rewritten asserts have variables of their own, which nobody wrote.
    return sorted(variables, key=lambda variable: not variable.name.isidentifier())


def _referred_to_from_outside(objects: list[Any]) -> list[Any]:
    """As the collector does, it counts references: compiled code holds those that are left over."""
    objects.append([])
    inside = Counter(id(each) for holder in objects for each in gc.get_referents(holder))
    left = [sys.getrefcount(each) - inside[id(each)] for each in objects]
    objects.pop()
    return [each for number, each in enumerate(objects) if left[number] > left[-1]]
