"""`oomedic investigate`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.model import explain
from oomedic_cli import local
from oomedic_cli.output import JsonFlag, RepoOption


def command(
    job: Annotated[
        str, typer.Option(metavar="JSON", envvar="OOMEDIC_JOB", help="The job that was sent.")
    ],
    repo: RepoOption = Path(),
    out: local.OutOption = local.DEFAULT_OUT,
    memory_limit: local.MemoryLimit = None,
    devices: local.Devices = None,
    wrapper: local.Wrapper = "",
    setup: local.Setup = "",
    pass_env: local.PassEnv = None,
    as_json: JsonFlag = False,
) -> None:
    """Carry out a job from the service. The GitHub Actions runner workflow calls this."""
    try:
        parsed = Job.model_validate_json(job)
    except ValidationError as error:
        raise InputError(f"--job is not a job: {explain(error)}") from None
    runner = local.local_runner(memory_limit, devices, wrapper, setup, pass_env)
    local.run_locally(parsed, repo, out, runner, as_json)
