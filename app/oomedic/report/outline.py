"""The sections of a report, in the order in which a reviewer needs them."""

from collections.abc import Iterator, Sequence

from oomedic.records.result import Result, Verification
from oomedic.report import figures, patch, titles, wording
from oomedic.report.document import (
    Block,
    Bullets,
    Code,
    Line,
    Link,
    Listing,
    Need,
    Paragraph,
    Section,
    Strong,
    Table,
    Timeline,
    listed,
)
from oomedic.report.links import Links
from oomedic.report.opening import opening
from oomedic.report.stacks import Stacks
from oomedic.sizes import format_size


def outline(
    result: Result | Verification, links: Links, others: Sequence[Result] = ()
) -> list[Section]:
    """The first section is the opening, and its title is the report's."""
    stacks = Stacks(result, links)
    first = opening(stacks, others)
    pages = (Link("The failed job", links.job), Link("This bug on the dashboard", links.dashboard))
    if shown := [page for page in pages if page.url]:
        first.append(Paragraph(listed(shown, " · ")))
    sections = [Section(titles.headline(result), first, Need.VERDICT)]
    if isinstance(result, Result) and others:
        sections.append(Section("Platforms", [_platforms([result, *others])]))
    sections += [
        Section("Where the memory went", figures.memory_table(result, links), topic="memory"),
        *stacks.sections(),
        Section("Checks", figures.checks_table(result), folded=True, topic="checks"),
        Section("Memory over time", _timeline(stacks), Need.DETAIL, folded=True, topic="timeline"),
        *(_patch(result, links) if isinstance(result, Result) else ()),
        *_detail(result, links),
    ]
    for other in others:
        blocks = [
            Paragraph([Strong(f"{titles.headline(other)}."), " ", other.reason]),
            *_bullets([note] for note in other.notes),
            *figures.memory_table(other, links),
            *figures.checks_table(other),
            *figures.trials_table(other, links),
            *_bullets(_hardware(other)),
        ]
        platform = other.platform or "no platform"
        sections.append(Section("Evidence on", blocks, Need.EXTRA, folded=True, platform=platform))
    sections.append(Section("Raw evidence", _bullets(patch.evidence(links)), folded=True))
    return [section for section in sections if section.blocks]


def _bullets(items: Iterator[Line] | Sequence[Line]) -> list[Block]:
    return [Bullets(lines)] if (lines := list(items)) else []


def _platforms(results: Sequence[Result]) -> Table:
    rows: list[list[Line]] = [
        [
            [Code(result.platform or "none")],
            listed(map(Code, dict.fromkeys(device.name for device in result.devices))),
            [result.verdict.replace("_", " ")],
            [patch.confirmation(result) if result.patch else "No patch."],
        ]
        for result in results
    ]
    return Table(["Platform", "Device", "Verdict", "The patch"], rows)


def _timeline(stacks: Stacks) -> list[Block]:
    trials = {k: t for k, t in stacks.trials.items() if t.memory and len(t.memory.timeline) > 1}
    return [Timeline(trials)] if trials else []


def _patch(result: Result, links: Links) -> Iterator[Section]:
    edited = result if result.patch else result.model_copy(update={"changes": ()})
    lines = [*patch.edits(edited, links), *patch.waivers(result, links)]
    yield Section("Settings and waivers", _bullets(lines), folded=True)
    diffs = {"The fix": result.fix and result.fix.patch}
    diffs["The mitigation" if result.fix else "The patch"] = result.patch
    for title, diff in diffs.items():
        if diff:
            yield Section(title, [Listing(diff, "diff")], Need.EXTRA, folded=True, topic="diff")


def _detail(result: Result | Verification, links: Links) -> Iterator[Section]:
    parts = figures.parts_table(result)
    yield Section("The need, as the engine itemises it", parts, Need.DETAIL, folded=True)
    spent = wording.duration(sum(trial.seconds for trial in result.trials))
    title = f"Every trial ({len(result.trials)}, {spent} in all)"
    trials = figures.trials_table(result, links)
    yield Section(title, trials, Need.DETAIL, folded=True, topic="trials")
    errors = {t.reason: t.number for t in reversed(result.trials) if t.reason}
    text = "\n".join(
        f"Trial {number}: {reason}" for reason, number in sorted(errors.items(), key=lambda e: e[1])
    )
    yield Section("What the trials said", [Listing(text)] if text else [], Need.EXTRA, folded=True)
    repeat = [Listing(result.command, "shell")] if result.command else []
    how = [*_bullets(_hardware(result)), *repeat]
    yield Section("The hardware, and how to repeat it", how, Need.DETAIL, folded=True)


def _hardware(result: Result | Verification) -> Iterator[Line]:
    for device in result.devices:
        yield [Code(device.name), f", {format_size(device.capacity_bytes)}"]
    if result.meter == "gpu":
        yield ["GPU meter: NVML for each device, and PyTorch's allocator history for stacks."]
    else:
        yield ["Host meter: RLIMIT_DATA is the capacity, VmData the use, and memray gives stacks."]
    if result.engine:
        yield ["Engine: ", Code(result.engine)]
    yield [
        f"Required headroom: {format_size(result.required_headroom_bytes)}. "
        f"Noise floor: {format_size(result.noise_floor_bytes)}."
    ]
    records = [trial.memory for trial in result.trials if trial.memory]
    yield from ([limit] for limit in dict.fromkeys(x for record in records for x in record.limits))
    if missed := dict.fromkeys(p.name or "unnamed" for record in records for p in record.missed):
        yield ["The probe did not reach: ", *listed(map(Code, missed)), "."]
