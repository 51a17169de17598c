"""`oomedic investigate`."""

import json
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.model import explain
from oomedic_cli import local
from oomedic_cli.output import JsonFlag, RepoOption
from oomedic_cli.sealed_run import sealed_run
from oomedic_worker.tasks.actions.sealing import Recipient


def command(
    job: Annotated[
        str | None,
        typer.Option(
            metavar="JSON",
            envvar="OOMEDIC_JOB",
            help="The job that was sent. Without it: the input of the workflow that runs this.",
        ),
    ] = None,
    repo: RepoOption = Path(),
    out: local.OutOption = None,
    memory_limit: local.MemoryLimit = None,
    devices: local.Devices = None,
    wrapper: local.Wrapper = "",
    setup: local.Setup = "",
    pass_env: local.PassEnv = None,
    fixer: local.Fixer = "",
    fixer_env: local.FixerEnv = None,
    as_json: JsonFlag = False,
) -> None:
    """Carry out a job from the service. The GitHub Actions runner workflow calls this."""
    job = job or _dispatched_job()
    try:
        parsed = Job.model_validate_json(job)
        key = Recipient.model_validate_json(job).seal_for
    except ValidationError as error:
        raise InputError(f"--job is not a job: {explain(error)}") from None
    runner = local.local_runner(memory_limit, devices, wrapper, setup, pass_env, fixer, fixer_env)
    if key and out is None:
        raise InputError("this job's result is to be sealed, so give --out the folder to upload")
    with sealed_run(out, key) if key and out else nullcontext(out) as folder:
        local.run_locally(parsed, repo, folder, runner, as_json)


def _dispatched_job() -> str:
    try:
        return str(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["inputs"]["job"])
    except (KeyError, TypeError, OSError, ValueError):
        raise InputError("give --job, or run this in oomedic's workflow") from None
