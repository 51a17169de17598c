"""Answers the reviewer's question: which component took the memory?"""

from collections.abc import Iterator

from oomedic.memory.record import MemoryRecord
from oomedic.records.result import Culprit, Result
from oomedic.records.trial import Trial
from oomedic.report.breakdown import left_by_earlier_tests
from oomedic.report.document import Code, Span, listed
from oomedic.report.links import named_commit
from oomedic.report.stacks import Stacks
from oomedic.sizes import format_size


def what_took_it(stacks: Stacks) -> Iterator[Span]:
    """Yields nothing if nothing was measured."""
    result, failing = stacks.result, stacks.failing
    culprit = (result.culprit if isinstance(result, Result) else None) or Culprit()
    if culprit.test:
        left = left_by_earlier_tests(failing) if failing else 0
        yield from ("The earlier test ", Code(culprit.test))
        yield f", which left {format_size(left)} behind." if left else "."
    elif culprit.process:
        yield from ("Another process: ", Code(culprit.process), ".")
    elif result.shifts:
        yield from _shifted(stacks)
    elif culprit.stack:
        frame = stacks.refused()
        is_refused = frame and str(frame) in culprit.stack
        yield from stacks.place(frame) if is_refused else listed(map(Code, culprit.stack[:1]))
        yield ", with that request." if is_refused else "."
    elif failing and failing.memory:
        yield from _at_failure(stacks, failing, failing.memory)
    if culprit.held_by:
        yield f" What keeps it: {' → '.join(culprit.held_by)}."
    if culprit.commit:
        yield from (" It came with ", *named_commit(stacks.links, result, culprit.commit), ".")


def _shifted(stacks: Stacks) -> Iterator[Span]:
    result, shift = stacks.result, stacks.result.shifts[0]
    yield from stacks.place(stacks.blamed(shift.stack), stacks.commit_of(shift))
    before, after = format_size(shift.before_bytes), format_size(shift.after_bytes)
    conclusion = result.verdict if isinstance(result, Result) else result.judgement
    if conclusion in ("leak", "still_leaking"):
        yield f", which grew from {before} to {after} within one run."
    else:
        earlier = "the baseline" if isinstance(result, Result) else "the base"
        yield f", which holds {after}, against {before} at {earlier}."


def _at_failure(stacks: Stacks, trial: Trial, record: MemoryRecord) -> Iterator[Span]:
    capacity = format_size(record.capacity_bytes)
    if trial.outcome == "starved":
        planned = record.engine.planned_pool_bytes
        left = "too little" if planned is None else "nothing"
        left = f"only {format_size(planned)}" if planned and planned > 0 else left
        yield f"The model and its settings, which left {left} for the KV pool."
        return
    if record.stranded_bytes and getattr(stacks.result, "verdict", None) == "fragmentation":
        yield f"The allocator: {format_size(record.stranded_bytes)} was stranded in split blocks."
        return
    held = stacks.held(trial)
    largest = next(iter(held), None)
    if record.pool_bytes and record.pool_bytes >= max(held.values(), default=0) * 0.95:
        yield f"The KV pool took {format_size(record.pool_bytes)} of {capacity}"
        yield from _beside_the_pool(stacks, trial, record)
    elif largest:
        yield from stacks.place(largest, trial.commit)
        yield f" held the most: {format_size(held[largest])} of {capacity}."
    else:
        yield f"No stack shows it. The peak was {format_size(record.peak_bytes)} of {capacity}."


def _beside_the_pool(stacks: Stacks, failing: Trial, record: MemoryRecord) -> Iterator[Span]:
    left = record.capacity_bytes - record.pool_bytes - record.others_bytes
    yield f", which left {format_size(max(left, 0))} for the rest of the test."
    # Only a run that passed shows all that is needed, and only if its workload was as large.
    passing = (
        t.memory
        for t in stacks.trials.values()
        if t.outcome == "passed" and t.commit == failing.commit
    )
    if (whole := next(filter(None, passing), None)) and whole.need_bytes > left:
        yield f" That needs {format_size(whole.need_bytes)}."
