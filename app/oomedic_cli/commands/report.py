"""`oomedic report`: sends a failed job's log to the service, from any CI."""

import os
from pathlib import Path
from typing import Annotated

import typer

from oomedic.errors import InputError
from oomedic_cli.output import JsonFlag, out, print_json


def command(
    log: Annotated[
        str,
        typer.Argument(
            metavar="LOG", help="A text log or JUnit report, maybe gzipped. - is standard input."
        ),
    ],
    server: Annotated[
        str | None, typer.Option(metavar="URL", envvar="OOMEDIC_URL", help="The service.")
    ] = None,
    repository: Annotated[str | None, typer.Option(metavar="OWNER/NAME")] = None,
    commit: Annotated[str | None, typer.Option(metavar="SHA", help="The tested commit.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    pull_request: Annotated[int | None, typer.Option(metavar="NUMBER")] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="The job's name.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Its page.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A label of its runner. Repeatable.")
    ] = None,
    platform: Annotated[str | None, typer.Option(metavar="NAME", help="Its platform.")] = None,
    good: Annotated[str | None, typer.Option(metavar="SHA", help="The last green commit.")] = None,
    repo: Annotated[
        Path, typer.Option("--repo", metavar="DIR", help="The checkout, for what is not given.")
    ] = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Report a failed CI job to the service. What is not given comes from the CI's variables."""
    from oomedic_cli import reporting
    from oomedic_cli.ci_variables import describe_job

    secret = os.environ.get("OOMEDIC_API_SECRET", "").strip()
    if not server:
        raise InputError("give the service's address with --server, or set OOMEDIC_URL")
    if not secret:
        raise InputError("not set in the environment: OOMEDIC_API_SECRET")
    given = {
        "repository": repository,
        "commit": commit,
        "branch": branch,
        "pull_request": pull_request,
        "job": job,
        "url": url,
        "labels": label,
        "platform": platform,
        "good": good,
    }
    fields = describe_job(os.environ) | {name: value for name, value in given.items() if value}
    answer = reporting.send(server, secret, reporting.compose(log, repo, fields))
    if as_json:
        print_json(answer)
    else:
        words = {"accepted": "Reported.", "duplicate": "Already reported.", "ignored": "Ignored."}
        out.print(words.get(answer["status"], answer["status"]), answer["reason"] or "")
