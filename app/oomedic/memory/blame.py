"""Names a stack by one line, so that a verdict and its report point at the same place."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from oomedic.memory.record import Frame, MemoryRecord
from oomedic.memory.roles import is_test_code

# A function through which this many different lines allocate is the project's allocator.
_ALLOCATOR_CALLERS = 3
# A run that ends early has too few stacks to tell by.
_ALLOCATOR_NAMES = ("alloc", "allocate", "malloc")
_NAMELESS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_ARRAY_LIBRARIES = {"torch", "numpy", "triton", *sys.stdlib_module_names}


def _is_installed(frame: Frame) -> bool:
    return not frame.in_repository


def _is_engine(frame: Frame) -> bool:
    package = frame.path.partition("/")[0].removesuffix(".py")
    return package not in _ARRAY_LIBRARIES and not package.startswith("<")


class Blame:
    """Picks the innermost frame of the repository or its engine that is not in an allocator."""

    def __init__(self, records: Iterable[MemoryRecord | None]) -> None:
        self._allocators: set[tuple[str, str]] = set()
        for record in records:
            callers = defaultdict(set)
            for site in record.sites if record else ():
                own = [frame for frame in site.stack if frame.in_repository]
                if len(own) > 1:
                    callers[own[0]].add(own[1])
            self._allocators |= {
                (frame.path, frame.function)
                for frame, lines in callers.items()
                if len(lines) >= _ALLOCATOR_CALLERS and 2 * len(lines) > len(callers)
            }

    def frame(self, stack: Sequence[Frame]) -> Frame | None:
        own = [frame for frame in stack if frame.in_repository]
        callers = [frame for frame in own if not self._allocates(frame)]
        # A test only calls an installed engine, so the engine's own frame says more.
        engine = list(takewhile(_is_installed, stack)) if all(map(is_test_code, own)) else []
        engine = [frame for frame in engine if _is_engine(frame) and not self._allocates(frame)]
        blamed = next(chain(engine, callers, own, stack), None)
        if blamed and blamed.function in _NAMELESS:
            # A comprehension's line says where; the function around it says what.
            around = (f for f in stack[stack.index(blamed) :] if f.function not in _NAMELESS)
            if (outer := next(around, None)) and outer.path == blamed.path:
                return blamed.model_copy(update={"function": outer.function})
        return blamed

    def _allocates(self, frame: Frame) -> bool:
        named = frame.function.lstrip("_") in _ALLOCATOR_NAMES
        return named or (frame.path, frame.function) in self._allocators


def place(stack: Sequence[Frame], record: MemoryRecord | None) -> str:
    """Returns the "path:line" that stands for a stack of the record."""
    frame = Blame([record]).frame(stack)
    return str(frame) if frame else "memory without a stack"
