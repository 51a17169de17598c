"""`oomedic repair`."""

from pathlib import Path
from typing import Annotated

import typer

from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic_cli import local
from oomedic_cli.output import JsonFlag, RepoOption, TestArgument, progress

AfterOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TEST", help="A test that ran before it in CI; repeatable, in order."),
]


def command(
    test: TestArgument,
    repo: RepoOption = Path(),
    out: local.OutOption = None,
    platform: local.PlatformOption = None,
    good: Annotated[
        str | None, typer.Option(metavar="SHA", help="The last green commit, to compare with.")
    ] = None,
    failed: Annotated[
        str | None, typer.Option(metavar="SHA", help="The commit on which CI failed.")
    ] = None,
    after: AfterOption = None,
    bug: Annotated[
        list[str] | None,
        typer.Option(metavar="LINK", help="The bug that a skip's reason names; repeatable."),
    ] = None,
    memory_limit: local.MemoryLimit = None,
    devices: local.Devices = None,
    wrapper: local.Wrapper = "",
    setup: local.Setup = "",
    pass_env: local.PassEnv = None,
    fixer: local.Fixer = "",
    fixer_env: local.FixerEnv = None,
    as_json: JsonFlag = False,
) -> None:
    """Reproduce a test's OOM, find the minimal passing config, and say what it would hide."""
    runner = local.local_runner(memory_limit, devices, wrapper, setup, pass_env, fixer, fixer_env)
    root, config, node = local.open_checkout(repo, test)
    if local.uncommitted(root):
        progress.print("Trials run on copies of commits: uncommitted changes are left out.")
    job = Job(
        test=str(node),
        config=config,
        platform=platform,
        good=good,
        failed=failed,
        after=tuple(str(NodeId.parse(earlier)) for earlier in after or ()),
        bugs=tuple(bug or ()),
    )
    local.run_locally(job, root, out, runner, as_json)
