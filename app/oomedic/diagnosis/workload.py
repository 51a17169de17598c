"""Separates what a change does to a test's workload from what it does to the code under test."""

import posixpath
from collections.abc import Mapping, Sequence

from oomedic.config import FILE_NAME
from oomedic.knobs import test_code
from oomedic.records.nodeid import NodeId
from oomedic.remedies.target import Target
from oomedic.sources.cheats import Cheat, find_cheat, shrinks
from oomedic.sources.definitions import PROSE
from oomedic.sources.restoring import loses_a_size, names_in, restore_test_code, restore_values
from oomedic.tree import Tree
from oomedic.waivers import waiver_files

# Files that set values, wherever they lie.
_SETTINGS = (".json", ".yaml", ".yml", "pytest.ini")
# Each changed file as it was; None if it was not there.
Before = Mapping[str, bytes | None]


def bears_on_trials(target: Target, path: str) -> bool:
    """Returns False for a waiver list, for prose, and for the config that the job overrides."""
    inert = (FILE_NAME, *waiver_files(target.tree, target.config))
    return path not in inert and not path.endswith(PROSE)


def restore_workload(
    target: Target, before: Before, earlier: Sequence[str], *, only_sizes: bool = False
) -> list[str]:
    """Gives the target's test its function and its values back. Returns the files it edited.

    With `only_sizes` it edits only test code that has lost a number or a name, such as a model's.
    """
    tree, config, test = target.tree, target.config, target.test
    own, is_test_code = config.test_path(test), test_code(tree, config, test)
    names = names_in(before[own] if own in before else tree.read(own))
    run = {own, *(config.test_path(NodeId.parse(each)) for each in earlier)}
    restored = []
    for path, old in before.items():
        new, name = content_of(tree, path), posixpath.basename(path)
        # Another test's file counts only if that test runs first, or if this one imports from it.
        idle = name.startswith("test_") and path not in run and not _imports(tree, own, name)
        if idle or (only_sizes and not (is_test_code(path) and loses_a_size(old, new))):
            wanted = new
        elif not path.endswith(".py"):
            wanted = old if is_test_code(path) or path.endswith(_SETTINGS) else new
        elif not is_test_code(path):
            wanted = restore_values(old, new, names) if old and new else new
        elif new is None or (old is None and name != "conftest.py"):
            wanted = new or old
        else:
            wanted = restore_test_code(old or b"", new, test.function, names)
        if wanted is None and new is not None:
            tree.delete(path)
        elif wanted is not None:
            tree.write(path, wanted)
        restored += [path] * (wanted != new)
    return restored


def cheat_in(tree: Tree, before: Before, *, sizes: bool = True) -> tuple[str, Cheat] | None:
    """Returns a file whose change may pass the test without saving memory, and how."""
    for path, was in before.items():
        old, new = was or b"", content_of(tree, path) or b""
        if cheat := find_cheat(old, new):
            return path, cheat
        if sizes and was and shrinks(old, new):
            return path, "may shrink the workload"
    return None


def content_of(tree: Tree, path: str) -> bytes | None:
    return tree.read(path) if tree.exists(path) else None


def _imports(tree: Tree, importer: str, name: str) -> bool:
    return name.removesuffix(".py").encode() in tree.read(importer)
