"""`oomedic connect`."""

import os
import socket
import sys
import threading
import webbrowser
from typing import Annotated

import typer

from oomedic.errors import InputError, OomedicError
from oomedic_cli.output import JsonFlag, out, print_json, progress

# GitHub gives the whole flow an hour.
_WAIT_SECONDS = 3600
# For the browser to fetch the last page's styles.
_LINGER_SECONDS = 1.5


def command(
    repositories: Annotated[
        list[str] | None, typer.Argument(metavar="OWNER/NAME...", help="The repositories to watch.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="Where GitHub will reach `oomedic serve`.")
    ] = None,
    actions: Annotated[
        bool, typer.Option("--actions", help="Let it start trials on GitHub Actions runners.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of the set-up page, on 127.0.0.1.")
    ] = 0,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the App or the webhook secret that is set.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Create the GitHub App in a browser, and save its credentials."""
    import uvicorn

    from oomedic_cli.onboarding.credentials import backup_of, check_writable
    from oomedic_cli.onboarding.new_app import Registration
    from oomedic_service.settings import ENV_FILE, load_settings

    watched = [*(repositories or ()), *load_settings().repositories]
    settings = load_settings(repositories=",".join(watched), public_url=url)
    if not (settings.repositories and settings.public_url):
        raise InputError(
            "name the repository and where GitHub will reach the service: "
            "oomedic connect OWNER/NAME --url https://oomedic.example.com"
        )
    if settings.github_app_id and not force:
        raise InputError(
            f"App {settings.github_app_id} is set already. To watch another repository, install "
            "the App there and add it to OOMEDIC_REPOSITORIES; --force creates a new App"
        )
    if settings.webhook_secret and not force:
        raise InputError(
            "OOMEDIC_WEBHOOK_SECRET is set already. An App brings its own, and the webhooks that "
            "use this one would be refused. To watch another repository, add it to "
            "OOMEDIC_REPOSITORIES; --force moves them all to a new App"
        )
    check_writable(settings.home)

    def stop_in(seconds: float) -> None:
        timer = threading.Timer(seconds, setattr, (server, "should_exit", True))
        timer.daemon = True
        timer.start()

    with _listen(port) as listener:
        port = listener.getsockname()[1]
        flow = Registration(
            settings,
            f"http://127.0.0.1:{port}",
            dispatch=actions,
            ended=lambda: stop_in(_LINGER_SECONDS),
        )
        server = uvicorn.Server(uvicorn.Config(flow.site(), log_level="error"))
        progress.print(f"Open this link to create the GitHub App:\n  {flow.link}")
        progress.print(f"From another machine, first: ssh -L {port}:127.0.0.1:{port} THIS_HOST")
        _open_browser(flow.link)
        stop_in(_WAIT_SECONDS)
        server.run([listener])
    if flow.app is None:
        raise OomedicError("no App was created within an hour; run this again")
    file, install = settings.home / ENV_FILE, f"{flow.app.html_url}/installations/new"
    if (earlier := backup_of(settings.home, flow.app)).exists():
        progress.print(f"The settings as they were are kept in {earlier}.")
    for name in flow.overridden:
        progress.print(f"Note: unset {name}, which overrides what was saved.", style="yellow")
    if not flow.app.webhook_secret:
        progress.print(f"Note: give the App the webhook secret that is in {file}.", style="yellow")
    if json:
        print_json({"app_id": flow.app.id, "file": str(file), "install_url": install})
    else:
        out.print(
            f"Created {flow.app.slug}. Its credentials and the dashboard token are in {file}."
        )
        out.print(f"Next: install it at {install}, then run `oomedic serve`.")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from None


def _open_browser(link: str) -> None:
    # Without a desktop, a text browser would take over the terminal while nothing is served.
    on_desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if on_desktop and sys.stderr.isatty():
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
