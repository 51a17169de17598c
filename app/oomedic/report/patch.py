"""What a patch changes, how it was confirmed, and what it costs."""

from collections.abc import Iterator

from oomedic.knobs.knob import Change
from oomedic.records.result import Fix, Result
from oomedic.records.trial import Trial
from oomedic.report import wording
from oomedic.report.document import Code, Line, Link, Span, Strong, listed
from oomedic.report.links import Links, line_link
from oomedic.sizes import format_size
from oomedic.waivers.waiver import Lifted, Waiver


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


def fix_in_short(fix: Fix) -> Line:
    removed = len(fix.waivers.removed)
    return [
        fix.summary,
        f"; {wording.counted(removed, 'waiver')} removed" * bool(removed),
        ".",
    ]


def fix_confirmation(result: Result, fix: Fix) -> str:
    runs = list(filter(None, map(result.trial, fix.trials)))
    gone = ", and the growth was gone" * (result.verdict == "leak")
    return (
        f"With the fix, the test ran unchanged at its own settings{gone}. {_passes(result, runs)}"
    )


def attempts(result: Result) -> Line:
    tried = [f"{attempt.summary} ({attempt.why.rstrip('.')})" for attempt in result.attempts]
    return [f"{'; '.join(tried)}."] if tried else []


def lifted(result: Result) -> Lifted:
    """Returns what the pull request does to the waivers."""
    if result.fix:
        return result.fix.waivers
    return result.waivers if result.patch else Lifted(kept=result.waivers.kept)


def _runs_of_patch(result: Result) -> list[Trial]:
    patched = result.trial(result.patched_trial)
    if patched is None:
        return []
    if patched.remedy:
        alike = (trial for trial in result.trials if patched.remedy.changes_like(trial.remedy))
    else:
        # The first release recorded only a trial's settings.
        alike = (
            t
            for t in result.trials
            if t.settings == patched.settings and t is not result.trial(result.failing_trial)
        )
    return [trial for trial in alike if trial.commit == patched.commit]


def confirmation(result: Result) -> str:
    if result.verdict == "hardware_floor":
        return "It has not run on a larger device."
    return _passes(result, [t for t in _runs_of_patch(result) if result.test in t.tests])


def _passes(result: Result, runs: list[Trial]) -> str:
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
    return f"{count}, with at least {headroom} of headroom ({required} is required)."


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
    for trial in reversed(_runs_of_patch(result)):
        outcomes = {
            wording.OUTCOMES[case.outcome]
            for case in trial.cases
            if case.test == reader or case.test.startswith(f"{reader}[")
        }
        if outcomes:
            return f"{' and '.join(sorted(outcomes))} in trial {trial.number}"
    return Strong("not run")


def cost(result: Result) -> Iterator[Span]:
    if result.remedy and result.remedy.too_small_bytes is not None:
        size = format_size(result.remedy.too_small_bytes)
        yield f"The test no longer runs on devices of {size} or less"
        yield from (", ", Code(result.platform), " among them.") if result.platform else "."
        return
    failing, patched = result.trial(result.failing_trial), result.trial(result.patched_trial)
    if patched is None or not result.changes:
        return
    yield _pool_cost(failing, patched)
    roles = {knob.name: knob.role for knob in result.knobs}
    changed = {change.name: roles.get(change.name) for change in result.changes}
    if cut := [Code(name) for name, role in changed.items() if role in ("batch", "length")]:
        yield from ("With a smaller ", *listed(cut, " and "), ", the test covers less than it did.")
    else:
        yield "No batch size or length changes."
    for name in (name for name, role in changed.items() if role == "switch"):
        yield from (" What ", Code(name), " turns off is no longer tested here.")
    if patched.memory and (length := patched.memory.engine.shortened_length):
        yield from (" ", Strong(f"The engine shortened the sequence length to {length:,}."))
    if readers := {reader for change in result.changes for reader in change.readers}:
        yield f" It also reaches {wording.counted(len(readers), 'other test')}."


def _pool_cost(failing: Trial | None, patched: Trial) -> str:
    before, after = failing and failing.memory, patched.memory
    if not (after and after.pool_bytes):
        return ""
    now, capacity = format_size(after.pool_bytes), format_size(after.capacity_bytes)
    if not (before and before.pool_bytes) or before.pool_bytes == after.pool_bytes:
        return f"The KV pool takes {now} of {capacity}. "
    text = f"The KV pool took {format_size(before.pool_bytes)} of {capacity}; now it takes {now}"
    if before.engine.pool_tokens and after.engine.pool_tokens:
        text += f" ({before.engine.pool_tokens:,} → {after.engine.pool_tokens:,} tokens)"
    return f"{text}. "


def waivers(result: Result, links: Links) -> Iterator[Line]:
    def named(waiver: Waiver) -> list[Span]:
        place = line_link(links, result.commit, waiver.path, waiver.line)
        scope = Code(waiver.platform) if waiver.platform else "all platforms"
        # As code, since a link would leave a mention on that bug.
        bug: Line = [", for ", Code(waiver.bug_url)] if waiver.bug_url else []
        return [place, " (", scope, *bug, ")"]

    for waiver in lifted(result).removed:
        yield ["Removed: ", *named(waiver)]
    for kept in lifted(result).kept:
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
            viewer = Link("PyTorch's viewer", "https://pytorch.org/memory_viz")
            about = [": a snapshot for ", viewer]
        yield [Code(name, url), *about]
