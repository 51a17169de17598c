"""`oomedic waivers`: the tests that CI does not run."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from oomedic_cli.output import JsonFlag, RepoOption, out, print_json, progress


def command(
    repo: RepoOption = Path(),
    platform: Annotated[
        str | None,
        typer.Option(
            "--platform", metavar="P", help="Only the waivers that hold on this platform."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List a repository's waivers with their platform, bug and age, oldest first."""
    from oomedic.config import load_config
    from oomedic.tree import Tree
    from oomedic.waivers import list_waivers, rerun_id
    from oomedic.waivers.hardware import holds_on, on_its_architecture
    from oomedic_worker.investigation.waiver_history import date_waivers

    tree = Tree(repo)
    config = load_config(tree)
    warnings: list[str] = []
    waivers = [
        waiver
        for waiver in list_waivers(tree, config, warnings.append)
        if not platform or holds_on(waiver, [platform]) or on_its_architecture(waiver, [platform])
    ]
    now = datetime.now(UTC)
    rows = []
    for dated in sorted(date_waivers(tree.root, waivers), key=lambda each: each.added_at or now):
        test = rerun_id(tree, config, dated.waiver)
        rows.append(
            dated.waiver.model_dump()
            | dated.model_dump(mode="json", exclude={"waiver"})
            | {
                "age_days": max((now - dated.added_at).days, 0) if dated.added_at else None,
                "runnable_id": str(test) if test else None,
            }
        )
    for warning in warnings:
        progress.print(f"Warning: {_printable(warning)}.", style="yellow")
    if as_json:
        print_json({"waivers": rows, "warnings": warnings})
    else:
        _print(rows)


def _print(rows: list[dict[str, Any]]) -> None:
    if not rows:
        out.print("No waivers.")
        return
    table = [("AGE", "PLATFORM", "BUG", "TEST")]
    for row in rows:
        age = "unknown" if row["age_days"] is None else f"{row['age_days']} d"
        bug = row["bug_url"] or (row["reason"] or "none")[:60]
        table.append((age, row["platform"] or "all", _printable(bug), _printable(row["test"])))
    widths = [max(len(cells[column]) for cells in table) for column in range(3)]
    # An id is never wrapped or cut, so that it can be copied.
    for *cells, test in table:
        out.print("  ".join([*map(str.ljust, cells, widths), test]))
    out.print(f"\n{len(rows)} waiver{'' if len(rows) == 1 else 's'}.")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
