"""Memory over time as a Mermaid chart, which GitHub draws in a private repository too."""

import math
from collections.abc import Mapping, Sequence

from oomedic.records.trial import Trial
from oomedic.report.breakdown import busy_timeline
from oomedic.report.wording import duration
from oomedic.sizes import GIB, MIB

# One for each percent: Mermaid 10 misplaces points on any axis that is not one unit a point.
_POINTS = 101
# Older versions of Mermaid draw no legend, so each colour has a square of its own in the text.
_CAPACITY = ("#8c959f", "⬜")
_COLOURS = (("#e5534b", "🟥"), ("#2f81f7", "🟦"), ("#2da44e", "🟩"), ("#8957e5", "🟪"))


def _resample(timeline: Sequence[tuple[float, int]], span: float, points: int) -> list[int]:
    """The highest use in each of `points` intervals, so no peak is lost; 0 once the run is over."""
    slots: list[list[int]] = [[] for _ in range(points)]
    for seconds, used in timeline:
        position = round(seconds / span * (points - 1))
        slots[max(0, min(points - 1, position))].append(used)
    last = max(index for index, slot in enumerate(slots) if slot)
    values, held = [], 0
    for slot in slots[: last + 1]:
        values.append(max(slot, default=held))
        held = slot[-1] if slot else held
    return values + [0] * (points - len(values))


def mermaid_chart(trials: Mapping[str, Trial]) -> str:
    records = {label: trial.memory for label, trial in trials.items() if trial.memory}
    capacity = max(record.capacity_bytes for record in records.values())
    timelines = [busy_timeline(record) for record in records.values()]
    span = max(0.1, *(seconds for timeline in timelines for seconds, _ in timeline))
    unit, name = (GIB, "GiB") if capacity >= 4 * GIB else (MIB, "MiB")
    series = [
        [capacity] * _POINTS,
        *(_resample(timeline, span, _POINTS) for timeline in timelines),
    ]
    colours = (_CAPACITY, *_COLOURS)[: len(series)]
    palette = ", ".join(colour for colour, _ in colours)
    lines = [
        "```mermaid",
        '%%{init: {"xyChart": {"height": 300}, '
        f'"themeVariables": {{"xyChart": {{"plotColorPalette": "{palette}"}}}}}}}}%%',
        "xychart-beta",
        f'    x-axis "% of {duration(span)}, from the first large allocation" 0 --> 100',
        f'    y-axis "{name}" 0 --> {max(1, math.ceil(max(map(max, series)) * 1.01 / unit))}',
        *(
            f"    line [{', '.join(f'{round(v / unit, 2):g}' for v in values)}]"
            for values in series
        ),
        "```",
    ]
    legend = zip(colours, ("Capacity", *records), strict=True)
    return "\n".join(lines) + "\n\n" + " · ".join(f"{mark} {label}" for (_, mark), label in legend)
