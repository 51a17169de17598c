"""Takes in what a finished workflow run uploaded."""

import hashlib
import tempfile
from pathlib import Path

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.result import PATCH_FILE, RESULT_FILE, read_result
from oomedic.redaction import one_line
from oomedic.report import render_files
from oomedic.sizes import MIB
from oomedic_service.context import Context
from oomedic_service.github import NotFound, Repo
from oomedic_service.github.records import Artifact, Run
from oomedic_service.github.workflow import ARTIFACT_NAME
from oomedic_service.queue.work import Claim, Later
from oomedic_service.store.columns import now
from oomedic_service.store.evidence import store_folder
from oomedic_service.store.models import Investigation
from oomedic_service.store.results import store_result
from oomedic_worker.investigation.checkout import checked_out
from oomedic_worker.tasks.actions.unpacking import RUNNER_LOG, open_artifact
from oomedic_worker.tasks.actions.vetting import vetted
from oomedic_worker.tasks.mirror import mirror

_ARCHIVE_BYTES = 512 * MIB
# How long after a run has ended its artifact may take to be listed.
_LISTED_SECONDS = 120


def collect(context: Context, claim: Claim, repo: Repo, row: Investigation, run: Run) -> None:
    artifact = _artifact(repo, run)
    with tempfile.TemporaryDirectory(prefix="oomedic-artifact-") as scratch:
        archive, folder = Path(scratch, "result.zip"), Path(scratch, "result")
        try:
            _download(repo, artifact, archive)
            open_artifact(archive, row.seal_key, folder)
        except InputError as error:
            raise InputError(f"the artifact of {run.html_url} is refused: {error}") from None
        if not (folder / RESULT_FILE).exists():
            store_folder(claim, row.id, folder, context.settings.secrets())
            raise InputError(f"{_ending(run)} without a result{_last_words(folder)}")
        _vet(context, row, run, folder)
        with claim.transaction() as session:
            # The trials' own seconds are added to this, and the clock has counted them already.
            spent = sum(trial.seconds for trial in read_result(folder).trials)
            stored = session.get_one(Investigation, row.id)
            stored.gpu_seconds = max(stored.gpu_seconds - spent, 0)
        store_result(claim, row.id, folder, context.settings.secrets())


def _ending(run: Run) -> str:
    words = {"success": "ended", "failure": "failed", "cancelled": "was cancelled"}
    how = words.get(run.conclusion or "", f"ended as {run.conclusion}")
    return f"its workflow run, {run.html_url}, {how}"


def _artifact(repo: Repo, run: Run) -> Artifact:
    found = [artifact for artifact in repo.artifacts(run.id) if artifact.name == ARTIFACT_NAME]
    if found:
        return max(found, key=lambda artifact: artifact.id)
    if run.conclusion == "success" and (now() - run.updated_at).total_seconds() < _LISTED_SECONDS:
        raise Later(10, "its artifact is not listed yet")
    raise InputError(f"{_ending(run)} without the artifact {ARTIFACT_NAME}")


def _download(repo: Repo, artifact: Artifact, target: Path) -> None:
    digest = hashlib.sha256()
    try:
        with repo.artifact_zip(artifact.id) as chunks, target.open("wb") as file:
            for chunk in chunks:
                if max(file.tell() + len(chunk), artifact.size_in_bytes) > _ARCHIVE_BYTES:
                    raise InputError(f"it is over the limit of {_ARCHIVE_BYTES // MIB} MiB")
                file.write(chunk)
                digest.update(chunk)
    except NotFound:
        raise InputError("it has expired, or was deleted") from None
    if artifact.digest not in (None, "", f"sha256:{digest.hexdigest()}"):
        raise InputError("it does not have the digest that GitHub gives for it")


def _last_words(folder: Path) -> str:
    log = folder / RUNNER_LOG
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 4000, 0))
        text = file.read().decode(errors="replace")
    return f". Its log ends: {one_line(text)[-400:]}"


def _vet(context: Context, row: Investigation, run: Run, folder: Path) -> None:
    """Replaces the result with a checked one, and makes its reports here."""
    job = Job.model_validate(row.job)
    patch = (folder / PATCH_FILE).read_bytes() if (folder / PATCH_FILE).exists() else b""
    refs = [row.ref] if row.ref else []
    with (
        mirror(context, row.repository.full_name, refs, [job.commit]) as bare,
        checked_out(bare, job.commit) as checkout,
    ):
        try:
            result = vetted(read_result(folder), patch, job, checkout)
        except InputError as error:
            why = one_line(str(error))[:1000]
            raise InputError(f"the result of {run.html_url} is refused: {why}") from None
    files = {**render_files(result), RESULT_FILE: result.model_dump_json().encode()}
    for name, content in files.items():
        (folder / name).write_bytes(content)
