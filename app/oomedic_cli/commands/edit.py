"""`oomedic edit`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oomedic.errors import InputError
from oomedic_cli.output import JsonFlag, RepoOption, TestArgument, print_json, progress

if TYPE_CHECKING:
    from oomedic.knobs.knob import Change, Number

_Repeated = list[str] | None


def command(
    test: TestArgument,
    repo: RepoOption = Path(),
    settings: Annotated[
        _Repeated, typer.Option("--set", metavar="NAME=VALUE", help="A knob's new value.")
    ] = None,
    variables: Annotated[
        _Repeated,
        typer.Option("--env", metavar="NAME=VALUE", help="An environment variable for this test."),
    ] = None,
    too_small: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Skip the test on devices up to this size, like 80GiB."),
    ] = None,
    unwaive: Annotated[bool, typer.Option("--unwaive", help="Remove the test's waivers.")] = False,
    platforms: Annotated[
        _Repeated, typer.Option("--platform", metavar="P", help="The platform that it runs on.")
    ] = None,
    bugs: Annotated[
        _Repeated, typer.Option("--bug", metavar="LINK", help="The bug that a skip's reason names.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the diff that changes a test's memory settings. No file is written."""
    from oomedic.config import load_config
    from oomedic.knobs import locate_test, set_environment, set_knobs, set_memory_floor
    from oomedic.sizes import parse_size
    from oomedic.tree import Tree
    from oomedic.waivers import lift_waivers, require_waiver_files
    from oomedic_cli.pasted_id import read_test

    if not (settings or variables or too_small or unwaive):
        raise InputError("nothing to edit; give --set NAME=VALUE, --env, --too-small or --unwaive")
    tree = Tree(repo)
    config = load_config(tree)
    node = read_test(tree, config, test)
    config = locate_test(tree, config, node)
    numbers, texts = _split(_pairs("--set", settings))
    changes = set_knobs(tree, config, node, numbers, platforms=platforms or ())
    for name, value in (texts | _pairs("--env", variables)).items():
        changes.append(set_environment(tree, config, node, name, value))
    if too_small:
        changes.append(set_memory_floor(tree, config, node, parse_size(too_small)))
    lifted = None
    if unwaive:
        require_waiver_files(tree, config)
        lifted = lift_waivers(tree, config, node, platforms=platforms or (), bugs=bugs or ())
    if as_json:
        print_json(
            {
                "patch": tree.diff().decode(errors="surrogateescape"),
                "changes": [change.model_dump() for change in changes],
                "waivers": lifted.model_dump(mode="json") if lifted else None,
            }
        )
        return
    sys.stdout.buffer.write(tree.diff())
    _report(changes)
    for kept in lifted.kept if lifted else ():
        progress.print(f"The waiver at {kept.waiver.path}:{kept.waiver.line} stays: {kept.why}.")
    if not tree.edits:
        progress.print("Nothing to change.")


def _pairs(option: str, given: _Repeated) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in given or ():
        name, equals, value = (part.strip() for part in each.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} takes NAME=VALUE, not {each!r}")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} two values")
    return pairs


def _split(pairs: dict[str, str]) -> tuple[dict[str, "Number"], dict[str, str]]:
    """The knobs, and the allocator's variable, which is the one setting that is no number."""
    numbers: dict[str, Number] = {}
    texts = {name: value for name, value in pairs.items() if name.endswith("_ALLOC_CONF")}
    for name in pairs.keys() - texts.keys():
        value = pairs[name]
        if value.lower() in ("true", "false"):
            numbers[name] = value.lower() == "true"
            continue
        try:
            numbers[name] = int(value) if value.isdecimal() else float(value)
        except ValueError:
            raise InputError(f"{name} must be a number, True or False, not {value!r}") from None
    return dict(sorted(numbers.items())), texts


def _report(changes: list["Change"]) -> None:
    for change in changes:
        if change.readers:
            where = f"{change.name} at {change.path}:{change.line}"
            progress.print(f"{where} is also read by:\n  " + "\n  ".join(change.readers))
