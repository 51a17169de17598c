"""`oomedic knobs`."""

from pathlib import Path
from typing import TYPE_CHECKING

from oomedic_cli.output import JsonFlag, RepoOption, TestArgument, out, print_json

if TYPE_CHECKING:
    from oomedic.knobs.knob import Knobs


def command(test: TestArgument, repo: RepoOption = Path(), as_json: JsonFlag = False) -> None:
    """List the memory settings that a test uses, and where they are written."""
    from oomedic.config import load_config
    from oomedic.knobs import find_knobs
    from oomedic.tree import Tree
    from oomedic_cli.pasted_id import read_test

    tree = Tree(repo)
    config = load_config(tree)
    found = find_knobs(tree, config, read_test(tree, config, test))
    if as_json:
        print_json(_answer(found))
    else:
        _print(found)


def _answer(found: "Knobs") -> dict[str, object]:
    return {
        "engine": found.engine,
        "knobs": [
            {"name": knob.name, "role": knob.role}
            | place.model_dump(include={"value", "path", "line"})
            for knob in found.knobs
            if knob.path
            for place in (knob, *knob.also)
        ],
        "insertable": [
            {"name": knob.name, "role": knob.role, "default": knob.value}
            for knob in found.knobs
            if not knob.path
        ],
        "refused": [refusal.model_dump() for refusal in found.refusals],
    }


def _print(found: "Knobs") -> None:
    rows = []
    for knob in found.knobs:
        if knob.path:
            rows.append((knob.name, str(knob.value), f"{knob.path}:{knob.line}"))
            rows += [(knob.name, str(p.value), f"{p.path}:{p.line}") for p in knob.also]
        else:
            rows.append((knob.name, str(knob.value or "-"), "not set; can be inserted"))
    rows += [(r.name, "?", f"{r.path}:{r.line}: refused: {r.reason}") for r in found.refusals]
    if not rows:
        out.print("The test sets no known knob. Declare its own under [[knobs]] in .oomedic.toml.")
        return
    out.print(f"Engine: {found.engine or 'unknown'}")
    name_width, value_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, value, where in rows:
        out.print(f"{name:{name_width}}  {value:>{value_width}}  {where}")
