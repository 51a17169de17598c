"""An investigation: a job, a repository and a runner in; a result folder out.

It needs neither the database nor GitHub. `oomedic repair`, a worker and an Actions job all call it.
"""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oomedic.config import load_config
from oomedic.diagnosis.repair import diagnose
from oomedic.diagnosis.residue import MOST_REPLAYED
from oomedic.diagnosis.verification import review_fix
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import PATCH_FILE, RESULT_FILE, Result, Verification
from oomedic.records.trial import Trial
from oomedic.report import render_files
from oomedic.sizes import exact_size
from oomedic.tree import Tree
from oomedic_worker.investigation.checkout import is_ancestor, resolve
from oomedic_worker.investigation.copies import open_copies
from oomedic_worker.investigation.journal import open_journal, write_atomically
from oomedic_worker.investigation.lab import RunnerLab, Station
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner


def investigate(
    job: Job,
    repository: Path,
    out: Path,
    runner: Runner,
    *,
    on_trial: Callable[[Trial], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
    repeat: bool = False,
) -> Result | Verification:
    """Trials that `out` already holds are not run again, unless `repeat` and it is finished."""
    job = _resolved(job, repository)
    meter = open_meter(runner)
    with open_copies(repository.resolve()) as copies:
        config = job.config or load_config(Tree(copies.path(job.commit)))
        with open_journal(out.resolve(), repeat=repeat) as journal:
            station = Station(runner, meter, copies, journal, on_trial, cancelled)
            lab = RunnerLab(job, config, station)
            architectures = {f"sm{device.sm}" for device in meter.devices[:1] if device.sm}
            unwaive = Remedy(
                platforms=(*filter(None, [job.platform]), *architectures), bugs=job.bugs
            )
            conclude = _verify if job.kind == "verify" else _repair
            result, patch = conclude(lab, job, unwaive, station)
            journal.forget_after(len(lab.trials))
            files = render_files(result) | ({PATCH_FILE: patch} if patch else {})
            # The result comes last: a folder that has it is whole.
            files[RESULT_FILE] = result.model_dump_json().encode()
            for name, content in files.items():
                write_atomically(journal.folder / name, content)
    return result


def _resolved(job: Job, repository: Path) -> Job:
    if not repository.is_dir():
        raise InputError(f"no such repository: {repository}")
    if job.kind == "verify" and job.base is None:
        raise InputError("a fix can only be verified against a base commit")
    named = {key: getattr(job, key) for key in ("commit", "good", "failed", "base")}
    shas = {key: resolve(repository, name) for key, name in named.items() if name is not None}
    if job.good and not is_ancestor(repository, shas["good"], shas["commit"]):
        raise InputError(f"the last green commit, {job.good}, is no ancestor of {job.commit}")
    return job.model_copy(update={**shas, "test": str(NodeId.parse(job.test))})


def _repair(lab: RunnerLab, job: Job, unwaive: Remedy, station: Station) -> tuple[Result, bytes]:
    unread = lab.require_test(job.commit)
    evidence = diagnose(lab, job, unwaive, lab.thresholds)
    verdict, reason = evidence.verdict()
    if unread:
        evidence.notes.append(f"The test's knobs could not be read: {unread}.")
    patch, edits = b"", {}
    if evidence.remedy:
        tree, applied = lab.patch(evidence.remedy)
        patch, edits = tree.diff(), dict(applied)
    knobs = lab.knobs(unwaive)
    result = Result(
        **_common(lab, job, station),
        **edits,
        verdict=verdict,
        reason=reason,
        pull_request=evidence.pull_request() if patch else None,
        patch=patch.decode(errors="replace") or None,
        remedy=evidence.remedy if patch else None,
        culprit=evidence.culprit,
        checks=evidence.all_checks(),
        shifts=evidence.shifts,
        notes=tuple(evidence.notes),
        engine=knobs.engine,
        knobs=knobs.knobs,
        refusals=knobs.refusals,
        good=job.good,
        failed=job.failed,
        failing_trial=_number(evidence.failing),
        patched_trial=_number(evidence.patched),
        green_trial=_number(evidence.green),
    )
    return result, patch


def _verify(
    lab: RunnerLab, job: Job, unwaive: Remedy, station: Station
) -> tuple[Verification, bytes]:
    assert job.base is not None
    lab.require_test(job.commit)
    if not lab.has_test(job.test, job.base):
        raise InputError(f"the base, {job.base[:10]}, has no test {job.test}")
    review = review_fix(lab, job.base, unwaive, lab.thresholds)
    verification = Verification(
        **_common(lab, job, station),
        judgement=review.judgement,
        reason=review.reason,
        checks=tuple(review.checks),
        shifts=review.shifts,
        changes=review.changes,
        engine=lab.knobs(unwaive).engine,
        base=job.base,
        base_trial=_number(review.base),
        head_trial=_number(review.head),
        control_trial=_number(review.control),
    )
    return verification, b""


def _common(lab: RunnerLab, job: Job, station: Station) -> dict[str, Any]:
    return {
        "test": job.test,
        "commit": job.commit,
        "platform": job.platform,
        "meter": station.meter.name,
        "devices": station.meter.devices,
        "trials": tuple(lab.trials),
        "required_headroom_bytes": lab.thresholds.headroom,
        "noise_floor_bytes": lab.thresholds.noise_floor,
        "command": _command(job, station.runner, lab.trials),
    }


def _command(job: Job, runner: Runner, trials: list[Trial]) -> str:
    limit = runner.memory_limit_bytes
    options = [
        ("--platform", job.platform),
        ("--memory-limit", exact_size(limit) if limit else None),
        ("--base", job.base),
        ("--good", job.good),
        ("--failed", job.failed if job.failed != job.commit else None),
    ]
    if any(trial.purpose == "replay" for trial in trials):
        options += [("--after", test) for test in job.after[-MOST_REPLAYED:]]
    words = [word for flag, value in options if value for word in (flag, value)]
    return f"git checkout {job.commit} && " + shlex.join(["oomedic", job.kind, job.test, *words])


def _number(trial: Trial | None) -> int | None:
    return trial.number if trial else None
