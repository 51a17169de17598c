"""Tells a trend from a saw-tooth and from single events, in what a stack kept turn by turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

# Fewer troughs ascend by chance too often.
_LEAST_TROUGHS = 5


@dataclass(frozen=True)
class Trend:
    # The turns that set a new high. Gains of a few bytes beside the real ones are left out.
    turns: tuple[int, ...]
    gained_bytes: int
    # The part of it that came while the meter saw no allocations.
    unseen_bytes: int = 0
    # It gives back most of what it gains, and its troughs do not ascend.
    saw_tooth: bool = False


def find_trend(kept: Sequence[int], least_turns: int, unseen: Mapping[int, int]) -> Trend | None:
    """Returns the rise in `kept`, which has the bytes held before each turn and after the last.

    `unseen` has, by turn, what was gained while the meter saw no allocations.
    """
    highs = accumulate(kept, max)
    gains = [max(now - was - unseen.get(n, 0), 0) for n, (was, now) in enumerate(pairwise(highs))]
    if sum(gain > 0 for gain in gains) < least_turns:
        return None
    # A gain that does not recur is an event, such as a pool or a table, and counts as a usual one.
    usual = sorted(gains)[-least_turns]
    turns = tuple(n for n, gain in enumerate(gains) if gain > usual / 10)
    unseen_bytes = sum(unseen.values())
    gained = min(sum(min(gain, 2 * usual) for gain in gains) + unseen_bytes, max(kept) - kept[0])
    if _ascends(kept) and _ascends(kept[len(kept) // 2 :]):
        return Trend(turns, gained, unseen_bytes)
    troughs = [
        n for n in range(1, len(kept) - 1) if kept[n - 1] > kept[n] and kept[n] <= kept[n + 1]
    ]
    under = find_trend([kept[n] for n in troughs], max(least_turns, _LEAST_TROUGHS - 1), {})
    if under and not under.saw_tooth:
        return Trend(tuple(troughs[n + 1] - 1 for n in under.turns), under.gained_bytes)
    return Trend(turns, gained, saw_tooth=True)


def _ascends(kept: Sequence[int]) -> bool:
    given_back = sum(max(was - now, 0) for was, now in pairwise(kept))
    return given_back <= (kept[-1] - kept[0]) / 2


def levels_off(gains: Sequence[int], end: int) -> bool:
    """Returns whether gains at these times, on a clock that runs from 0 to `end`, have ceased."""
    longest_pause = max(later - earlier for earlier, later in pairwise(gains[-4:]))
    return end - gains[-1] > max(end / 8, min(1.5 * longest_pause, end / 3))
