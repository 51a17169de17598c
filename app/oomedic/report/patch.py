"""What a patch changes, how it was confirmed, and what it costs."""

from collections.abc import Iterator

from oomedic.knobs.knob import Change
from oomedic.records.result import Result
from oomedic.records.trial import Trial
from oomedic.report import wording
from oomedic.report.document import Code, Line, Link, Span, Strong, listed
from oomedic.report.links import Links, line_link
from oomedic.sizes import format_size
from oomedic.waivers.waiver import Waiver


def moved(change: Change) -> list[Span]:
    def shown(value: float | str) -> Span:
        return Code(value) if isinstance(value, str) else str(value)

    if change.old is None:
        return [Code(change.name), " set to ", shown(change.new)]
    default = " (the default)" if change.inserted else ""
    return [Code(change.name), " ", shown(change.old), f"{default} → ", shown(change.new)]


def in_short(result: Result) -> Line:
    parts = [moved(change) for change in result.changes[:4]]
    if result.changes[4:]:
        parts.append([f"{len(result.changes) - 4} more"])
    if result.waivers.removed:
        parts.append([f"{wording.counted(len(result.waivers.removed), 'waiver')} removed"])
    return [span for part in parts for span in ("; ", *part)][1:]


def _runs_of_patch(result: Result) -> list[Trial]:
    patched = result.trial(result.patched_trial)
    if patched is None:
        return []
    expandable = result.remedy is not None and result.remedy.expandable_segments
    purposes = ("allocator", "confirm") if expandable else ("reproduce", "search", "confirm")
    return [
        trial
        for trial in result.trials
        if (trial.commit, trial.settings) == (patched.commit, patched.settings)
        and (trial.purpose in purposes or trial is patched)
    ]


def confirmation(result: Result) -> str:
    if result.verdict == "hardware_floor":
        return "It has not run on a larger device."
    runs = _runs_of_patch(result)
    if not runs:
        return "The patch was not run."
    passes = [trial for trial in runs if trial.outcome == "passed"]
    count = f"It passed {len(passes)} of {wording.counted(len(runs), 'run')}"
    records = [trial.memory for trial in passes if trial.memory]
    if not records:
        return f"{count}; its headroom was not measured."
    least = min(records, key=lambda record: record.headroom_bytes)
    headroom = wording.size_and_share(least.headroom_bytes, least.capacity_bytes)
    required = format_size(result.required_headroom_bytes)
    return f"{count}, with at least {headroom} of headroom; {required} is required."


def edits(result: Result, links: Links) -> Iterator[Line]:
    for change in result.changes:
        place = line_link(links, result.commit, change.path, change.line)
        yield [*moved(change), ", inserted near " if change.inserted else ", at ", place]
    readers = dict.fromkeys(reader for change in result.changes for reader in change.readers)
    for reader in readers:
        yield ["It also reaches ", Code(reader), ": ", _reader_outcome(result, reader)]
    for refusal in result.refusals:
        place = line_link(links, result.commit, refusal.path, refusal.line)
        yield ["Not tried: ", Code(refusal.name), " at ", place, f": {refusal.reason}"]


def _reader_outcome(result: Result, reader: str) -> Span:
    patched = result.trial(result.patched_trial)
    for trial in reversed(result.trials):
        if patched is None or (trial.commit, trial.settings) != (patched.commit, patched.settings):
            continue
        outcomes = {
            wording.OUTCOMES[case.outcome]
            for case in trial.cases
            if case.test == reader or case.test.startswith(f"{reader}[")
        }
        if outcomes:
            return f"{' and '.join(sorted(outcomes))} in trial {trial.number}"
    return Strong("not run")


def costs(result: Result) -> Iterator[Line]:
    if result.remedy and result.remedy.too_small_bytes is not None:
        lost: Line = [", ", Code(result.platform), " among them"] if result.platform else []
        size = format_size(result.remedy.too_small_bytes)
        yield [
            Strong("Coverage:"),
            f" the test no longer runs on devices of {size} or less",
            *lost,
            ".",
        ]
        return
    failing, patched = result.trial(result.failing_trial), result.trial(result.patched_trial)
    if patched is None or not result.changes:
        return
    yield [Strong("KV cache:"), f" {_pool_cost(failing, patched)}"]
    yield [Strong("Workload:"), " ", *_workload_cost(result, patched)]
    yield [Strong("Duration:"), f" {_time_cost(result, patched)}"]


def _pool_cost(failing: Trial | None, patched: Trial) -> str:
    if not patched.memory or not (after := patched.memory.engine).pool_bytes:
        return "not measured, because the engine logged no pool."
    if not failing or not failing.memory or not (before := failing.memory.engine).pool_bytes:
        return f"{format_size(after.pool_bytes)}; the failing run never allocated its pool."
    if before.pool_bytes == after.pool_bytes:
        return f"unchanged at {format_size(after.pool_bytes)}."
    text = f"{format_size(before.pool_bytes)} → {format_size(after.pool_bytes)}"
    text += f" ({after.pool_bytes / before.pool_bytes - 1:+.0%})"
    if before.pool_tokens and after.pool_tokens:
        text += f", {before.pool_tokens:,} → {after.pool_tokens:,} tokens"
    return f"{text}."


def _workload_cost(result: Result, patched: Trial) -> Iterator[Span]:
    workload = {knob.name for knob in result.knobs if knob.role in ("batch", "length")}
    cut = [change for change in result.changes if change.name in workload]
    for change in cut:
        yield from (*moved(change), ". ")
    yield "The test covers less than it did." if cut else "no batch size or length is changed."
    if patched.memory and (length := patched.memory.engine.shortened_length):
        yield from (" ", Strong(f"The engine shortened the sequence length to {length:,}."))


def _time_cost(result: Result, patched: Trial) -> str:
    took = wording.duration(patched.seconds)
    for trial in result.trials:
        if trial.outcome == "passed" and not trial.settings and trial.purpose == "last_green":
            before = wording.duration(trial.seconds)
            return (
                f"{took}, against {before} at the last green commit's own settings (one run each)."
            )
    return f"{took}. No run finished at the old settings, so there is nothing to compare it with."


def waivers(result: Result, links: Links) -> Iterator[Line]:
    def named(waiver: Waiver) -> list[Span]:
        place = line_link(links, result.commit, waiver.path, waiver.line)
        scope = Code(waiver.platform) if waiver.platform else "all platforms"
        # As code, since a link would leave a mention on that bug.
        bug: Line = [", for ", Code(waiver.bug_url)] if waiver.bug_url else []
        return [place, " (", scope, *bug, ")"]

    for waiver in result.waivers.removed if result.patch else ():
        yield ["Removed: ", *named(waiver)]
    for kept in result.waivers.kept:
        blocks: Line = (
            [" ", Strong("It still keeps the test from running.")] if kept.still_applies else []
        )
        yield ["Kept: ", *named(kept.waiver), f": {kept.why.rstrip('.')}.", *blocks]


def evidence(links: Links) -> Iterator[Line]:
    for name, url in links.evidence.items():
        about: list[Span] = []
        if name.endswith(".html"):
            about = [": the timeline and flame graph, in one file to download and open"]
        elif name.endswith(".pickle"):
            about = [
                ": a snapshot for ",
                Link("PyTorch's viewer", "https://pytorch.org/memory_viz"),
            ]
        yield [Code(name, url), *about]
    pages = (Link("The failed job", links.job), Link("This bug on the dashboard", links.dashboard))
    if shown := [page for page in pages if page.url]:
        yield listed(shown, " · ")
