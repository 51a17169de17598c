"""The `oomedic` command."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from oomedic.errors import InputError, OomedicError
from oomedic_cli import commands
from oomedic_cli.output import out, progress

COMMANDS = tuple(module.name for module in pkgutil.iter_modules(commands.__path__))


def _print_version(wanted: bool) -> None:
    if wanted:
        out.print(f"oomedic {importlib.import_module('importlib.metadata').version('oomedic')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Repairs out-of-memory failures in GPU CI, and tells tuning from a leak."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for name in names:
        app.command(name)(importlib.import_module(f"oomedic_cli.commands.{name}").command)
    return app


def main() -> None:
    # Importing only the command that was asked for spares `scan` the service's libraries.
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        build_app(asked or COMMANDS)(prog_name="oomedic")
    except OomedicError as error:
        progress.print(f"oomedic: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
