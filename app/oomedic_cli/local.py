"""What `repair`, `verify` and `investigate` share: runner options, progress and the answer."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from oomedic.config import FILE_NAME, Config, load_config
from oomedic.errors import InputError
from oomedic.knobs import locate_test
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.result import (
    FIX_FILE,
    HTML_FILE,
    MARKDOWN_FILE,
    PATCH_FILE,
    Result,
    Verification,
)
from oomedic.records.trial import Trial
from oomedic.report import headline, render_text
from oomedic.report.wording import PURPOSES, duration, outcome_text, settings_text
from oomedic.sizes import format_size, parse_size
from oomedic.tree import Tree
from oomedic_cli.output import out, print_json, progress
from oomedic_cli.pasted_id import read_test
from oomedic_cli.results_folder import RESULTS, default_folder
from oomedic_service.settings import load_settings
from oomedic_worker.fleet.runner_settings import guard_local
from oomedic_worker.investigation.checkout import git, top_level
from oomedic_worker.investigation.investigate import investigate
from oomedic_worker.investigation.privacy import hide_process
from oomedic_worker.investigation.runner import Runner

_RUNNER = "Runner"
OutOption = Annotated[
    Path | None,
    typer.Option(
        "--out",
        metavar="DIR",
        help="Gets the report, the logs and any patch.",
        show_default=f"the test's own, in the checkout's {RESULTS}/",
    ),
]
PlatformOption = Annotated[
    str | None, typer.Option(metavar="P", help="The CI platform, as waivers name it.")
]
MemoryLimit = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Use the host meter, with this limit (80GiB), and no GPU.",
        rich_help_panel=_RUNNER,
    ),
]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--device", metavar="GPU", help="An index or UUID; repeatable.", rich_help_panel=_RUNNER
    ),
]
Wrapper = Annotated[
    str,
    typer.Option(
        metavar="COMMAND",
        help="Goes before the test command: a container, srun.",
        show_default=False,
        rich_help_panel=_RUNNER,
    ),
]
Setup = Annotated[
    str,
    typer.Option(
        metavar="COMMAND",
        help="Builds or installs each commit's copy.",
        show_default=False,
        rich_help_panel=_RUNNER,
    ),
]
PassEnv = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A secret that the test needs, such as HF_TOKEN; repeatable.",
        rich_help_panel=_RUNNER,
    ),
]
Fixer = Annotated[
    str,
    typer.Option(
        metavar="COMMAND",
        help="Gets a defect's report and a scratch checkout; its change is tried as a fix.",
        show_default=False,
        rich_help_panel=_RUNNER,
    ),
]
FixerEnv = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A secret for the fixer alone; repeatable.",
        rich_help_panel=_RUNNER,
    ),
]
# The engines' workers can take this long to let go of a GPU after their test has ended.
_IDLE_WAIT_SECONDS = 60
# Figures for charts. They are in the result folder, and would swamp the answer.
_BULK = {"trials": {"__all__": {"memory": {"timeline", "steps", "freed_bytes", "sites", "beside"}}}}


def local_runner(
    memory_limit: str | None,
    devices: list[str] | None,
    wrapper: str,
    setup: str,
    pass_env: list[str] | None,
    fixer: str = "",
    fixer_env: list[str] | None = None,
) -> Runner:
    settings = load_settings()
    try:
        commands = [tuple(shlex.split(command)) for command in (wrapper, setup, fixer)]
    except ValueError as error:
        raise InputError(f"--wrapper, --setup or --fixer is not a command: {error}") from None
    runner = Runner(
        memory_limit_bytes=None if memory_limit is None else parse_size(memory_limit),
        devices=tuple(devices or ()),
        wrapper=commands[0],
        setup=commands[1],
        pass_env=tuple(pass_env or ()),
        fixer=commands[2],
        fixer_env=tuple(fixer_env or ()),
        fixer_minutes=settings.fixer_minutes,
        idle_wait_seconds=_IDLE_WAIT_SECONDS,
    )
    return guard_local(runner, settings)


def open_checkout(folder: Path, test: str) -> tuple[Path, Config, NodeId]:
    """The config is the working tree's, so that it can be tried before it is committed."""
    root = top_level(folder)
    tree = Tree(root)
    config = load_config(tree)
    node = read_test(tree, config, test)
    return root, locate_test(tree, config, node), node


def uncommitted(root: Path) -> list[str]:
    """Returns the changed files and the new Python files, which a trial's copy would lack."""
    status = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "-uall")
    entries = git(root, *status, "--ignore-submodules=untracked").split("\0")[:-1]
    paths = [entry[3:] for entry in entries if not entry.startswith("??") or entry.endswith(".py")]
    return [path for path in paths if path != FILE_NAME]


def run_locally(
    job: Job, repository: Path, folder: Path | None, runner: Runner, as_json: bool
) -> None:
    folder = folder or default_folder(repository, job)
    hide_process()
    # A cancelled CI job sends SIGTERM; unwinding ends the trial and removes the copies.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress.status("Running trials"):
        result = investigate(job, repository, folder, runner, on_trial=_show, repeat=True)
    if as_json:
        print_json(
            result.model_dump(mode="json", exclude=_BULK) | {"folder": str(folder.resolve())}
        )
        progress.print(f"Evidence: {folder}")
    else:
        _summarise(result, repository, folder)


def _show(trial: Trial) -> None:
    memory = trial.memory
    use = ""
    if memory:
        use = f", peak {format_size(memory.peak_bytes)} of {format_size(memory.capacity_bytes)}"
    progress.print(
        f"{trial.number:>2}. {PURPOSES[trial.purpose]}, {settings_text(trial)}: "
        f"{outcome_text(trial)}{use} ({duration(trial.seconds)})"
    )


def _summarise(result: Result | Verification, repository: Path, folder: Path) -> None:
    out.print(f"\n{headline(result)}", style="bold")
    out.print(render_text(result))
    if isinstance(result, Result):
        if result.fix:
            out.print(f"\n{result.fix.patch}")
            out.print(f"Apply the fix: {_apply(repository, folder / FIX_FILE)}")
        elif result.patch:
            out.print(f"\n{result.patch}")
        if result.patch:
            what = "Or the mitigation" if result.fix else "Apply it"
            out.print(f"{what}: {_apply(repository, folder / PATCH_FILE)}")
    out.print(f"Evidence: {folder / MARKDOWN_FILE} and {folder / HTML_FILE}")


def _apply(repository: Path, patch: Path) -> str:
    return shlex.join(["git", "-C", str(repository), "apply", str(patch.resolve())])
