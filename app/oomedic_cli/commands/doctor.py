"""`oomedic doctor`."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from oomedic.errors import InputError
from oomedic_cli.onboarding.checkup import Check
from oomedic_cli.output import JsonFlag, out, print_json

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def command(
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Check this checkout's config. Default: where you are."),
    ] = None,
    runner: Annotated[
        bool, typer.Option("--runner", help="Check this machine as a runner, not as the service.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if a check fails.")] = False,
    json: JsonFlag = False,
) -> None:
    """Check a set-up, and say how to mend what is wrong."""
    checks = []
    for check in _checks(repo, runner):
        checks.append(check)
        if not json:
            _show(check)
    counts: Counter[str] = Counter(check.state for check in checks)
    if json:
        print_json({"ok": not counts["failed"], "checks": list(map(asdict, checks))})
    else:
        out.print(
            "\n" + ", ".join(f"{state}: {counts[state]}" for state in _COLOURS if counts[state])
        )
    if strict and counts["failed"]:
        raise typer.Exit(1)


def _checks(repo: Path | None, as_runner: bool) -> Iterator[Check]:
    from oomedic.config import FILE_NAME
    from oomedic_cli.onboarding.check_config import check_checkout
    from oomedic_cli.onboarding.check_service import check_service
    from oomedic_cli.onboarding.files import top_level
    from oomedic_service.settings import load_settings

    root = repo or top_level(Path.cwd())
    if repo or (root / FILE_NAME).exists():
        yield check_checkout(root)
    try:
        settings = load_settings()
    except InputError as error:
        yield Check("settings", "failed", f"{error}.", "Correct that, and run this again.")
        return
    yield from check_service(settings, as_runner=as_runner or bool(settings.tags))


def _show(check: Check) -> None:
    head = Text.assemble((f"{check.state:8}", _COLOURS[check.state]), (f"{check.name:12}", "bold"))
    lines = [check.detail, *([f"Mend: {check.mend}"] if check.mend else [])]
    if out.is_terminal:
        width = max(40, out.width - len(head))
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    out.print(head + ("\n" + " " * len(head)).join(lines))
