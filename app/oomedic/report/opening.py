"""A report's first screen: one item for each of a reviewer's questions."""

from collections.abc import Iterable, Iterator, Sequence

from oomedic.records.result import CheckName, Result, Verification
from oomedic.report import cause, patch, titles, wording
from oomedic.report.document import Block, Bullets, Code, Line, Paragraph, Span, Strong, listed
from oomedic.report.links import commit_link, named_commit
from oomedic.report.stacks import Stacks
from oomedic.sizes import format_size

_HOST_METER = (
    "Measured by the host meter: process memory under a limit (RLIMIT_DATA), not a GPU. "
    "These figures say nothing about CUDA."
)


def opening(stacks: Stacks, others: Sequence[Result]) -> list[Block]:
    result, links = stacks.result, stacks.links
    answers: dict[str, Iterable[Span]] = {
        "What ran out": _what_ran_out(stacks),
        "What took the memory": cause.what_took_it(stacks),
    }
    if isinstance(result, Verification):
        moves = [span for change in result.changes for span in ("; ", *patch.moved(change))][1:]
        answers["The change"] = [
            *(named_commit(links, result, result.commit)),
            *([". It moves ", *moves, "."] if moves else [". It moves no known setting."]),
        ]
        answers["Why to believe it"] = [result.reason]
    else:
        answers |= _repair_answers(stacks, result) | dict(_gaps(stacks, result, others))
    spans = {question: list(answer) for question, answer in answers.items()}
    items: list[Line] = [[Strong(f"{q}:"), " ", *answer] for q, answer in spans.items() if answer]
    items += ([note] for note in (*links.notes, *result.notes))
    return [Bullets(items), *[Paragraph([_HOST_METER], notice=True)] * (result.meter == "host")]


def _what_ran_out(stacks: Stacks) -> Iterator[Span]:
    result, failing = stacks.result, stacks.failing
    commit = failing.commit if failing else getattr(result, "base", result.commit)
    yield Code(result.test)
    if result.platform:
        yield from (" on ", Code(result.platform))
    yield from (", at ", commit_link(stacks.links, commit), ".")
    if failing is None:
        yield " It did not run out of memory here." if result.trials else ""
    elif failing.outcome == "starved":
        yield " The engine refused to start, because its KV pool would have been too small."
    else:
        size = wording.refused_bytes(failing)
        yield f" A request for {format_size(size)}" if size else " A request"
        if frame := stacks.refused():
            yield from (" at ", *stacks.place(frame, commit))
        capacity = failing.memory and failing.memory.capacity_bytes
        yield f" did not fit into {format_size(capacity)}." if capacity else " was refused."


def _repair_answers(stacks: Stacks, result: Result) -> dict[str, Iterable[Span]]:
    if result.fix:
        return {
            "The fix": patch.fix_in_short(result.fix),
            "Why to believe it": [
                *_defect(stacks, result),
                " ",
                patch.fix_confirmation(result, result.fix),
            ],
            "What it may undo": filter(None, [result.fix.may_undo]),
            "The other choice": _other_choice(result),
        }
    if not result.patch:
        return {"Why": [result.reason], "Tried as a fix": patch.attempts(result)}
    change = [*patch.in_short(result), "."]
    if result.pull_request == "ready":
        answers = {"The change": change, "Why to believe it": list(_evidence(stacks, result))}
    else:
        change += [" ", patch.confirmation(result)]
        answers = {"Why to believe it": list(_defect(stacks, result)), "The mitigation": change}
    return {
        **answers,
        "What it costs": patch.cost(result),
        "Tried as a fix": patch.attempts(result),
    }


def _other_choice(result: Result) -> Iterator[Span]:
    if result.patch and result.changes:
        yield from ("a mitigation, which leaves the cause in place: ", *patch.in_short(result))
        yield from (". ", *patch.cost(result))


def _defect(stacks: Stacks, result: Result) -> Iterator[Span]:
    yield result.reason
    now, then = result.trial(result.patched_trial), result.trial(result.green_trial)
    if result.verdict != "leak" or not (now and now.memory and then and then.memory):
        return
    rise = now.memory.need_bytes - then.memory.need_bytes
    if then.outcome == "passed" and rise > result.noise_floor_bytes:
        yield f" At the same settings, the test needed {format_size(rise)} less at "
        yield from (*named_commit(stacks.links, result, then.commit), ".")


def _evidence(stacks: Stacks, result: Result) -> Iterator[Span]:
    """Says of a ready patch how it ran, and which defects were looked for and not found."""
    held: dict[CheckName, str] = {c.name: c.detail for c in result.checks if c.state == "excluded"}
    if result.verdict != "tuning":
        yield f"{result.reason} "
    yield patch.confirmation(result)
    if "leak" in held:
        yield " No leak was found."
    if "regression" in held and (baseline := result.trial(result.green_trial)):
        same = "needs no more than it did" if baseline.outcome == "passed" else "did not fit either"
        yield from (f" It {same} at ", *named_commit(stacks.links, result, baseline.commit), ".")
    if "breakage" in held:
        yield f" {held['breakage']}"


def _gaps(stacks: Stacks, result: Result, others: Sequence[Result]) -> Iterator[tuple[str, Line]]:
    """Yields what a reader of only the first lines would otherwise take for granted."""
    differing = [
        span
        for other in others
        if other.verdict != result.verdict
        for span in (Code(other.platform or "another platform"), f": {titles.headline(other)}. ")
    ]
    yield "A different verdict", ["on ", *differing] if differing else []
    if result.pull_request == "draft" and not result.fix:
        cause_stays = "the test runs again, and the cause stays. "
        yield "Still open", [cause_stays, Code("oomedic verify"), " judges a real fix."]
    # The first release called such a patch ready.
    compared = any(c.name == "regression" and c.state == "excluded" for c in result.checks)
    if result.verdict == "tuning" and result.patch and not compared:
        yield "Not checked", ["whether an earlier commit needed less memory."]
    if unverified := stacks.links.unverified:
        yield "Not verified on", [*listed(map(Code, unverified)), "."]
    waivers = patch.lifted(result)
    if any(waiver.platform is None for waiver in waivers.removed):
        covered = "a removed waiver covered all of them, and only those named here were verified."
        yield "Other platforms", [covered]
    if any(kept.still_applies for kept in waivers.kept) and (result.patch or result.fix):
        yield "Still waived", ["a wider waiver keeps the test from running; see below."]
