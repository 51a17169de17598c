"""An investigation: a job, a repository and a runner in; a result folder out.

It needs neither the database nor GitHub. `oomedic repair`, a worker and an Actions job all call it.
"""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from oomedic.config import load_config
from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.outcomes import refused_frame
from oomedic.diagnosis.repair import diagnose, with_held_skips
from oomedic.diagnosis.residue import MOST_REPLAYED
from oomedic.diagnosis.shared import try_shared
from oomedic.diagnosis.verification import review_fix
from oomedic.errors import InputError
from oomedic.fixes.course import try_fixer
from oomedic.records.commit import short_sha
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import (
    FIX_FILE,
    MARKDOWN_FILE,
    PATCH_FILE,
    RESULT_FILE,
    Fix,
    Result,
    Verification,
)
from oomedic.records.trial import Trial
from oomedic.report import render_files
from oomedic.sizes import exact_size
from oomedic.tree import Tree
from oomedic.waivers import require_waiver_files
from oomedic_worker.investigation.checkout import is_ancestor, resolve
from oomedic_worker.investigation.copies import open_copies
from oomedic_worker.investigation.history import GitHistory
from oomedic_worker.investigation.journal import open_journal, write_atomically
from oomedic_worker.investigation.lab import RunnerLab, Station
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner

# The exact bytes of each patch, by its file's name.
_Patches = dict[str, bytes]


def investigate(
    job: Job,
    repository: Path,
    out: Path,
    runner: Runner,
    *,
    on_trial: Callable[[Trial], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
    repeat: bool = False,
    measured: Sequence[Trial] = (),
) -> Result | Verification:
    """Trials that `out` already holds are not run again, unless `repeat` and it is finished."""
    job = _resolved(job, repository)
    meter = open_meter(runner)
    with open_copies(repository.resolve()) as copies:
        config = job.config or load_config(Tree(copies.path(job.commit)))
        with open_journal(out.resolve(), repeat=repeat) as journal:
            station = Station(runner, meter, copies, journal, on_trial, cancelled, measured)
            lab = RunnerLab(job, config, station)
            require_waiver_files(lab.tree(), config)
            architectures = {f"sm{device.sm}" for device in meter.devices[:1] if device.sm}
            unwaive = Remedy(
                platforms=(*filter(None, [job.platform]), *architectures),
                bugs=job.bugs,
                held_skips=(),
            )
            history = GitHistory(repository.resolve(), job, config, unwaive, lab.tree)
            inquiry = Inquiry(job, config, lab, history, lab.thresholds, unwaive)
            conclude = _verify if job.kind == "verify" else _repair
            result, patches = conclude(inquiry, lab, station)
            named = (getattr(result, key, None) for key in ("good", "failed", "baseline"))
            commits = [job.commit, *(trial.commit for trial in lab.trials), *filter(None, named)]
            subjects = {commit: history.subject(commit) for commit in dict.fromkeys(commits)}
            result = result.model_copy(update={"subjects": subjects})
            journal.forget_after(len(lab.trials))
            files = render_files(result) | {name: patch for name, patch in patches.items() if patch}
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


def _repair(inquiry: Inquiry, lab: RunnerLab, station: Station) -> tuple[Result, _Patches]:
    job = inquiry.job
    if job.shared:
        reason = try_shared(inquiry, job.shared)
        return Result(**_common(lab, job, station), verdict=job.shared.verdict, reason=reason), {}
    unread = lab.require_test(job.commit)
    diagnosis, ruling = diagnose(inquiry)
    if unread:
        diagnosis.notes.append(f"The test's knobs could not be read: {unread}.")
    patch, edits = b"", {}
    if diagnosis.remedy:
        tree, applied = lab.patch(diagnosis.remedy)
        patch, edits = tree.diff(), dict(applied)
    knobs, failing, pair = lab.knobs(inquiry.unwaive), diagnosis.failing, diagnosis.pair
    result = Result(
        **_common(lab, job, station),
        **edits,
        verdict=ruling.verdict,
        rule=ruling.rule,
        reason=ruling.reason,
        pull_request=ruling.pull_request if patch else None,
        patch=patch.decode(errors="replace") or None,
        remedy=diagnosis.remedy if patch else None,
        culprit=diagnosis.culprit,
        checks=tuple(diagnosis.checks.values()),
        shifts=diagnosis.shifts,
        notes=tuple(diagnosis.notes),
        engine=knobs.engine,
        knobs=knobs.knobs,
        refusals=knobs.refusals,
        good=job.good,
        failed=job.failed,
        baseline=pair.baseline.commit if pair else None,
        refused=refused_frame(failing) if failing else None,
        need_bytes=least_need(failing) if failing else None,
        failing_trial=_number(failing),
        patched_trial=_number(diagnosis.patched),
        green_trial=pair.before.number if pair and pair.before != pair.after else None,
    )
    prover = diagnosis.prover
    if prover is None:
        return result, {PATCH_FILE: patch}
    if prover.proved is None and lab.has_fixer:
        tried = result.model_copy(update={"attempts": tuple(prover.attempts)})
        try_fixer(prover, lambda: lab.ask_fixer(render_files(tried)[MARKDOWN_FILE].decode()))
    fix, fix_patch = _fix(inquiry, lab, prover.proved)
    # A hunk that failed on the way to a narrower revert is no other attempt.
    attempts = tuple(each for each in prover.attempts if not fix or each.kind != fix.kind)
    update = {"fix": fix, "attempts": attempts, "trials": tuple(lab.trials)}
    return result.model_copy(update=update), {PATCH_FILE: patch, FIX_FILE: fix_patch}


def _fix(inquiry: Inquiry, lab: RunnerLab, proved: Trial | None) -> tuple[Fix | None, bytes]:
    if proved is None or proved.remedy is None:
        return None, b""
    remedy = with_held_skips(inquiry, proved.remedy)
    tree, applied = lab.patch(remedy)
    return Fix.of(remedy, tree.diff(), applied.waivers, (proved.number,)), tree.diff()


def _verify(inquiry: Inquiry, lab: RunnerLab, station: Station) -> tuple[Verification, _Patches]:
    job = inquiry.job
    assert job.base is not None
    lab.require_test(job.commit)
    if not lab.has_test(job.test, job.base):
        raise InputError(f"the base, {short_sha(job.base)}, has no test {job.test}")
    review = review_fix(inquiry, job.base)
    verification = Verification(
        **_common(lab, job, station),
        judgement=review.judgement,
        reason=review.reason,
        checks=tuple(review.checks),
        shifts=review.shifts,
        changes=review.changes,
        engine=lab.knobs(inquiry.unwaive).engine,
        base=job.base,
        base_trial=_number(review.base),
        head_trial=_number(review.head),
        control_trial=_number(review.control),
    )
    return verification, {}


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
    if any(len(trial.tests) > 1 for trial in trials):
        options += [("--after", test) for test in job.after[-MOST_REPLAYED:]]
    words = [word for flag, value in options if value for word in (flag, value)]
    return f"git checkout {job.commit} && " + shlex.join(["oomedic", job.kind, job.test, *words])


def _number(trial: Trial | None) -> int | None:
    return trial.number if trial else None
