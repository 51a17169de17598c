"""`oomedic demo`."""

import sys
from typing import Annotated

import typer

from oomedic.errors import OomedicError
from oomedic_cli.output import JsonFlag


def command(
    once: Annotated[
        bool, typer.Option("--once", help="Exit once the pull requests are open.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The dashboard's. 0 takes a free one.")
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Watch two real OOMs go from a failed CI job to pull requests, with no GPU or GitHub."""
    if sys.platform != "linux":
        raise OomedicError(
            "the demo needs Linux, whose kernel enforces the memory limit that stands in for a "
            "GPU; on macOS or Windows, run it in WSL 2 or a container (see docs/docker.md)"
        )
    from oomedic_cli.demo.story import run_demo

    run_demo(port, once=once, as_json=as_json)
