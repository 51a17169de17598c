"""`oomedic doctor`."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from oomedic.errors import InputError
from oomedic_cli import local
from oomedic_cli.onboarding.checkup import Check
from oomedic_cli.output import JsonFlag, out, print_json, progress

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def command(
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Check this checkout's config. Default: where you are."),
    ] = None,
    runner: Annotated[
        bool, typer.Option("--runner", help="Check this machine as a runner, not as the service.")
    ] = False,
    test: Annotated[
        str | None, typer.Option(metavar="ID", help="The test to collect. Default: a short one.")
    ] = None,
    collect: Annotated[
        bool, typer.Option(help="Collect a test, which runs the repository's set-up and code.")
    ] = True,
    memory_limit: local.MemoryLimit = None,
    wrapper: local.Wrapper = "",
    setup: local.Setup = "",
    pass_env: local.PassEnv = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if a check fails.")] = False,
    json: JsonFlag = False,
) -> None:
    """Check a set-up, and say how to mend what is wrong."""
    checks = []
    options = (memory_limit, None, wrapper, setup, pass_env)
    for check in _checks(repo, runner, options, test, collect):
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


def _checks(
    repo: Path | None, as_runner: bool, options: tuple[Any, ...], test: str | None, collect: bool
) -> Iterator[Check]:
    """`options` are those of `repair`'s runner, which a service's settings stand in for."""
    from oomedic.config import FILE_NAME
    from oomedic_cli.onboarding.check_config import check_checkout
    from oomedic_cli.onboarding.check_machine import check_git, check_isolation, check_meter
    from oomedic_cli.onboarding.check_service import check_service, has_service
    from oomedic_cli.onboarding.check_tests import check_tests
    from oomedic_cli.onboarding.files import top_level
    from oomedic_service.settings import load_settings
    from oomedic_worker.fleet.runner_settings import guard_local, runner_from

    root = (repo or top_level(Path.cwd())).resolve()
    try:
        settings = load_settings()
    except InputError as error:
        yield Check("settings", "failed", f"{error}.", "Correct that, and run this again.")
        return
    as_runner |= bool(settings.tags)
    serves = as_runner or has_service(settings)
    named = bool(repo or test) or (root / FILE_NAME).exists()
    in_checkout = named or (not serves and (root / ".git").exists())
    # Other machines may run a service's trials.
    here = partial(_excused, runs_trials=as_runner or (in_checkout and not serves))
    runner = (
        local.local_runner(*options)
        if any(options)
        else guard_local(runner_from(settings), settings)
    )

    yield check_git()
    if in_checkout:
        yield (config := check_checkout(root))
        if collect and config.state != "failed":
            with progress.status("Collecting a test"):
                tests = check_tests(root, runner, test)
            yield here(tests)
    if serves or not in_checkout:
        yield from check_service(settings, as_runner=as_runner)
        yield here(check_isolation(settings))
    else:
        detail = "The service is not set up here, and `repair` does not need it."
        yield Check("settings", "skipped", f"{detail} `oomedic connect` sets it up.")
    yield here(check_meter(runner))


def _excused(check: Check, runs_trials: bool) -> Check:
    if runs_trials or check.state != "failed":
        return check
    mend = f"Nothing, if other machines run the trials. Else: {check.mend}"
    return replace(check, state="warning", mend=mend)


def _show(check: Check) -> None:
    head = Text.assemble((f"{check.state:8}", _COLOURS[check.state]), (f"{check.name:12}", "bold"))
    lines = [check.detail, *([f"Mend: {check.mend}"] if check.mend else [])]
    if out.is_terminal:
        width = max(40, out.width - len(head))
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    out.print(head + ("\n" + " " * len(head)).join(lines))
