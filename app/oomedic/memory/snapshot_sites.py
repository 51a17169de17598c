"""Groups a snapshot's stacks by the line that allocated, and compares two snapshots."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oomedic.engines import ENGINES, is_serving
from oomedic.memory.record import Frame
from oomedic.memory.snapshot import DeviceSnapshot, Stack

# An engine is the code in question, also where it is installed.
_SERVING = "|".join(p for name, each in ENGINES.items() if is_serving(name) for p in each.packages)
_LIBRARY = re.compile(rf"(?:site|dist)-packages[/\\](?!(?:{_SERVING})[/\\])")


@dataclass(frozen=True)
class SnapshotSite:
    # The line that allocated, then the callers that all of `stacks` share. Empty for allocations
    # without frames.
    stack: Stack
    size: int
    # Largest first.
    stacks: tuple[tuple[Stack, int], ...]


@dataclass(frozen=True)
class SiteChange:
    stack: Stack
    before_bytes: int
    after_bytes: int


def sites_of(devices: Iterable[DeviceSnapshot]) -> list[SnapshotSite]:
    """Largest first."""
    lines: dict[Stack, Counter[Stack]] = defaultdict(Counter)
    for device in devices:
        for stack, size in device.stacks.items():
            lines[_from_caller(stack)[:1]][stack] += size
    sites = [
        SnapshotSite(
            _shared([*map(_from_caller, stacks)]), stacks.total(), tuple(stacks.most_common())
        )
        for stacks in lines.values()
    ]
    return sorted(sites, key=lambda site: -site.size)


def _from_caller(stack: Stack) -> Stack:
    """From the innermost frame outside a library, if there is one: `einsum` tells nobody much."""
    own = (depth for depth, frame in enumerate(stack) if not _LIBRARY.search(frame.path))
    return stack[next(own, 0) :]


def _shared(stacks: Sequence[Stack]) -> Stack:
    shared: list[Frame] = []
    for frames in zip(*stacks, strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return tuple(shared)


def _line(site: SnapshotSite) -> tuple[str, str, int]:
    """Without the folders, which differ from one checkout to another."""
    if not site.stack:
        return "", "", 0
    frame = site.stack[0]
    return frame.path.replace("\\", "/").rpartition("/")[2], frame.function, frame.line


def compare_sites(
    before: Sequence[SnapshotSite], after: Sequence[SnapshotSite]
) -> list[SiteChange]:
    """The sites whose size differs, most grown first.

    A line that only one side has may just have moved, so those are matched by their function.
    """
    on_both = set(map(_line, before)) & set(map(_line, after))
    sizes: dict[tuple[object, ...], list[int]] = defaultdict(lambda: [0, 0])
    stacks: dict[tuple[object, ...], Stack] = {}
    for side, sites in ((1, after), (0, before)):
        for site in sites:
            key = _line(site) if _line(site) in on_both else _line(site)[:2]
            sizes[key][side] += site.size
            stacks.setdefault(key, site.stack)
    changes = [SiteChange(stacks[key], old, new) for key, (old, new) in sizes.items() if old != new]
    return sorted(changes, key=lambda change: change.before_bytes - change.after_bytes)
