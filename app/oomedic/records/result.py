"""What an investigation concludes, as stored in a result folder's `result.json`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from oomedic.errors import InputError
from oomedic.knobs.knob import Change, Knob, Refusal
from oomedic.memory.record import Device, Frame, MeterName
from oomedic.records.model import Model, explain
from oomedic.records.remedy import FixKind, Remedy
from oomedic.records.trial import Trial
from oomedic.waivers.waiver import Lifted

RESULT_FILE = "result.json"
PATCH_FILE = "fix.patch"
FIX_FILE = "real-fix.patch"
MARKDOWN_FILE = "report.md"
HTML_FILE = "report.html"

Verdict = Literal[
    "tuning",
    "hardware_floor",
    "fragmentation",
    "already_fixed",
    "leak",
    "regression",
    "residue",
    "not_reproduced",
    "inconclusive",
]
# The verdicts whose patch may be merged as it is. Any other patch is a mitigation.
CURES: tuple[Verdict, ...] = ("tuning", "hardware_floor", "fragmentation", "already_fixed")
Judgement = Literal[
    "real_fix", "tuning_only", "still_leaking", "still_failing", "not_reproduced", "inconclusive"
]
# Each is named for what it looks for. `fit` is found when no setting fits the device, and
# `breakage` when the patch fails after the job's earlier tests or in another test that it reaches.
CheckName = Literal[
    "reproduction", "residue", "flakiness", "leak", "regression", "fragmentation", "fit", "breakage"
]
CheckState = Literal["found", "excluded", "not_checked"]


class Check(Model):
    name: CheckName
    state: CheckState
    # One plain sentence with the figures.
    detail: str
    trials: tuple[int, ...] = ()
    # Which way it came to that state, as a name, where the table of verdicts or a reader needs it.
    cause: str | None = None


class Shift(Model):
    """A stack whose memory grew or shrank: within one run, or from one commit to another."""

    stack: tuple[Frame, ...]
    before_bytes: int
    after_bytes: int


class Culprit(Model):
    # "path:line", innermost first.
    stack: tuple[str, ...] = ()
    commit: str | None = None
    commit_subject: str | None = None
    test: str | None = None
    process: str | None = None
    # What keeps the memory alive, in words, such as "the `lru_cache` of `Embedder.width`".
    held_by: tuple[str, ...] = ()


class Fix(Model):
    """A change with which the test passed at its own settings. Its pull request is a draft."""

    kind: FixKind
    # It applies to the result's commit, and lifts the waivers.
    patch: str
    # The trials that ran it.
    trials: tuple[int, ...]
    # As in the remedy's diff.
    summary: str
    may_undo: str
    remedy: Remedy
    waivers: Lifted = Lifted()

    @classmethod
    def of(cls, remedy: Remedy, patch: bytes, waivers: Lifted, trials: tuple[int, ...]) -> "Fix":
        diff = remedy.diff
        if diff is None or diff.origin == "base":
            raise InputError("its fix changes no code")
        return cls(
            kind=diff.origin,
            patch=patch.decode(errors="replace"),
            trials=trials,
            summary=diff.summary,
            may_undo=diff.may_undo,
            remedy=remedy,
            waivers=waivers,
        )


class Attempt(Model):
    """A fix that was proposed and did not hold."""

    kind: FixKind
    summary: str
    # A clause, such as "the test ran out of memory".
    why: str
    # None if it was refused without a run.
    trial: int | None = None


class Investigation(Model):
    """What a repair and a verification have in common."""

    format: Literal[1] = 1
    test: str
    commit: str
    platform: str | None = None
    engine: str | None = None
    meter: MeterName
    devices: tuple[Device, ...]
    # One or two plain sentences: why this conclusion.
    reason: str
    trials: tuple[Trial, ...] = ()
    checks: tuple[Check, ...] = ()
    # Largest first: the growing stacks of a leak, the grown ones of a regression, the shrunk ones
    # of a real fix.
    shifts: tuple[Shift, ...] = ()
    changes: tuple[Change, ...] = ()
    required_headroom_bytes: int = 0
    noise_floor_bytes: int = 0
    # Further plain sentences that a reviewer should read.
    notes: tuple[str, ...] = ()
    # The subject of each commit that a trial ran or the result names, by its SHA.
    subjects: dict[str, str] = Field(default_factory=dict)
    # The command that repeats it in a checkout.
    command: str = ""

    def trial(self, number: int | None) -> Trial | None:
        return next((trial for trial in self.trials if trial.number == number), None)


class Result(Investigation):
    kind: Literal["repair"] = "repair"
    verdict: Verdict
    # The name of the reason, such as "comes_and_goes". None in the results of the first release.
    rule: str | None = None
    pull_request: Literal["ready", "draft"] | None = None
    # For reading. `remedy` makes it again, and the folder's `fix.patch` has its exact bytes.
    patch: str | None = None
    remedy: Remedy | None = None
    fix: Fix | None = None
    attempts: tuple[Attempt, ...] = ()
    culprit: Culprit | None = None
    knobs: tuple[Knob, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    waivers: Lifted = Lifted()
    good: str | None = None
    failed: str | None = None
    # The commit that the test's need was compared with: `good`, or one found in the history.
    baseline: str | None = None
    # The line whose request was refused.
    refused: Frame | None = None
    # The least that the test needs at its own settings, beside the KV pool.
    need_bytes: int | None = None
    # The numbers of the trials that the report sets side by side.
    failing_trial: int | None = None
    patched_trial: int | None = None
    green_trial: int | None = None


class Verification(Investigation):
    """The judgement of a person's fix. `changes` are the knobs that the fix moved."""

    kind: Literal["verify"] = "verify"
    judgement: Judgement
    base: str
    base_trial: int | None = None
    head_trial: int | None = None
    # The head's code at the base's settings.
    control_trial: int | None = None


_STORED: TypeAdapter[Result | Verification] = TypeAdapter(
    Annotated[Result | Verification, Field(discriminator="kind")]
)


def parse_result(content: bytes | str) -> Result | Verification:
    try:
        return _STORED.validate_json(content)
    except ValidationError as error:
        raise InputError(f"{RESULT_FILE} cannot be read: {explain(error)}") from None


def read_result(folder: Path) -> Result | Verification:
    try:
        return parse_result((folder / RESULT_FILE).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {folder / RESULT_FILE}: {error.strerror}") from None
