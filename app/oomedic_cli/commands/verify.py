"""`oomedic verify`."""

from pathlib import Path
from typing import Annotated

import typer

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic_cli import local
from oomedic_cli.commands.repair import AfterOption
from oomedic_cli.output import JsonFlag, RepoOption, TestArgument
from oomedic_worker.investigation.checkout import GitError, git, resolve

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


def command(
    test: TestArgument,
    repo: RepoOption = Path(),
    out: local.OutOption = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="SHA",
            help="The commit without the fix.",
            show_default="where the head left the main branch",
        ),
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="SHA", help="The commit with the fix.", show_default="HEAD"),
    ] = None,
    platform: local.PlatformOption = None,
    after: AfterOption = None,
    memory_limit: local.MemoryLimit = None,
    devices: local.Devices = None,
    wrapper: local.Wrapper = "",
    setup: local.Setup = "",
    pass_env: local.PassEnv = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge a person's fix: a real fix, tuning only, still leaking or still failing."""
    runner = local.local_runner(memory_limit, devices, wrapper, setup, pass_env)
    root, config, node = local.open_checkout(repo, test)
    if head is None and (paths := local.uncommitted(root)):
        more = f" and {len(paths) - 1} more" if paths[1:] else ""
        raise InputError(
            f"trials run on commits, and would leave out what is uncommitted: {paths[0]}{more}. "
            "Commit the fix, or judge the last commit as it is with --head HEAD"
        )
    head = head or "HEAD"
    base = base or _branch_point(root, resolve(root, head))
    job = Job(
        kind="verify",
        test=str(node),
        commit=head,
        base=base,
        config=config,
        platform=platform,
        after=tuple(str(NodeId.parse(earlier)) for earlier in after or ()),
    )
    local.run_locally(job, root, out, runner, as_json)


def _branch_point(root: Path, head: str) -> str:
    for branch in _USUAL_BASES:
        try:
            point = git(root, "merge-base", branch, head)
        except GitError:
            continue
        if point != head:
            return point
    raise InputError("the head is not ahead of the main branch; name the base with --base")
