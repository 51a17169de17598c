"""Journals what keeps the memory, when an out-of-memory error is reported in any process.

By then the peak is past, and the error's traceback still holds the variables that a passing test
would have let go.
"""

from __future__ import annotations

import atexit
import functools
import gc
import re
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from time import thread_time
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oomedic_probe.session import Session

    _Unmeasured = Callable[[], AbstractContextManager[Any]]

# Of CPU time, so that a busy machine gives the same answer.
_SECONDS = 10
# An autotuner may log thousands of errors.
_MOST_LOOKS = 3
_MOST_BUFFERS = 20_000
_MOST_HOLDERS = 12
_LEAST_BYTES = 2**20
# A variable with fewer is an operand of the step that ran out, and keeps nothing.
_LEAST_LOCAL_BUFFERS = 3
REFUSAL = re.compile(r"MemoryError|allocate memory|bad_alloc|out of memory", re.IGNORECASE)
_HOW = {
    "graph": "a tensor's autograd graph, with the activations saved in it",
    "view": "a view, which keeps the whole of a larger tensor",
}
_watch: _Watch | None = None


class _Watch:
    def __init__(self, session: Session, device: str, unmeasured: _Unmeasured) -> None:
        self.session, self._device, self._unmeasured = session, device, unmeasured
        self._seen: list[int] = []

    def look(self, error: BaseException | None) -> None:
        errors = list(_chain(error))
        refusal = next(filter(_is_refusal, reversed(errors)), None)
        if refusal is None or id(refusal) in self._seen or len(self._seen) >= _MOST_LOOKS:
            return
        self._seen.append(id(refusal))
        with self._unmeasured():
            frames = [frame for e in errors for frame, _ in traceback.walk_tb(e.__traceback__)]
            holders = find_holders(frames, self._device, thread_time() + _SECONDS)
            self.session.journal.write("holders", holders=holders)


def watch_for_errors(session: Session, device: str, unmeasured: _Unmeasured) -> None:
    """Looks at each error that is printed: logging and multiprocessing use `traceback` for it."""
    global _watch
    describe = traceback.TracebackException.__init__

    @functools.wraps(describe)
    def look_and_describe(self: Any, *arguments: Any, **options: Any) -> None:
        look_at(arguments[1] if len(arguments) > 1 else options.get("exc_value"))
        describe(self, *arguments, **options)

    if session.orders["stacks"]:
        _watch = _Watch(session, device, unmeasured)
        traceback.TracebackException.__init__ = look_and_describe  # type: ignore[method-assign]
        atexit.register(lambda: look_at(getattr(sys, "last_value", None)))


def look_at(error: BaseException | None) -> None:
    """Does nothing unless the error is an OOM. A collection now would free what is looked for."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        if _watch:
            with _watch.session.journal.attempt("find what holds the memory"):
                _watch.look(error)
    finally:
        if collecting:
            gc.enable()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if isinstance(error, BaseException):
            yield error
            error = error.__cause__ or error.__context__


def _is_refusal(error: BaseException) -> bool:
    # When Python itself ran out, memray may have missed frames' ends, and crashes on the next
    # traced allocation. A search makes one.
    if isinstance(error, MemoryError):
        return True
    texts = [type(error).__name__, *(each for each in error.args if isinstance(each, str))]
    return any(map(REFUSAL.search, texts))


def find_holders(frames: list[FrameType], device: str, deadline: float) -> list[dict[str, Any]]:
    """Returns the largest holders. Those that these frames lead to are in use."""
    # Imported late, since most processes never run out of memory.
    from oomedic_probe.buffers import Buffers
    from oomedic_probe.heap import Heap
    from oomedic_probe.ways import Name, Namer

    buffers = Buffers(device)
    heap = Heap(buffers.is_buffer, deadline)
    heap.walk(frames)
    # A graph saves the weights too, so all buffers are counted before any graph.
    own = [buffers.own_bytes(buffer) for buffer in heap.buffers]
    sizes: dict[int, dict[str, int]] = {}
    for number, (size, is_view) in enumerate(own):
        if (graph := buffers.graph_bytes(heap.buffers[number])) or size:
            sizes[number] = {"view" if is_view else "whole": size, "graph": graph}
    largest = sorted(sizes, key=lambda number: -sum(sizes[number].values()))[:_MOST_BUFFERS]
    ways = {number: heap.way_to(heap.buffers[number]) for number in largest}
    edges = {(id(way[n]), id(way[n + 1])) for way in ways.values() for n in range(len(way) - 1)}
    namer = Namer(Counter(holder for holder, _ in edges))
    held: dict[tuple[Name, bool], Counter[str]] = defaultdict(Counter)
    counts: Counter[Name] = Counter()
    for number, way in ways.items():
        if thread_time() > deadline:
            raise TimeoutError
        if name := (namer.name_cycle if id(way[-1]) in heap.garbage else namer.name)(way):
            held[name, number < heap.in_use].update(sizes[number])
            counts[name] += 1
    holders: list[dict[str, Any]] = []
    for (name, in_use), parts in held.items():
        how = parts.most_common(1)[0][0]
        if (name.kind, how) == ("local", "whole") and counts[name] < _LEAST_LOCAL_BUFFERS:
            continue
        plain = how not in _HOW or name.kind in ("cache", "fixture", "cycle")
        holders.append(
            {
                "kind": name.kind if plain else how,
                "path": name.words if plain else (*name.words, _HOW[how]),
                "place": name.place,
                "held_bytes": sum(parts.values()),
                "in_use": in_use,
            }
        )
    holders.sort(key=lambda holder: -holder["held_bytes"])
    return [each for each in holders[:_MOST_HOLDERS] if each["held_bytes"] >= _LEAST_BYTES]
