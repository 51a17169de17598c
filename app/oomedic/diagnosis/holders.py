"""Picks, among what held memory when a trial ran out, the holder of a defect's memory."""

from collections.abc import Collection, Sequence

from oomedic.memory.record import Frame, Holder, MemoryRecord
from oomedic.records.trial import Trial

# A holder knows no stacks, so it is matched by size. This much of the larger size must agree.
_AGREEMENT = 0.9
# The pass that ran out shares its stacks with the graphs that were kept.
_GRAPH_AGREEMENT = 0.5


def holder_of(stacks: Collection[tuple[Frame, ...]], trials: Sequence[Trial]) -> Holder | None:
    """Returns what kept these stacks' memory, in any of one commit's trials that ran out."""
    matches = [
        (agreement, holder)
        for trial in trials
        if trial.memory
        for size in _sizes(stacks, trial.memory)
        for holder in trial.memory.holders
        for agreement in [min(size, holder.held_bytes) / max(size, holder.held_bytes)]
        if agreement >= (_GRAPH_AGREEMENT if holder.kind == "graph" else _AGREEMENT)
    ]
    return max(matches, key=lambda match: match[0])[1] if matches else None


def holder_of_residue(trial: Trial, left_bytes: int) -> Holder | None:
    """Returns what keeps the bytes that earlier tests left, in a replay that ran out."""
    holders = trial.memory.holders if trial.memory else ()
    apart = [each for each in holders if not each.in_use and each.held_bytes >= left_bytes / 2]
    return min(apart, key=lambda holder: abs(holder.held_bytes - left_bytes), default=None)


def _sizes(stacks: Collection[tuple[Frame, ...]], memory: MemoryRecord) -> set[int]:
    """Returns what the stacks held together, and what the largest held alone."""
    sizes = [site.peak_bytes for site in memory.sites if site.stack and site.stack in stacks]
    return {sum(sizes), max(sizes, default=0)} - {0}
