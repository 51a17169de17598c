"""An entry of a test list: what a waiver or a CI log calls a test, and where that test is."""

import posixpath
import re
from dataclasses import dataclass

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs.skips import tests_of_file
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers.waiver import Waiver

_UNIT_TESTS = "unittest/"
_WRAPPER = re.compile(r"(?:\S*/)?test_unittests\.py::test_unittests_v2\[(unittest/.*)\]")
_LIST_OPTIONS = re.compile(r"(?:,? +(?:ISOLATION|TIMEOUT ?\(\d+\)))+$")
_OPTION = re.compile(r" --?[A-Za-z]")
# Where TensorRT-LLM runs its integration tests, and its unit tests.
_USUAL_ROOTS = ("tests/integration/defs", "tests", "test", ".")


@dataclass(frozen=True)
class Target:
    """A directory, file, class, function or case. The path is relative to the repository."""

    path: str
    names: str = ""

    def holds(self, other: "Target") -> bool:
        if self.path != other.path:
            return not self.names and other.path.startswith(f"{self.path}/")
        return (
            not self.names
            or self.names == other.names
            or other.names.startswith((f"{self.names}::", f"{self.names}["))
        )


def plain_entry(text: str) -> str:
    """Without a test list's own options, and out of the test that wraps a unit test."""
    entry = _LIST_OPTIONS.sub("", text.strip())
    wrapped = _WRAPPER.fullmatch(entry)
    return wrapped[1] if wrapped else entry


def selections(entry: str) -> tuple[list[str], bool]:
    """The paths and ids of an entry, and whether options such as `-k` narrow them."""
    before_parameters = entry.partition("[")[0]
    if " " not in before_parameters:
        return [entry], False
    option = _OPTION.search(entry)
    return entry[: option.start() if option else None].split(), bool(option)


def locate(tree: Tree, config: Config, selection: str) -> Target:
    path, _, names = selection.partition("::")
    places = [posixpath.normpath(posixpath.join(root, path)) for root in _roots(config, path)]
    found = (place for place in places if tree.exists(place) or _is_folder(tree, place))
    return Target(next(found, places[0]), names)


def runnable_id(tree: Tree, config: Config, text: str, *, or_first: bool = False) -> NodeId | None:
    """The id, relative to `tests.root`, of the one test that a waiver or a log names.

    unittest names only the class when `setUpClass` fails. `or_first` gives its first test.
    """
    parts, narrowed = selections(plain_entry(text))
    if narrowed or len(parts) != 1:
        return None
    path, separator, names = parts[0].partition("::")
    folders = path.replace("\\", "/").split("/")
    # A log's id may start with the name of a CI stage, or with the runner's own folders.
    for first in range(len(folders) if separator else 0):
        target = locate(tree, config, f"{'/'.join(folders[first:])}::{names}")
        if tree.exists(target.path):
            relative = posixpath.relpath(f"/{target.path}", f"/{config.tests.root}")
            try:
                test = NodeId.parse(f"{relative}::{names}")
            except InputError:
                return None
            if _is_class(tree, target.path, test.function):
                return _first_of_class(tree, config, test) if or_first else None
            return test
    return None


def rerun_id(tree: Tree, config: Config, waiver: Waiver) -> NodeId | None:
    """The test to rerun for a waiver. A file that SGLang has disabled starts with its first."""
    if waiver.marker == "disabled":
        return next(iter(tests_of_file(tree, config, waiver.test)), None)
    return runnable_id(tree, config, waiver.test)


def _roots(config: Config, path: str) -> list[str]:
    root = config.tests.root
    if path.startswith(_UNIT_TESTS) and root.endswith("integration/defs"):
        return [posixpath.join(root, "../.."), root, *_USUAL_ROOTS]
    return [root, *_USUAL_ROOTS]


def _is_folder(tree: Tree, path: str) -> bool:
    try:
        return not path.startswith(("/", "..")) and (tree.root / path).is_dir()
    except OSError:
        return False


def _first_of_class(tree: Tree, config: Config, owner: NodeId) -> NodeId | None:
    classes = (*owner.classes, owner.function)
    tests = [test for test in tests_of_file(tree, config, owner.path) if test.classes == classes]
    # unittest runs a class's tests in the order of their names.
    return min(tests, key=lambda test: test.function, default=None)


def _is_class(tree: Tree, path: str, name: str) -> bool:
    return bool(re.search(rb"(?m)^\s*class\s+%s\b" % re.escape(name.encode()), tree.read(path)))
