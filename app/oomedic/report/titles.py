"""A report's heading, and the phrase for a pull request's title."""

import re

from oomedic.knobs.knob import Change
from oomedic.records.commit import short_sha
from oomedic.records.result import Judgement, Result, Verdict, Verification
from oomedic.redaction import one_line
from oomedic.report.links import Links
from oomedic.report.stacks import Stacks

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
    "residue": ("Residue", "Residue: something else held the memory"),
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
    if result.fix:
        return f"{result.verdict.title()}: a fix that passes at the test's own settings"
    with_patch, without = _VERDICTS[result.verdict]
    return with_patch if result.patch else without


def summary(result: Result) -> str:
    """A phrase for a title. It can mention nobody and refer to no issue."""
    test = result.test.partition("[")[0].rpartition("::")[2]
    culprit, stacks = result.culprit, Stacks(result, Links())
    frame = stacks.blamed(result.shifts[0].stack) if result.shifts else None
    at = f" at {frame.path.rpartition('/')[2]}:{frame.line}" if frame else ""
    since = f" since {short_sha(culprit.commit)}" if culprit and culprit.commit else ""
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
    if result.fix:
        prefix = "Proposed fix: "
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
