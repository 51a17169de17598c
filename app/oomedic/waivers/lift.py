"""Which of a test's waivers go, and which stay."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from oomedic.config import Config
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers.entry import Target, locate, plain_entry, selections
from oomedic.waivers.hardware import holds_on, on_its_architecture
from oomedic.waivers.in_source import disarm_skips, lift_skips, list_skips
from oomedic.waivers.scope import Scope, kept_for
from oomedic.waivers.waiver import KeptWaiver, Lifted, Waiver
from oomedic.waivers.waiver_file import read_waivers, waiver_files, without_lines


def list_waivers(
    tree: Tree, config: Config, warn: Callable[[str], None] = lambda _: None
) -> list[Waiver]:
    """Every line of the waiver files, then every skip whose reason names an OOM or a bug."""
    files = waiver_files(tree, config)
    listed = [waiver for path in files for waiver in read_waivers(path, tree.read(path), warn)]
    return listed + list_skips(tree, config, warn)


def lift_waivers(
    tree: Tree,
    config: Config,
    test: NodeId,
    *,
    platforms: Sequence[str],
    bugs: Sequence[str],
    held: Sequence[str] | None = None,
    unverified: Sequence[str] = (),
) -> Lifted:
    """Removes the test's own waivers, where it was shown to run. `Scope` explains the keywords."""
    scope = Scope(platforms, bugs, held, unverified)
    listed = _listed(tree, config, test)
    judged = [(waiver, _why_kept(waiver, extent, scope)) for waiver, extent in listed]
    removed = [waiver for waiver, kept in judged if not kept]
    _remove_lines(tree, removed)
    in_source = lift_skips(tree, config, test, replace(scope, bugs=_linked(bugs, removed)))
    return Lifted(
        removed=(*removed, *in_source.removed),
        kept=(*(kept for _, kept in judged if kept), *in_source.kept),
        also_unwaived=in_source.also_unwaived,
    )


def lift_for_trial(
    tree: Tree,
    config: Config,
    test: NodeId,
    patched: Lifted,
    *,
    platforms: Sequence[str],
    bugs: Sequence[str],
) -> None:
    """Lifts what a patch has kept, such as a class's waiver, so that a trial can run the test."""
    if not patched.kept:
        return
    lines = [
        waiver
        for waiver, _ in _listed(tree, config, test)
        if holds_on(waiver, platforms) or on_its_architecture(waiver, platforms)
    ]
    _remove_lines(tree, lines)
    disarm_skips(tree, config, test, _linked(bugs, [*patched.removed, *lines]))


def _listed(tree: Tree, config: Config, test: NodeId) -> Iterator[tuple[Waiver, str]]:
    """Each line that covers the test, with a phrase if it covers more."""
    # At an older commit, the file may have yet to come with its first waiver.
    for path in filter(tree.exists, waiver_files(tree, config)):
        for waiver in read_waivers(path, tree.read(path)):
            extent = _reach(tree, config, plain_entry(waiver.test), plain_entry(str(test)))
            if extent is not None:
                yield waiver, extent


def _remove_lines(tree: Tree, waivers: Sequence[Waiver]) -> None:
    for path in {waiver.path for waiver in waivers}:
        lines = {waiver.line for waiver in waivers if waiver.path == path}
        tree.write(path, without_lines(tree.read(path), lines))


def _linked(bugs: Sequence[str], removed: Sequence[Waiver]) -> list[str]:
    """A skip that names the bug of a line that goes is about the same OOM."""
    return [*bugs, *(waiver.bug_url for waiver in removed if waiver.bug_url)]


def _why_kept(waiver: Waiver, extent: str, scope: Scope) -> KeptWaiver | None:
    if not holds_on(waiver, scope.platforms):
        return _unverified(waiver, scope.platforms)
    if extent:
        return KeptWaiver(waiver=waiver, why=extent, still_applies=True)
    # `sm90` covers an H200 too, though it was an H100 that passed.
    others = [
        name
        for name in scope.unverified
        if holds_on(waiver, [name]) or on_its_architecture(waiver, [name])
    ]
    return kept_for(others, waiver)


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
