"""The words for a result's states and figures, the same in a report and on the dashboard."""

from oomedic.records.result import CheckName, CheckState
from oomedic.records.trial import Outcome, Purpose, Trial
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
    "reproduction": "Fails alone",
    "residue": "Memory held by others",
    "flakiness": "Comes and goes",
    "leak": "Leak",
    "regression": "Regression",
    "fragmentation": "Fragmentation",
    "fit": "Too large for the device",
    "breakage": "Patch fails as CI runs it",
}
STATES: dict[CheckState, str] = {
    "found": "found",
    "excluded": "excluded",
    "not_checked": "not checked",
}


def outcome_text(trial: Trial) -> str:
    tight = trial.outcome == "passed" and not trial.safe and trial.memory is not None
    return "passed, too little headroom" if tight else OUTCOMES[trial.outcome]


def settings_text(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.settings.items()) or "as written"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def size_and_share(size: int, whole: int) -> str:
    return f"{format_size(size)} ({size / whole:.1%})" if whole > 0 else format_size(size)
