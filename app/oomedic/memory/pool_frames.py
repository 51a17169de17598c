"""Tells from a stack whether its memory is an engine's pool or declared cache."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from oomedic.config.pool import Pool
from oomedic.engines import ENGINES
from oomedic.memory.record import Frame

_POOLS = [frame for engine in ENGINES.values() for frame in engine.pool_frames]
_CACHES = [frame for engine in ENGINES.values() for frame in engine.cache_frames]


def is_pool(stack: Sequence[Frame], declared: Pool) -> bool:
    """Returns whether a stack allocates a pool, or a cache, which counts as one."""
    return _passes(stack, (*_POOLS, *declared.frames)) or is_cache(stack, declared)


def is_cache(stack: Sequence[Frame], declared: Pool) -> bool:
    """Returns whether a stack allocates a cache that grows by design, and that no line reports."""
    return _passes(stack, (*_CACHES, *declared.caches))


def _passes(stack: Sequence[Frame], patterns: Iterable[str]) -> bool:
    for pattern in patterns:
        file, _, function = pattern.partition(":")
        # A path starts at the repository's root or at the package, so only its end is certain.
        if any(
            fnmatchcase(frame.function.rpartition(".")[2], function or "*")
            and fnmatchcase(f"/{frame.path}", f"*/{file}")
            for frame in stack
        ):
            return True
    return False
