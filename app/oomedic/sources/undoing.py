"""Undoes parts of an earlier change in a file that has changed since."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from oomedic.tree import split_lines

_TOKEN = re.compile(rb"\w+|\s+|.")
# Changes that are no further apart than this many lines stand or fall together.
_NEAR = 1


@dataclass(frozen=True)
class Splice:
    """Puts `lines` in the place of the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def undoing_hunks(old: bytes, new: bytes, now: bytes) -> list[tuple[Splice, ...]]:
    """Returns the hunks that take the change from `old` to `new` out of `now`, where they can."""
    was, became, today = map(split_lines, (old, new, now))
    later = _differences(became, today)
    hunks: list[tuple[Splice, ...]] = []
    for change in _differences(became, was):
        splice = _carried(change, later) or _merged(change, later, became, today)
        if splice is None or (hunks and splice.start < hunks[-1][-1].end):
            continue
        if hunks and splice.start - hunks[-1][-1].end <= _NEAR:
            hunks[-1] += (splice,)
        else:
            hunks.append((splice,))
    return hunks


def spliced(lines: Sequence[bytes], splices: Iterable[Splice]) -> bytes:
    edited = list(lines)
    for splice in sorted(splices, key=lambda each: (each.start, each.end), reverse=True):
        edited[splice.start : splice.end] = splice.lines
    return b"".join(edited)


def _differences(first: Sequence[bytes], second: Sequence[bytes]) -> list[Splice]:
    opcodes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return [Splice(i, j, tuple(second[k:m])) for tag, i, j, k, m in opcodes if tag != "equal"]


def _overlaps(one: Splice, other: Splice) -> bool:
    inserts_at_its_start = one.start == one.end == other.start < other.end
    return inserts_at_its_start or (one.start < other.end and other.start < one.end)


def _shift(place: int, later: Sequence[Splice]) -> int:
    return place + sum(len(s.lines) - (s.end - s.start) for s in later if s.end <= place)


def _carried(change: Splice, later: Sequence[Splice]) -> Splice | None:
    """Returns the change at the place that its lines have moved to, if they are untouched."""
    if any(_overlaps(change, other) for other in later):
        return None
    start = _shift(change.start, later)
    return Splice(start, start + change.end - change.start, change.lines)


def _merged(
    change: Splice, later: Sequence[Splice], became: Sequence[bytes], today: Sequence[bytes]
) -> Splice | None:
    """Merges word by word where a later commit edited the same lines."""
    met = [other for other in later if _overlaps(change, other)]
    first, last = min(change.start, met[0].start), max(change.end, met[-1].end)
    start = _shift(first, [other for other in later if other not in met])
    end = start + last - first + sum(len(s.lines) - (s.end - s.start) for s in met)
    undone = [*became[first : change.start], *change.lines, *became[change.end : last]]
    base, wanted, theirs = (
        _TOKEN.findall(b"".join(lines)) for lines in (became[first:last], undone, today[start:end])
    )
    edits = _differences(base, theirs)
    words = [_carried(each, edits) for each in _differences(base, wanted)]
    if all(words):
        return Splice(start, end, tuple(split_lines(spliced(theirs, filter(None, words)))))
    # Lines that the commit added are still its own after they were touched up.
    return Splice(start, end, ()) if not undone and end - start == last - first else None
