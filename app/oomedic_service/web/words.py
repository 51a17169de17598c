"""The dashboard's words for states and verdicts, each with the tone in which it is shown."""

from typing import NamedTuple

from oomedic_service.bugs.states import Step
from oomedic_service.store.models import BugState


class Label(NamedTuple):
    text: str
    tone: str = "plain"
    meaning: str = ""


STATES = {
    BugState.NEEDS_APPROVAL: Label(
        "Needs approval", "warn", "Code from a fork. Nothing runs until its commit is approved."
    ),
    BugState.WAITING: Label("Waiting", "plain", "For a runner, GPU budget, or its turn on GitHub."),
    BugState.RUNNING: Label("In trials", "busy", "A runner is on it."),
    BugState.IN_REVIEW: Label("In review", "review", "A pull request waits for a reviewer."),
    BugState.NEEDS_FIX: Label("Needs a person", "bad", "Nothing more happens by itself."),
    BugState.PASSING: Label(
        "Not reproduced", "good", "It did not run out of memory. Any waiver stays."
    ),
    BugState.FIXED: Label("Fixed", "good", "It reopens if the test runs out of memory again."),
    BugState.IGNORED: Label("Ignored", "plain", "Failures are counted, and nothing is run."),
}
# Why a bug needs a person.
STEPS = {
    Step.UNFIXED.value: Label("Needs a real fix", "bad"),
    Step.STOPPED.value: Label("Stopped", "warn"),
    Step.WAIVED.value: Label("Still waived", "warn"),
}

_TONES = {
    "good": "tuning fragmentation already_fixed real_fix excluded done acted passed not_reproduced",
    "bad": "leak regression still_leaking still_failing found failed oom",
    "warn": "hardware_floor residue inconclusive tuning_only not_checked needs_approval "
    "fails_otherwise",
    "busy": "running pending requested",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def label(word: str) -> Label:
    """For a verdict, an outcome, or the state of a check, an investigation or a delivery."""
    word = "not_reproduced" if word == BugState.PASSING else word
    return Label(word.replace("_", " "), _TONE_OF.get(word, "plain"))
