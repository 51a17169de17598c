"""The sections of a report, in the order in which a reviewer needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from oomedic.records.result import Result, Verification
from oomedic.report import figures, opening, patch, wording
from oomedic.report.document import (
    Block,
    Bullets,
    Code,
    Line,
    Listing,
    Need,
    Paragraph,
    Section,
    Span,
    Strong,
    Table,
    Timeline,
    listed,
)
from oomedic.report.links import Links, commit_link
from oomedic.report.stacks import Stacks
from oomedic.sizes import format_size

_HOST_METER = (
    "Measured by the host meter: process memory under a limit (RLIMIT_DATA), not a GPU. "
    "These figures say nothing about CUDA."
)


def outline(
    result: Result | Verification, links: Links, others: Sequence[Result] = ()
) -> list[Section]:
    """The first section is the opening, and its title is the report's."""
    stacks = Stacks(result, links)
    sections = [Section(opening.headline(result), list(_opening(stacks, others)), Need.VERDICT)]
    if isinstance(result, Result) and others:
        sections.append(Section("Platforms", [_platforms([result, *others])]))
    sections += [
        Section("Where the memory went", figures.memory_table(result, links), picture="breakdown"),
        Section("Checks", figures.checks_table(result)),
        *stacks.sections(),
        Section("Memory over time", _timeline(stacks), Need.DETAIL),
        *(_patch(result, links) if isinstance(result, Result) else ()),
        *_detail(result, links),
    ]
    for other in others:
        blocks = [
            Paragraph([Strong(f"{opening.headline(other)}."), " ", other.reason]),
            *_bullets([note] for note in other.notes),
            *figures.memory_table(other, links),
            *figures.checks_table(other),
            *figures.trials_table(other, links),
            *_bullets(_hardware(other)),
        ]
        platform = other.platform or "no platform"
        sections.append(Section("Evidence on", blocks, Need.EXTRA, folded=True, platform=platform))
    sections.append(Section("Raw evidence", _bullets(patch.evidence(links))))
    return [section for section in sections if section.blocks]


def _bullets(items: Iterator[Line] | Sequence[Line]) -> list[Block]:
    return [Bullets(lines)] if (lines := list(items)) else []


def _opening(stacks: Stacks, others: Sequence[Result]) -> Iterator[Block]:
    result, links = stacks.result, stacks.links
    yield Paragraph([result.reason])
    facts: list[Line] = []
    if component := list(opening.component(stacks)):
        facts.append([Strong("What took the memory:"), " ", *component])
    if isinstance(result, Result) and result.patch:
        changes = patch.in_short(result)
        facts.append(
            [Strong("Patch:"), " ", *changes, ". " * bool(changes), patch.confirmation(result)]
        )
    elif isinstance(result, Verification):
        moves = [span for change in result.changes for span in ("; ", *patch.moved(change))][1:]
        facts.append([Strong("Settings changed:"), " ", *(moves or ["none"]), "."])
    where: list[Span] = [" on ", Code(result.platform)] if result.platform else []
    where += [", at ", commit_link(links, result.commit)]
    if isinstance(result, Verification):
        where += [", against ", commit_link(links, result.base)]
    facts.append([Strong("Test:"), " ", Code(result.test), *where, "."])
    if isinstance(result, Result):
        facts += _gaps(result, others, links)
    yield Bullets([*facts, *([note] for note in (*links.notes, *result.notes))])
    if result.meter == "host":
        yield Paragraph([_HOST_METER], notice=True)


def _gaps(result: Result, others: Sequence[Result], links: Links) -> Iterator[Line]:
    """What a reader of only the first lines would otherwise take for granted."""
    for other in others:
        if other.verdict != result.verdict:
            name = Code(other.platform or "another platform")
            yield [Strong("A different verdict"), " on ", name, f": {opening.headline(other)}."]
    if result.pull_request == "draft":
        yield [
            Strong("Still open:"),
            " the patch lets the test run again, and leaves the cause in place. ",
            Code("oomedic verify"),
            " tells whether a change is a real fix.",
        ]
    elif result.pull_request == "ready":
        states = {check.name: check.state for check in result.checks}
        if result.verdict == "tuning" and states.get("regression") != "excluded":
            yield [Strong("Not checked:"), " whether an earlier commit needed less memory."]
    if links.unverified:
        yield [Strong("Not verified on:"), " ", *listed(map(Code, links.unverified)), "."]
    if result.patch and any(waiver.platform is None for waiver in result.waivers.removed):
        yield [
            Strong("Other platforms:"),
            " a removed waiver covered all of them, and only those named here were verified.",
        ]
    if any(kept.still_applies for kept in result.waivers.kept) and result.patch:
        yield [Strong("Still waived:"), " a wider waiver keeps the test from running; see below."]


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
    if result.patch:
        yield Section("The change", _bullets(patch.edits(result, links)))
        yield Section("What it costs", _bullets(patch.costs(result)))
    else:
        yield Section(
            "Knobs", _bullets(patch.edits(result.model_copy(update={"changes": ()}), links))
        )
    waivers = _bullets(patch.waivers(result, links))
    if not waivers:
        waivers = [
            Paragraph(["The test has no waiver." if result.patch else "No waiver is removed."])
        ]
    yield Section("Waivers", waivers)
    if result.patch:
        yield Section("The diff", [Listing(result.patch, "diff")], Need.EXTRA, folded=True)


def _detail(result: Result | Verification, links: Links) -> Iterator[Section]:
    folded = Section("", [], Need.DETAIL, folded=True)
    spent = wording.duration(sum(trial.seconds for trial in result.trials))
    title = f"Every trial ({len(result.trials)}, {spent} in all)"
    yield replace(folded, title=title, blocks=figures.trials_table(result, links), picture="sweep")
    errors = {t.reason: t.number for t in reversed(result.trials) if t.reason}
    text = "\n".join(
        f"Trial {number}: {reason}" for reason, number in sorted(errors.items(), key=lambda e: e[1])
    )
    yield Section("What the trials said", [Listing(text)] if text else [], Need.EXTRA, folded=True)
    yield replace(folded, title="Hardware and meter", blocks=_bullets(_hardware(result)))
    if result.command:
        yield Section("Repeat it", [Listing(result.command, "shell")], Need.DETAIL)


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
