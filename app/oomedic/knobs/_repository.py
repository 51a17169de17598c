"""Finds a test's file and the files that it imports, and tells test code from product code."""

import difflib
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterator
from functools import cached_property

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs._source import DATA_SUFFIXES, Source, parse
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

_CONVENTIONAL_ROOTS = (".", "tests/integration/defs", "tests", "test", "test/srt", "tests/unittest")
_SOURCE_ROOTS = ("src", "python")
_LIBRARIES = (sys.stdlib_module_names - {"test"}) | {"pytest", "yaml", "torch", "numpy", "mock"}
_TEST_FOLDER = re.compile(r"(^|[_-])(tests?|testing|testdata|fixtures|unittests?|e2e)($|[_-])")
_TEST_MODULE = re.compile(r"^test_|_tests?\.py$|^conftest\.py$")
_SUPPORT_MODULE = re.compile(r"test|helper|util|common|fixture|harness|support|constant|base")
_DEFINES_FIXTURES = re.compile(rb"\n *@pytest\.fixture")
_NOT_SOURCE = {"node_modules", "__pycache__", "site-packages", "3rdparty", "third_party"}


def locate_test(tree: Tree, config: Config, test: NodeId) -> Config:
    """The config with `tests.root` set to the folder that the test's id is relative to."""
    if tree.exists(config.test_path(test)):
        return config
    if "root" not in config.tests.model_fields_set:
        for root in _CONVENTIONAL_ROOTS:
            if tree.exists(posixpath.join(root, test.path)):
                return _rooted(config, root)
    files = [path for path in python_files(tree, ".") if _TEST_MODULE.search(_name(path))]
    ending = [path for path in files if path.endswith(f"/{test.path}")]
    if len(ending) == 1 and "root" not in config.tests.model_fields_set:
        return _rooted(config, ending[0].removesuffix(f"/{test.path}"))
    ids = [posixpath.relpath(path, config.tests.root) for path in ending or files]
    near = ids[:3] if ending else difflib.get_close_matches(test.path, ids, n=3)
    raise InputError(f"no such test file: {config.test_path(test)}{suggest(near)}")


def test_code(tree: Tree, config: Config, test: NodeId) -> Callable[[str], bool]:
    """Returns what tells whether a path is test code, as against the product's."""
    return Repository(tree, config, test).is_test_code


def suggest(near: list[str]) -> str:
    return f"; did you mean {' or '.join(near)}?" if near else ""


def python_files(tree: Tree, folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(tree.root / folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_SOURCE)
        if "pyvenv.cfg" in names:
            folders.clear()
        relative = os.path.relpath(parent, tree.root).replace(os.sep, "/")
        for name in sorted(names):
            if name.endswith(".py"):
                yield posixpath.normpath(f"{relative}/{name}")


def ancestors(path: str) -> list[str]:
    """The folders above a file, nearest first. The repository's root is ""."""
    parts = path.split("/")[:-1]
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]


def is_test_module(path: str) -> bool:
    return bool(_TEST_MODULE.search(_name(path))) and _name(path) != "conftest.py"


def _rooted(config: Config, root: str) -> Config:
    return config.model_copy(update={"tests": config.tests.model_copy(update={"root": root})})


def _name(path: str) -> str:
    return posixpath.basename(path)


class Repository:
    """The files as one test sees them. After an edit, make a new one."""

    def __init__(self, tree: Tree, config: Config, test: NodeId, sm: int | None = None) -> None:
        self.tree = tree
        # The architecture of the GPU that the test runs on, if it is known.
        self.sm = sm
        self.config = locate_test(tree, config, test)
        self.test_path = self.config.test_path(test)
        self._sources: dict[str, Source | None] = {}
        self._faults: dict[str, str] = {}
        self._contents: dict[str, bytes] = {}
        self._modules: dict[tuple[str, int, str], str | None] = {}
        self.test_source = parse(self.test_path, tree.read(self.test_path))

    def source(self, path: str) -> Source | None:
        """None for a file that is missing or cannot be parsed."""
        if path not in self._sources:
            try:
                self._sources[path] = parse(path, self.tree.read(path))
            except InputError as error:
                self._sources[path], self._faults[path] = None, str(error)
        return self._sources[path]

    def conftests(self, path: str) -> list[Source]:
        found = (self.source(posixpath.join(folder, "conftest.py")) for folder in ancestors(path))
        return [source for source in found if source]

    def is_test_code(self, path: str) -> bool:
        *folders, name = path.split("/")
        root = self.config.tests.root
        if path == self.test_path or _TEST_MODULE.search(name):
            return True
        if any(_TEST_FOLDER.search(folder) for folder in folders):
            return True
        if root != "." and path.startswith(f"{root}/"):
            return True
        # Where tests lie beside the product, only the name tells the two apart.
        folder = posixpath.dirname(self.test_path)
        if path.endswith(DATA_SUFFIXES):
            return path.startswith(f"{folder}/") or not folder or not self._is_shipped(path)
        if "/".join(folders) == folder and _SUPPORT_MODULE.search(name):
            return True
        return path.endswith(".py") and bool(_DEFINES_FIXTURES.search(self.content(path)))

    def _is_shipped(self, path: str) -> bool:
        """Whether a data file is part of a package or of CI, and no example or sample."""
        packages = (self.tree.exists(f"{folder}/__init__.py") for folder in ancestors(path)[:-1])
        return path.startswith(".") or any(packages)

    @cached_property
    def test_files(self) -> list[str]:
        """Every Python file of test code under the topmost folder of tests."""
        tops = [f for f in ancestors(self.test_path) if f and self.is_test_code(f"{f}/_.py")]
        found = python_files(self.tree, tops[-1] if tops else ".")
        return [path for path in found if self.is_test_code(path)]

    def module(self, name: str, level: int, importer: str) -> str | None:
        """The file, or the folder without `__init__.py`, that an import names."""
        key = (name, level, posixpath.dirname(importer))
        if key not in self._modules:
            self._modules[key] = self._find_module(name, level, importer)
        return self._modules[key]

    def submodule(self, package: str, name: str) -> str | None:
        if package.endswith(".py") and _name(package) != "__init__.py":
            return None
        return self._module_at(posixpath.join(package.removesuffix("__init__.py"), name))

    def _find_module(self, name: str, level: int, importer: str) -> str | None:
        if level:
            roots = ancestors(importer)[level - 1 : level]
        elif name.partition(".")[0] in _LIBRARIES:
            return None
        else:
            roots = [*ancestors(importer), *ancestors(self.test_path), *_SOURCE_ROOTS]
            # A package's own folder is on the path only if somebody put it there.
            roots.sort(key=lambda root: self.tree.exists(posixpath.join(root, "__init__.py")))
        relative = name.replace(".", "/")
        found = [self._module_at(posixpath.join(root, relative)) for root in dict.fromkeys(roots)]
        present = [path for path in found if path is not None]
        return min(present, key=lambda path: not path.endswith(".py"), default=None)

    def _module_at(self, stem: str) -> str | None:
        stem = stem.rstrip("/")
        for path in (posixpath.join(stem, "__init__.py"), f"{stem}.py"):
            if self.tree.exists(path):
                return path
        return stem if os.path.isdir(self.tree.root / stem) else None  # noqa: PTH112

    def data_file(self, text: str, reader: str) -> Source | None:
        """The YAML or JSON file that a path names, of which only the end may be known."""
        path = self._data_path(text, reader)
        return self.source(path) if path else None

    def fault_of(self, text: str, reader: str) -> str | None:
        """Why `data_file` gave nothing for a YAML file that is there."""
        path = self._data_path(text, reader)
        if path and not path.endswith(".json") and self.tree.exists(path):
            return self._faults.get(path)
        return None

    def _data_path(self, text: str, reader: str) -> str | None:
        known = text.rpartition("\0")[2]
        if not known.endswith(DATA_SUFFIXES) or (known != text and not known.startswith("/")):
            return None
        relative = posixpath.normpath(known.lstrip("/"))
        return relative if text.startswith("/") else self.near(relative, reader)

    def data_file_named(self, name: str) -> str | None:
        """Returns the one YAML or JSON file of that name or stem below the test's folder."""
        folder = self.tree.root / posixpath.dirname(self.test_path)
        names = {name, *(name + suffix for suffix in DATA_SUFFIXES)}
        found = [
            os.path.relpath(f"{parent}/{each}", self.tree.root)
            for parent, _, files in os.walk(folder)
            for each in names.intersection(files)
            if each.endswith(DATA_SUFFIXES)
        ]
        return found[0] if len(found) == 1 else None

    def near(self, relative: str, reader: str) -> str | None:
        """The file that a path names, from the working folder or one above its reader."""
        folders = [self.config.tests.root, *ancestors(reader), *ancestors(self.test_path)]
        paths = (posixpath.normpath(posixpath.join(each, relative)) for each in folders)
        return next((path for path in dict.fromkeys(paths) if self.tree.exists(path)), None)

    def content(self, path: str) -> bytes:
        """A file to search in. One that cannot be read is empty."""
        if path not in self._contents:
            try:
                self._contents[path] = self.tree.read(path)
            except InputError:
                self._contents[path] = b""
        return self._contents[path]
