"""Inline SVG charts, for the HTML report and the dashboard. Each is empty without measurements."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise

from markupsafe import Markup

from oomedic.memory.record import MemoryRecord
from oomedic.records.trial import Trial
from oomedic.report import breakdown, svg, wording
from oomedic.report.flame import flame_svg
from oomedic.report.svg import element, label, percent
from oomedic.sizes import GIB, MIB, format_size

__all__ = ["breakdown_svg", "flame_svg", "sweep_svg", "timeline_svg"]

_PART_COLOURS = {
    breakdown.WEIGHTS: svg.PURPLE,
    breakdown.ACTIVATIONS: svg.TEAL,
    breakdown.GRAPHS: svg.GREEN,
    breakdown.NON_TORCH: svg.PINK,
    breakdown.REST: svg.GREY,
    breakdown.UNPROFILED: svg.AMBER,
    breakdown.POOL: svg.BLUE,
    breakdown.CACHED: svg.LIGHT_BLUE,
    breakdown.OTHERS: svg.RED,
}
_PLOT_TOP, _PLOT_HEIGHT = 20, 200
# The rest of the width is for the scale, where no line can cross it.
_PLOT_WIDTH = 0.84
_ROW = 46


def _measured(trials: Mapping[str, Trial]) -> dict[str, MemoryRecord]:
    return {name: trial.memory for name, trial in trials.items() if trial.memory}


def timeline_svg(trials: Mapping[str, Trial]) -> Markup:
    """Each trial's use over time, against the capacity."""
    records = {name: r for name, r in _measured(trials).items() if len(r.timeline) > 1}
    if not records:
        return Markup()
    capacity = max(record.capacity_bytes for record in records.values())
    timelines = {name: breakdown.busy_timeline(record) for name, record in records.items()}
    points = [point for timeline in timelines.values() for point in timeline]
    top = max(1, capacity, *(used for _, used in points))
    span = max(0.1, *(seconds for seconds, _ in points))
    bottom = _PLOT_TOP + _PLOT_HEIGHT
    colours = list(zip(records, cycle((svg.RED, svg.BLUE, svg.GREEN, svg.PURPLE))))
    lines = [_line(timelines[name], colour, span, top) for name, colour in colours]
    plot = element(
        "svg",
        *lines,
        y=_PLOT_TOP,
        width=percent(_PLOT_WIDTH, 1),
        height=_PLOT_HEIGHT,
        viewBox=f"0 0 1000 {_PLOT_HEIGHT}",
        preserveAspectRatio="none",
        overflow="visible",
    )
    times = [
        label(wording.duration(span * share), percent(share * _PLOT_WIDTH, 1), bottom + 16, anchor)
        for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end"))
    ]
    entries = [(f"{name}: {format_size(records[name].peak_bytes)}", c) for name, c in colours]
    key, height = svg.legend(entries, bottom + 26)
    parts = [*_grid(capacity, top), plot, *times, *key]
    return svg.chart("timeline", "Memory over time, against the capacity", height, parts)


def _line(timeline: Sequence[tuple[float, int]], colour: str, span: float, top: int) -> Markup:
    # Use holds until the next sample, so the line moves in steps.
    corners = [timeline[0]]
    for (_, held), (seconds, used) in pairwise(timeline):
        corners += [(seconds, held), (seconds, used)]
    points = " ".join(
        f"{1000 * seconds / span:.1f},{_PLOT_HEIGHT * (1 - used / top):.1f}"
        for seconds, used in corners
    )
    return element(
        "polyline",
        points=points,
        fill="none",
        stroke=colour,
        stroke_width=2,
        stroke_linejoin="round",
        vector_effect="non-scaling-stroke",
    )


def _grid(capacity: int, top: int) -> list[Markup]:
    def rule(size: float, **look: object) -> Markup:
        y = round(_PLOT_TOP + _PLOT_HEIGHT * (1 - size / top), 1)
        return element("line", x1=0, x2=percent(_PLOT_WIDTH, 1), y1=y, y2=y, **look)

    unit, name = (GIB, "GiB") if top >= 4 * GIB else (MIB, "MiB")
    rough = top / unit / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    parts = [rule(capacity, stroke="currentColor", stroke_dasharray="5 4")]
    for index in range(math.ceil(0.93 * top / unit / step)):
        size = index * step * unit
        parts.append(rule(size, stroke=svg.GREY, stroke_opacity=0.3))
        if index:
            y = round(_PLOT_TOP + _PLOT_HEIGHT * (1 - size / top)) + 4
            parts.append(label(f"{index * step:g} {name}", "100%", y, "end"))
    return [*parts, label(f"Capacity: {format_size(capacity)}", 0, _PLOT_TOP - 6)]


def breakdown_svg(trials: Mapping[str, Trial]) -> Markup:
    """A bar for each trial, as wide as the capacity, with the parts of its peak."""
    records = _measured(trials)
    if not records:
        return Markup()
    whole = max(max(record.capacity_bytes, record.peak_bytes) for record in records.values())
    parts, used = [], set()
    for row, (name, record) in enumerate(records.items()):
        y, start = row * _ROW, 0
        figures = f"{wording.peak_text(trials[name])}, of {format_size(record.capacity_bytes)}"
        parts += [label(name, 0, y + 13), label(figures, "100%", y + 13, "end")]
        parts.append(svg.track(y + 18, 20))
        for part, size in breakdown.parts_of(record).items():
            tip = f"{part}: {format_size(size)}"
            x, width = percent(start, whole), percent(size, whole)
            parts.append(svg.bar(x, y + 18, width, 20, _PART_COLOURS[part], tip))
            start += size
            used.add(part)
    entries = [(part, colour) for part, colour in _PART_COLOURS.items() if part in used]
    key, height = svg.legend(entries, len(records) * _ROW)
    return svg.chart("breakdown", "The parts of each trial's peak", height, [*parts, *key])


def sweep_svg(trials: Sequence[Trial], required_headroom_bytes: int = 0) -> Markup:
    """A bar for each trial in turn: its peak against the capacity, coloured by its outcome."""
    if not trials:
        return Markup()
    parts = []
    for row, trial in enumerate(trials):
        y, record = row * (_ROW + 10), trial.memory
        outcome = wording.outcome_text(trial)
        parts += [
            label(f"{trial.number}. {wording.PURPOSES[trial.purpose]}", 0, y + 13),
            label(outcome, "100%", y + 13, "end"),
            svg.track(y + 18, 14),
            element("g", label(wording.settings_text(trial), 0, y + 46), opacity=0.75),
        ]
        if record is None:
            continue
        colour = svg.GREEN if trial.safe else svg.RED if trial.outcome == "oom" else svg.AMBER
        tip = f"Peak {wording.peak_text(trial)}"
        # A run that ran out fills its bar, wherever it stopped.
        used = record.capacity_bytes - record.headroom_bytes * (trial.outcome != "oom")
        width = percent(min(used, record.capacity_bytes), record.capacity_bytes)
        parts.append(svg.bar("0", y + 18, width, 14, colour, tip))
        if required_headroom_bytes:
            x = percent(record.capacity_bytes - required_headroom_bytes, record.capacity_bytes)
            parts.append(element("line", x1=x, x2=x, y1=y + 16, y2=y + 34, stroke="currentColor"))
    height = len(trials) * (_ROW + 10) + 18
    note = "Bar: the capacity less the headroom." + " Tick: the most that is safe." * bool(
        required_headroom_bytes
    )
    return svg.chart(
        "sweep", "Each trial's peak and outcome", height, [*parts, label(note, 0, height - 5)]
    )
