"""A report's first lines: the verdict, what took the memory, and what the patch is."""

import re
from collections.abc import Iterator

from oomedic.knobs.knob import Change
from oomedic.memory.record import MemoryRecord
from oomedic.records.result import Judgement, Result, Verdict, Verification
from oomedic.records.trial import Trial
from oomedic.redaction import one_line
from oomedic.report.breakdown import POOL, UNPROFILED, parts_of
from oomedic.report.document import Code, Line, Span, listed, plain
from oomedic.report.links import Links, commit_link
from oomedic.report.stacks import Stacks
from oomedic.report.wording import size_and_share
from oomedic.sizes import format_size

# With a patch, and without one.
_VERDICTS: dict[Verdict, tuple[str, str]] = {
    "tuning": ("Tuning: the patch changes the test's settings, not the product", "Tuning"),
    "hardware_floor": (
        "Hardware floor: the test does not fit this device, so the patch skips it here",
        "Hardware floor: the test does not fit this device",
    ),
    "fragmentation": (
        "Fragmentation: the patch tunes the allocator, and keeps the test's settings",
        "Fragmentation",
    ),
    "already_fixed": (
        "Already fixed: the patch only turns the test back on",
        "Already fixed: there is nothing to change",
    ),
    "leak": ("Leak: the patch is a mitigation, not a fix", "Leak: it needs a real fix"),
    "regression": (
        "Regression: the patch is a mitigation, not a fix",
        "Regression: it needs a real fix",
    ),
    "residue": ("Residue", "Residue: something else held the memory, so there is no patch"),
    "not_reproduced": ("Not reproduced", "Not reproduced: there is no patch"),
    "inconclusive": (
        "Inconclusive: the patch is a mitigation, and the cause is not established",
        "Inconclusive: the cause is not established, and there is no patch",
    ),
}
_JUDGEMENTS: dict[Judgement, str] = {
    "real_fix": "A real fix: the code needs less memory",
    "tuning_only": "Tuning only: the settings changed, not the code's need for memory",
    "still_leaking": "Still leaking",
    "still_failing": "Still failing",
    "not_reproduced": "Not reproduced: the base passes too",
    "inconclusive": "Inconclusive",
}


def headline(result: Result | Verification) -> str:
    """The conclusion, and whether the patch is tuning or a mitigation."""
    if isinstance(result, Verification):
        return _JUDGEMENTS[result.judgement]
    with_patch, without = _VERDICTS[result.verdict]
    return with_patch if result.patch else without


def summary(result: Result) -> str:
    """A phrase for a title. It can mention nobody and refer to no issue."""
    test = result.test.partition("[")[0].rpartition("::")[2]
    culprit, stacks = result.culprit, Stacks(result, Links())
    frame = stacks.blamed(result.shifts[0].stack) if result.shifts else None
    at = f" at {frame.path.rpartition('/')[2]}:{frame.line}" if frame else ""
    since = f" since {culprit.commit[:9]}" if culprit and culprit.commit else ""
    phrases: dict[Verdict, str] = {
        "tuning": f"{_moves(result.changes)} in {test}",
        "hardware_floor": f"Run {test} only on devices with more memory",
        "fragmentation": f"Use expandable segments in {test}",
        "already_fixed": f"Unwaive {test}, which fits in memory again",
        "leak": f"{test} leaks memory{at}",
        "regression": f"{test} needs more memory{since}",
        "residue": f"{test} runs out of memory that others hold",
        "not_reproduced": f"{test} ran out of memory, and passes on a rerun",
        "inconclusive": f"{test} runs out of memory, cause unknown",
    }
    prefix = "Mitigation only: " if result.pull_request == "draft" else ""
    return re.sub(
        r"(?i)[@#`<>]|(?<=:)//|(?<=gh)-(?=\d)", "", one_line(prefix + phrases[result.verdict])
    )


def _moves(changes: tuple[Change, ...]) -> str:
    names = list(dict.fromkeys(change.name for change in changes))
    if len(names) != 1:
        return f"Tune {' and '.join(names) if len(names) == 2 else 'memory settings'}"
    old, new = changes[0].old, changes[0].new
    verb = "Set"
    if isinstance(old, int | float) and isinstance(new, int | float):
        verb = "Lower" if new < old else "Raise"
    return f"{verb} {names[0]} to {new}"


def answer(result: Result | Verification) -> str:
    """Which component took the memory. Empty if nothing was measured."""
    return one_line(plain(list(component(Stacks(result, Links())))))


def component(stacks: Stacks) -> Iterator[Span]:
    result = stacks.result
    culprit = result.culprit if isinstance(result, Result) else None
    if culprit and culprit.test:
        yield from ("The earlier test ", Code(culprit.test), ".")
    elif culprit and culprit.process:
        yield from ("Another process: ", Code(culprit.process), ".")
    elif result.shifts:
        yield from _shifted(stacks)
    elif culprit and culprit.stack:
        yield from (*listed(map(Code, culprit.stack[:3]), " called from "), ".")
    else:
        yield from _at_failure(stacks)
    if culprit and culprit.commit:
        yield from (" It came with commit ", commit_link(stacks.links, culprit.commit))
        yield from (", ", Code(culprit.commit_subject), ".") if culprit.commit_subject else "."


def _shifted(stacks: Stacks) -> Line:
    result = stacks.result
    shift = result.shifts[0]
    place = stacks.place(stacks.blamed(shift.stack), stacks.commit_of(shift))
    before, after = format_size(shift.before_bytes), format_size(shift.after_bytes)
    if (result.verdict if isinstance(result, Result) else result.judgement) in (
        "leak",
        "still_leaking",
    ):
        return [*place, f", which grew from {before} to {after} within one run."]
    earlier = "the last green commit" if isinstance(result, Result) else "the base"
    return [*place, f", which holds {after}, against {before} at {earlier}."]


def _at_failure(stacks: Stacks) -> Iterator[Span]:
    trial = next((t for t in stacks.trials.values() if t.outcome in ("oom", "starved")), None)
    if trial is None or (record := trial.memory) is None:
        return
    if trial.outcome == "starved":
        planned = record.engine.planned_pool_bytes
        left = "too little" if planned is None else "nothing"
        left = f"only {format_size(planned)}" if planned and planned > 0 else left
        yield f"Nothing ran out. The settings left {left} for the KV pool, and the engine refused."
        return
    yield from _largest_part(stacks, trial, record)
    if lacking := list(_what_did_not_fit(stacks, trial)):
        yield from lacking
    elif requested := record.requested_bytes or (trial.finding and trial.finding.requested_bytes):
        yield f" A request for {format_size(requested)} was refused."
    patched = stacks.trials.get("Patched")
    missed = parts_of(patched.memory).get(UNPROFILED, 0) if patched and patched.memory else 0
    if missed > stacks.result.noise_floor_bytes:
        yield f" The engine sized its pool from a profile that misses {format_size(missed)}."


def _largest_part(stacks: Stacks, trial: Trial, record: MemoryRecord) -> Iterator[Span]:
    parts, capacity = parts_of(record), record.capacity_bytes
    if record.stranded_bytes and getattr(stacks.result, "verdict", None) == "fragmentation":
        yield f"The allocator: {format_size(record.stranded_bytes)} was stranded in split blocks."
    elif POOL in parts:
        yield f"The KV pool held {size_and_share(parts[POOL], capacity)} and the rest of the test "
        yield f"{format_size(record.demand_bytes)}, leaving {format_size(record.headroom_bytes)}."
    elif held := stacks.held(trial):
        frame, size = next(iter(held.items()))
        yield from ("The largest part is ", *stacks.place(frame, trial.commit))
        yield f", with {size_and_share(size, capacity)}."
    else:
        yield f"Not attributed. The peak was {size_and_share(record.peak_bytes, capacity)}."


def _what_did_not_fit(stacks: Stacks, failing: Trial) -> Iterator[Span]:
    """The line that holds most in a passing run beyond what it had got when memory ran out."""
    same = (t for t in stacks.trials.values() if t.commit == failing.commit)
    passing = next((trial for trial in same if trial.outcome == "passed"), None)
    before = stacks.held(failing)
    if passing is None or not before or not (after := stacks.held(passing)):
        return
    frame = max(after, key=lambda frame: after[frame] - before.get(frame, 0))
    # With a smaller workload the pool is what grows, and that is no shortfall.
    pools = [t.memory.engine.pool_bytes or 0 for t in (failing, passing) if t.memory]
    if (
        pools[1] <= pools[0]
        and after[frame] - before.get(frame, 0) > stacks.result.noise_floor_bytes
    ):
        yield from (" What did not fit is ", *stacks.place(frame, failing.commit))
        yield f", which needs {format_size(after[frame])}."
