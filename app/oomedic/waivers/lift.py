"""Which of a test's waivers go, and which stay."""

from collections.abc import Sequence

from oomedic.config import Config
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers.entry import Target, locate, plain_entry, selections
from oomedic.waivers.in_source import lift_marks, list_marks
from oomedic.waivers.waiver import KeptWaiver, Lifted, Waiver
from oomedic.waivers.waiver_file import (
    holds_on,
    on_its_architecture,
    read_waivers,
    waiver_files,
    without_lines,
)


def list_waivers(tree: Tree, config: Config) -> list[Waiver]:
    """Every line of the waiver files, then every skip whose reason names an OOM or a bug."""
    files = waiver_files(tree, config)
    listed = [waiver for path in files for waiver in read_waivers(path, tree.read(path))]
    return listed + list_marks(tree, config)


def lift_waivers(
    tree: Tree,
    config: Config,
    test: NodeId,
    *,
    platforms: Sequence[str],
    bugs: Sequence[str],
    wider: bool = False,
) -> Lifted:
    """Removes the test's own waivers: the unscoped ones, and those of the verified `platforms`.

    `wider` also removes those of its class, file or directory, so that a trial can run it.
    """
    listed = _lift_listed(tree, config, test, platforms, wider)
    links = [waiver.bug_url for waiver in listed.removed if waiver.bug_url]
    marked = lift_marks(tree, config, test, platforms, [*bugs, *links], wider)
    return Lifted(
        removed=listed.removed + marked.removed,
        kept=listed.kept + marked.kept,
        also_unwaived=marked.also_unwaived,
    )


def _lift_listed(
    tree: Tree, config: Config, test: NodeId, platforms: Sequence[str], wider: bool
) -> Lifted:
    removed: list[Waiver] = []
    kept: list[KeptWaiver] = []
    for path in waiver_files(tree, config):
        content = tree.read(path)
        gone = []
        for waiver in read_waivers(path, content):
            why = _reach(tree, config, plain_entry(waiver.test), plain_entry(str(test)))
            if why is None:
                continue
            if not holds_on(waiver, platforms):
                kept.append(_unverified(waiver, platforms))
            elif why and not wider:
                kept.append(KeptWaiver(waiver=waiver, why=why, still_applies=True))
            else:
                gone.append(waiver)
        if gone:
            tree.write(path, without_lines(content, {waiver.line for waiver in gone}))
        removed += gone
    return Lifted(removed=tuple(removed), kept=tuple(kept))


def _unverified(waiver: Waiver, platforms: Sequence[str]) -> KeptWaiver:
    platform = on_its_architecture(waiver, platforms)
    why = f"{waiver.platform} was not verified"
    if platform:
        why += f" as a whole, and {platform} belongs to it"
    return KeptWaiver(waiver=waiver, why=why, still_applies=bool(platform))


def _reach(tree: Tree, config: Config, entry: str, test: str) -> str | None:
    """Empty if the entry is the test's own, a phrase if it is wider, None if it is another's."""
    if entry == test:
        return ""
    parts, narrowed = selections(entry)
    # Most entries name other files, which shows without a look at the disk.
    name = test.partition("::")[0].rpartition("/")[2]
    near = [part for part in parts if name in part or ".py" not in part]
    own = locate(tree, config, test) if near else None
    for target in (locate(tree, config, part) for part in near):
        if own and own.holds(target) and len(parts) == 1 and not narrowed:
            return ""
        if own and (target.holds(own) or own.holds(target)):
            many = narrowed or len(parts) > 1
            return f"it covers {'a selection of tests' if many else _extent(target, own)}"
    return None


def _extent(wider: Target, test: Target) -> str:
    if wider.path != test.path:
        return "the whole directory"
    if not wider.names:
        return "the whole file"
    if test.names.startswith(f"{wider.names}["):
        return "all of the test's parameters"
    return "the whole class"
