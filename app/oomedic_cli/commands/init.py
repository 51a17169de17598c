"""`oomedic init`."""

import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from oomedic.errors import InputError
from oomedic_cli.output import JsonFlag, out, print_json, progress


def command(
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The repository. Default: the one that you are in."),
    ] = None,
    workflow: Annotated[
        bool, typer.Option("--workflow", help="Run trials on GitHub Actions: write its workflow.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the config, and write nothing.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Write .oomedic.toml from what the repository's tests and CI say."""
    from oomedic.config import FILE_NAME, parse_config
    from oomedic_cli.onboarding.ci_platforms import find_gpu_jobs
    from oomedic_cli.onboarding.config_text import config_text, platforms_for
    from oomedic_cli.onboarding.files import Files, is_on_enterprise_server, top_level
    from oomedic_cli.onboarding.survey import survey

    files = Files(repo or top_level(Path.cwd()))
    found = survey(files)
    jobs, unreadable = find_gpu_jobs(files)
    texts = {FILE_NAME: config_text(found, platforms_for(jobs, found, workflow))}
    config = parse_config(texts[FILE_NAME].encode())
    warnings = [*found.warnings, *(f"{path} is not valid YAML." for path in unreadable)]
    if unplaced := sorted({*found.scopes} - {platform.name for platform in config.platforms}):
        warnings.append(
            f"Waivers name {', '.join(unplaced)}; say in [[platforms]] which jobs those are."
        )
    if unmatched := [each.device for each in jobs if each.device and not each.title]:
        warnings.append(
            f"Buildkite steps name a device and no queue: {', '.join(unmatched)}. Give each its "
            'labels = ["queue=..."]; until then a job goes to a runner with its queue as a tag.'
        )
    if workflow:
        from oomedic_service.github.workflow import WORKFLOW_PATH, render_workflow

        texts[WORKFLOW_PATH] = render_workflow(enterprise=is_on_enterprise_server(files.tree.root))
    root = files.tree.root
    written = [path for path in texts if not dry_run and _may_write(root, path, force, not json)]
    for path in written:
        if saved := _write(root, path, texts[path]):
            warnings.append(f"The old {path} was not committed, and is kept as {saved}.")
    kept = [path for path in texts if path not in written and not dry_run]
    on_actions = any(platform.runner == "actions" for platform in config.platforms)
    if workflow and (FILE_NAME in kept or not on_actions):
        warnings.append('The workflow serves only [[platforms]] that have runner = "actions".')
    if json:
        shown = config.model_dump(mode="json", exclude_unset=True)
        print_json({"written": written, "kept": kept, "config": shown, "warnings": warnings})
        return
    if FILE_NAME not in kept:
        out.print(texts[FILE_NAME])
    for warning in warnings:
        progress.print(f"Note: {warning}", style="yellow")
    for path in kept:
        progress.print(
            f"Kept {path} as it is. --force replaces it; --dry-run shows what was found."
        )
    if written:
        progress.print(f"Wrote {' and '.join(written)} in {files.tree.root}.")
        progress.print(
            "Next: `oomedic doctor` tries it. For the service, commit it and run `oomedic connect`."
        )


def _may_write(root: Path, name: str, force: bool, ask: bool) -> bool:
    path = root / name
    if not path.resolve().is_relative_to(root):
        raise InputError(f"{name} is a link that leads out of the repository")
    if force or not path.exists():
        return True
    at_terminal = ask and sys.stdin.isatty() and sys.stderr.isatty()
    return at_terminal and typer.confirm(f"Replace {name}?", err=True)


def _write(root: Path, name: str, text: str) -> str | None:
    """Returns the new name of a file that was in the way, and that git could not bring back."""
    from oomedic_cli.onboarding.files import is_committed

    path, saved = root / name, None
    try:
        if path.exists() and path.read_bytes() != text.encode() and not is_committed(root, name):
            free = (f"{name}.before-init-{number}" for number in itertools.count(1))
            saved = next(each for each in free if not os.path.lexists(root / each))
            path.rename(root / saved)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return saved
