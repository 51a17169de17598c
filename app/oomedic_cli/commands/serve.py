"""`oomedic serve`."""

from typing import Annotated

import typer


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 listens on every address.")] = "127.0.0.1",
    worker: Annotated[
        bool, typer.Option(help="Run a worker too. On SQLite it also takes investigations.")
    ] = True,
    tag: Annotated[
        list[str] | None,
        typer.Option(help="Its worker takes only jobs that these cover; repeatable."),
    ] = None,
    memory_limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Its worker uses the host meter, with this limit."),
    ] = None,
) -> None:
    """Serve the webhooks and the dashboard."""
    from oomedic_service.settings import load_settings

    settings = load_settings(tags=",".join(tag or ()) or None, memory_limit=memory_limit)
    settings.require("webhook_secret", "dashboard_token", "repositories", github=True)
    settings.check_app_key()

    from oomedic_cli.serving import serve

    serve(settings, host, port, with_worker=worker)
