"""Checks a result that came back from a runner which the service does not control."""

from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs import find_knobs
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy, apply_remedy
from oomedic.records.result import CURES, Result, Verification
from oomedic.tree import Tree

_WITHOUT_PATCH = ("residue", "not_reproduced")
# Larger figures would not fit the database's columns.
_LARGEST = 2**62


def vetted(
    result: Result | Verification, patch: bytes, job: Job, checkout: Path
) -> Result | Verification:
    """The result, with all that it says of the patch worked out here. `checkout` is the job's."""
    _check_answers(result, job)
    _check_trials(result, job)
    # Only the logs are unpacked.
    trials = tuple(
        trial.model_copy(update={"files": {"log": "log.txt"} if "log" in trial.files else {}})
        for trial in result.trials
    )
    result = result.model_copy(update={"trials": trials})
    if not isinstance(result, Result) or result.remedy is None:
        if patch or (isinstance(result, Result) and (result.patch or result.pull_request)):
            raise InputError("it has a patch that no remedy makes")
        return result
    config, test, tree = job.config or Config(), NodeId.parse(job.test), Tree(checkout)
    _check_verdict(result)
    _check_scope(result, result.remedy, job)
    _check_settings(result.remedy, tree, config, test)
    applied = apply_remedy(result.remedy, tree, config, test)
    if not patch or tree.diff() != patch:
        raise InputError(
            "its patch is not what its remedy makes, so it may change more than knobs, markers "
            "and waivers. Check that the runner has the service's release of oomedic"
        )
    return result.model_copy(update={**dict(applied), "patch": patch.decode(errors="replace")})


def _check_answers(result: Result | Verification, job: Job) -> None:
    others = ("good", "failed") if isinstance(result, Result) else ("base",)
    for key in ("kind", "test", "commit", "platform", *others):
        if getattr(result, key) != getattr(job, key):
            raise InputError(f"it answers another job: its {key} is not {getattr(job, key)}")


def _check_trials(result: Result | Verification, job: Job) -> None:
    most = (job.config or Config()).search.max_trials
    if len(result.trials) > most:
        raise InputError(f"it has more than the {most} trials that were allowed")
    for number, trial in enumerate(result.trials, 1):
        sizes = (trial.memory.peak_bytes, trial.memory.capacity_bytes) if trial.memory else ()
        in_range = all(0 <= figure < _LARGEST for figure in (trial.seconds, *sizes))
        if trial.number != number or not in_range:
            raise InputError(f"trial {number} has a figure that cannot be right")


def _check_verdict(result: Result) -> None:
    kind = "ready" if result.verdict in CURES else "draft"
    if result.verdict in _WITHOUT_PATCH or result.pull_request != kind:
        raise InputError(f"the verdict {result.verdict} allows no {result.pull_request} patch")
    assert result.remedy
    tried = any(trial.safe and trial.settings == result.remedy.settings for trial in result.trials)
    if not tried and result.remedy.too_small_bytes is None:
        raise InputError("no trial was safe with the settings that it proposes")


def _check_scope(result: Result, remedy: Remedy, job: Job) -> None:
    """These decide which waivers are removed, and where the test is skipped."""
    verified = {job.platform, *(f"sm{device.sm}" for device in result.devices[:1])}
    if not (set(remedy.platforms) <= verified and set(remedy.bugs) <= set(job.bugs)):
        raise InputError("it lifts waivers of a platform or a bug that the job did not name")
    largest = max((device.capacity_bytes for device in result.devices), default=0)
    floor = remedy.too_small_bytes
    if floor is not None and (result.verdict != "hardware_floor" or not 0 < floor <= largest):
        raise InputError("it skips the test on devices that it did not find too small")


def _check_settings(remedy: Remedy, tree: Tree, config: Config, test: NodeId) -> None:
    found = find_knobs(tree, config, test).knobs if remedy.settings else ()
    knobs = {knob.name: knob for knob in found}
    for name, value in remedy.settings.items():
        if name not in knobs:
            raise InputError(f"{name!r} is not one of this test's knobs")
        if not 0 <= value <= (1 if knobs[name].role == "fraction" else _LARGEST):
            raise InputError(f"{name} cannot be {value}")
