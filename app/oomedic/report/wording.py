"""The words for a result's states and figures, the same in a report and on the dashboard."""

from oomedic.records.result import CheckName, CheckState
from oomedic.records.trial import Outcome, Purpose, Trial
from oomedic.remedies import describe_remedy
from oomedic.sizes import format_size

PURPOSES: dict[Purpose, str] = {
    "reproduce": "reproduce",
    "search": "search",
    "confirm": "confirm",
    "failing_commit": "failing commit",
    "last_green": "baseline",
    "bisect": "bisect",
    "replay": "after earlier tests",
    "allocator": "expandable segments",
    "other_tests": "other tests",
    "marker": "memory marker",
    "fix": "fix",
    "base": "base",
    "head": "head",
    "head_at_base_settings": "head at the base's settings",
}
OUTCOMES: dict[Outcome, str] = {
    "passed": "passed",
    "oom": "out of memory",
    "starved": "KV cache too small",
    "failed": "failed, not for memory",
    "skipped": "skipped",
    "timeout": "timed out",
    "error": "could not run",
}
CHECKS: dict[CheckName, str] = {
    "reproduction": "Does it run out alone?",
    "residue": "Did others hold the memory?",
    "flakiness": "Does it come and go?",
    "leak": "Does it leak?",
    "regression": "Does it need more than before?",
    "fragmentation": "Is memory fragmented?",
    "fit": "Is the device too small?",
    "breakage": "Does the patch fail as CI runs it?",
}
STATES: dict[CheckState, str] = {"found": "yes", "excluded": "no", "not_checked": "not checked"}


def outcome_text(trial: Trial) -> str:
    tight = trial.outcome == "passed" and not trial.safe and trial.memory is not None
    return "passed, too little headroom" if tight else OUTCOMES[trial.outcome]


def refused_bytes(trial: Trial) -> int | None:
    measured = trial.memory and trial.memory.requested_bytes
    return measured or (trial.finding.requested_bytes if trial.finding else None)


def peak_text(trial: Trial) -> str:
    if trial.memory is None:
        return ""
    peak, refused = format_size(trial.memory.peak_bytes), refused_bytes(trial)
    return (
        f"{peak} + {format_size(refused)} refused" if refused and trial.outcome == "oom" else peak
    )


def headroom_text(trial: Trial) -> str:
    """What was free when a run failed is no headroom, and would make it look the roomier one."""
    if trial.memory is None or trial.outcome != "passed":
        return "none" if trial.outcome == "oom" else ""
    return size_and_share(trial.memory.headroom_bytes, trial.memory.capacity_bytes)


def settings_text(trial: Trial) -> str:
    if trial.remedy:
        return describe_remedy(trial.remedy)
    return ", ".join(f"{name}={value}" for name, value in trial.settings.items()) or "as written"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def size_and_share(size: int, whole: int) -> str:
    return f"{format_size(size)} ({size / whole:.1%})" if whole > 0 else format_size(size)
