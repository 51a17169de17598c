"""Separates what a change does to a test's workload from what it does to the code under test."""

import posixpath
from collections.abc import Mapping

from oomedic.config import FILE_NAME
from oomedic.diagnosis.lab import Inquiry
from oomedic.knobs import test_code
from oomedic.records.nodeid import NodeId
from oomedic.sources.cheats import Cheat, find_cheat
from oomedic.sources.definitions import PROSE
from oomedic.sources.restoring import names_in, restore_test_code, restore_values
from oomedic.tree import Tree
from oomedic.waivers import waiver_files

# Files that set values, wherever they lie.
_SETTINGS = (".json", ".yaml", ".yml", "pytest.ini")
# Each changed file as it was; None if it was not there.
Before = Mapping[str, bytes | None]


def bears_on_trials(inquiry: Inquiry, before: Before) -> Before:
    """Returns the changed files without waiver lists and prose."""
    inert = {FILE_NAME, *waiver_files(inquiry.lab.tree(), inquiry.config)}
    return {p: old for p, old in before.items() if p not in inert and not p.endswith(PROSE)}


def restore_workload(inquiry: Inquiry, tree: Tree, before: Before) -> list[str]:
    """Gives the test in `tree` its function and its values back. Returns the files it edited."""
    test = NodeId.parse(inquiry.job.test)
    own = inquiry.config.test_path(test)
    is_test_code = test_code(tree, inquiry.config, test)
    names = names_in(before[own] if own in before else tree.read(own))
    # Another test's file counts only if that test runs first, or if this one imports from it.
    earlier = {inquiry.config.test_path(NodeId.parse(each)) for each in inquiry.job.after}
    restored = []
    for path, old in before.items():
        new, name = content_of(tree, path), posixpath.basename(path)
        if not path.endswith(".py"):
            wanted = old if is_test_code(path) or path.endswith(_SETTINGS) else new
        elif not is_test_code(path):
            wanted = restore_values(old, new, names) if old and new else new
        elif (
            name.startswith("test_")
            and path not in (own, *earlier)
            and not _imports(tree, own, name)
        ):
            wanted = new
        elif new is None or (old is None and name != "conftest.py"):
            wanted = new or old
        else:
            wanted = restore_test_code(old or b"", new, test.function, names)
        if wanted != new:
            restored.append(path)
            tree.delete(path) if wanted is None else tree.write(path, wanted)
    return restored


def cheat_in(tree: Tree, before: Before) -> tuple[str, Cheat] | None:
    """Returns a file whose change may pass the test without saving memory, and how."""
    for path, old in before.items():
        if cheat := find_cheat(old or b"", content_of(tree, path) or b""):
            return path, cheat
    return None


def content_of(tree: Tree, path: str) -> bytes | None:
    return tree.read(path) if tree.exists(path) else None


def _imports(tree: Tree, importer: str, name: str) -> bool:
    return name.removesuffix(".py").encode() in tree.read(importer)
