"""Checks a result that came back from a runner which the service does not control."""

from pathlib import Path

from oomedic.config import Config
from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.verdicts import judge
from oomedic.errors import InputError
from oomedic.fixes.proof import why_not_passed
from oomedic.fixes.rules import why_refused
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import Fix, Result, Verification
from oomedic.remedies import Allowance, apply_remedy, vet_remedy
from oomedic.remedies.target import Target
from oomedic.tree import Tree

_RELEASE = "Check that the runner has the service's release of oomedic"
_DEFECTS = ("leak", "regression", "residue")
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
    if isinstance(result, Result) and result.fix:
        result = result.model_copy(update={"fix": _vetted_fix(result, result.fix, job, checkout)})
    if not isinstance(result, Result) or result.remedy is None:
        if patch or (isinstance(result, Result) and (result.patch or result.pull_request)):
            raise InputError("it has a patch that no remedy makes")
        return result
    config, test, tree = job.config or Config(), NodeId.parse(job.test), Tree(checkout)
    vet_remedy(result.remedy, tree, config, test, _allowance(result, job))
    _check_verdict(result, job)
    applied = apply_remedy(result.remedy, tree, config, test)
    if not patch or tree.diff() != patch:
        raise InputError(
            "its patch is not what its remedy makes, so it may change more than knobs, markers "
            f"and waivers. {_RELEASE}"
        )
    return result.model_copy(update={**dict(applied), "patch": patch.decode(errors="replace")})


def _vetted_fix(result: Result, fix: Fix, job: Job, checkout: Path) -> Fix:
    config, test, tree = job.config or Config(), NodeId.parse(job.test), Tree(checkout)
    remedy, failing = fix.remedy, result.trial(result.failing_trial)
    defect = judge(result.checks, result.trials, result.remedy).verdict
    if defect != result.verdict or defect not in _DEFECTS or failing is None:
        raise InputError(f"the verdict {result.verdict} allows no fix")
    if remedy.diff is None or not remedy.changes_like(Remedy(diff=remedy.diff)):
        raise InputError("its fix is more, or less, than a change of code")
    vet_remedy(remedy, tree, config, test, _allowance(result, job))
    if why := why_refused(remedy.diff, Target(tree, config, test), job.after):
        raise InputError(f"its fix is refused: {why}")
    runs = [t for t in result.trials if t.commit == job.commit and remedy.changes_like(t.remedy)]
    if not runs or any(
        run.tests[-1:] != (job.test,) or why_not_passed(failing, run) for run in runs
    ):
        raise InputError("no trial proved its fix")
    waivers = apply_remedy(remedy, tree, config, test).waivers
    return Fix.of(remedy, tree.diff(), waivers, tuple(run.number for run in runs))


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


def _check_verdict(result: Result, job: Job) -> None:
    ruling = judge(result.checks, result.trials, result.remedy)
    own = [(trial.commit, trial.tests) for trial in result.trials[:1]] == [
        (job.commit, (job.test,))
    ]
    if not own or ruling.pull_request is None:
        raise InputError(f"no trial was safe with what it proposes. {_RELEASE}")
    if (ruling.verdict, ruling.pull_request) != (result.verdict, result.pull_request):
        raise InputError(
            f"by its own checks, the verdict {result.verdict} allows no {result.pull_request} "
            f"patch. {_RELEASE}"
        )


def _allowance(result: Result, job: Job) -> Allowance:
    verified = {job.platform, *(f"sm{device.sm}" for device in result.devices[:1])}
    needs = (least_need(trial) or 0 for trial in result.trials[:1])
    largest = max([*(device.capacity_bytes for device in result.devices), *needs], default=0)
    return Allowance(
        platforms=frozenset(filter(None, verified)),
        bugs=frozenset(job.bugs),
        too_small_bytes=largest if result.verdict == "hardware_floor" else 0,
    )
