"""Finds the stack of a refused request in a traceback: memray records only what was granted."""

import re
from collections.abc import Iterable, Iterator

from oomedic.memory.record import Frame
from oomedic_probe.holders import REFUSAL
from oomedic_worker.investigation.meters.meter import Run
from oomedic_worker.investigation.meters.stacks import RawFrame, Stacks

_FRAME = re.compile(r'  File "([^"]{1,1000})", line (\d{1,9}), in (\S{1,200})')
# After a logger's prefix, if any.
_EXCEPTION = re.compile(r"(?:^|\S )[\w.]{0,200}(?:Error|Exception)(?::|$)")


def refused_stack(run: Run) -> tuple[Frame, ...]:
    """Returns it from the test's own error, or else from what another process printed."""
    if not run.out_of_memory:
        return ()
    stacks = Stacks(run.checkout)
    number, _ = stacks.number(reversed(first_refusal(_lines(run))))
    return stacks.all()[number]


def _lines(run: Run) -> Iterator[str]:
    for journal in run.journals:
        for report in journal.all("report"):
            if report["time"] >= run.since:
                yield from report.get("error", "").splitlines()
    if (log := run.folder / "log.txt").exists():
        with log.open(errors="replace") as lines:
            yield from lines


def first_refusal(lines: Iterable[str]) -> list[RawFrame]:
    """Returns the frames, outermost first, of the first traceback that ends in a refusal."""
    frames: list[RawFrame] = []
    source_follows = False
    for line in lines:
        if frame := _FRAME.search(line):
            frames.append((frame[1], int(frame[2]), frame[3]))
        elif "Traceback (most recent call last)" in line:
            frames = []
        elif source_follows and "    " in line:
            pass
        elif frames and _EXCEPTION.search(line.rstrip()):
            if REFUSAL.search(line):
                return frames
            frames = []
        source_follows = bool(frame)
    return []
