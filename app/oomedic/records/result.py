"""What an investigation concludes, as stored in a result folder's `result.json`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from oomedic.errors import InputError
from oomedic.knobs.knob import Change, Knob, Refusal
from oomedic.memory.record import Device, Frame, MeterName
from oomedic.records.model import Model, explain
from oomedic.records.remedy import Remedy
from oomedic.records.trial import Trial
from oomedic.waivers.waiver import Lifted

RESULT_FILE = "result.json"
PATCH_FILE = "fix.patch"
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
CheckName = Literal["reproduction", "residue", "leak", "regression", "fragmentation", "fit"]
CheckState = Literal["found", "excluded", "not_checked"]


class Check(Model):
    """`fit` is found when no setting fits the device."""

    name: CheckName
    state: CheckState
    # One plain sentence with the figures.
    detail: str
    trials: tuple[int, ...] = ()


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
    # The command that repeats it in a checkout.
    command: str = ""

    def trial(self, number: int | None) -> Trial | None:
        return next((trial for trial in self.trials if trial.number == number), None)


class Result(Investigation):
    kind: Literal["repair"] = "repair"
    verdict: Verdict
    pull_request: Literal["ready", "draft"] | None = None
    # For reading. `remedy` makes it again, and the folder's `fix.patch` has its exact bytes.
    patch: str | None = None
    remedy: Remedy | None = None
    culprit: Culprit | None = None
    knobs: tuple[Knob, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    waivers: Lifted = Lifted()
    good: str | None = None
    failed: str | None = None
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
