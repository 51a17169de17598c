"""`oomedic worker`."""

from contextlib import closing
from typing import Annotated

import typer

from oomedic_cli.local import Devices, Fixer, FixerEnv, MemoryLimit, PassEnv, Setup, Wrapper


def command(
    tag: Annotated[
        list[str] | None, typer.Option(help="A CI label that this machine answers to; repeatable.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Shown on the dashboard. Default: from the host's name.")
    ] = None,
    device: Devices = None,
    memory_limit: MemoryLimit = None,
    setup: Setup = "",
    wrapper: Wrapper = "",
    pass_env: PassEnv = None,
    fixer: Fixer = "",
    fixer_env: FixerEnv = None,
    service: Annotated[
        bool, typer.Option("--service", help="Also read logs and open pull requests.")
    ] = False,
    # For the worker that `serve` starts: it ends when its standard input is closed.
    attached: Annotated[bool, typer.Option("--attached", hidden=True)] = False,
) -> None:
    """Run investigations on this machine. Without a tag, do the service's own work."""
    from oomedic_service.context import Context
    from oomedic_service.logbook import start_logging
    from oomedic_service.settings import load_settings
    from oomedic_worker.investigation.privacy import hide_process

    settings = load_settings(
        tags=",".join(tag or ()) or None,
        runner_name=name,
        devices=",".join(device or ()) or None,
        memory_limit=memory_limit,
        setup=setup or None,
        wrapper=wrapper or None,
        pass_env=",".join(pass_env or ()) or None,
        fixer=fixer or None,
        fixer_env=",".join(fixer_env or ()) or None,
    )
    settings.require(github=True)
    settings.check_app_key()
    hide_process()
    start_logging(settings)

    from oomedic_worker.fleet.worker import run_worker

    with closing(Context(settings)) as context:
        run_worker(
            context,
            service=service or not settings.tags,
            any_tag=attached and settings.on_sqlite,
            attached=attached,
        )
