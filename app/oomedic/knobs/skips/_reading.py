"""Gathers the skips of one test, or of a folder of tests."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs._repository import Repository, is_test_module, python_files
from oomedic.knobs._source import contains
from oomedic.knobs._trace.cases import Case, Parameters
from oomedic.knobs._trace.fixtures import Item, tests_in
from oomedic.knobs._trace.frames import ExhaustedError, Trace
from oomedic.knobs._trace.values import Class
from oomedic.knobs.skips._calls import calls_of
from oomedic.knobs.skips._cases import guard_of, ids_of
from oomedic.knobs.skips._keywords import flagged_by, flags_in, registrations_in
from oomedic.knobs.skips._markers import decorators_of, parameter_marks_of
from oomedic.knobs.skips._skip import Skip, Wanted
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

_UNREADABLE = (InputError, ExhaustedError, RecursionError)
_MAY_SKIP = re.compile(rb"[sS]kip|xfail|disabled ?=")


def tests_of_file(tree: Tree, config: Config, file: str) -> list[NodeId]:
    """In the order of the source. Empty if the file cannot be read."""
    try:
        return _File(tree, config, file).tests
    except _UNREADABLE:
        return []


def skips_of(tree: Tree, config: Config, test: NodeId, wanted: Wanted) -> list[Skip]:
    """What stops this test. A test that cannot be read has no skip that could be cut safely."""
    try:
        file = _File(tree, config, test.path)
        own = _Test(file, test)
        found = (*own.skips(wanted), *own.marks(wanted))
        skips = [replace(skip, extent=own.extent(skip)) for skip in found]
        for flag in filter(wanted, flags_in(file.source, test.path)):
            skips += [file.with_tests(flag)] if own.is_among(flagged_by(flag, own.item)) else []
        # SGLang disables nothing smaller than a file.
        everything = tuple(map(str, file.tests))
        registrations = filter(wanted, registrations_in(file.source, test.path))
        return skips + [replace(skip, tests=everything) for skip in registrations]
    except _UNREADABLE:
        return []


def skips_under(
    tree: Tree,
    config: Config,
    folder: str,
    wanted: Wanted,
    is_worth_reading: Callable[[str], bool],
    warn: Callable[[str], None],
) -> Iterator[Skip]:
    """`is_worth_reading` judges a file by its text, so that most are never parsed."""
    for path in filter(is_test_module, python_files(tree, folder)):
        try:
            content = tree.read(path)
            if _MAY_SKIP.search(content) and is_worth_reading(content.decode(errors="replace")):
                name = posixpath.relpath(f"/{path}", f"/{config.tests.root}")
                yield from _File(tree, config, name).skips(wanted)
        except InputError as error:
            warn(f"{error}, so its skips are not listed")
        except _UNREADABLE:
            warn(f"{path} is too involved to read, so its skips are not listed")


class _File:
    def __init__(self, tree: Tree, config: Config, name: str) -> None:
        self.name = name
        self.trace = Trace(Repository(tree, config, NodeId(name, (), "test")))
        self.source = self.trace.repository.test_source

    @cached_property
    def tests(self) -> list[NodeId]:
        return [NodeId(self.name, *names) for names in tests_in(self.source, self.trace)]

    def skips(self, wanted: Wanted) -> Iterator[Skip]:
        yield from filter(wanted, registrations_in(self.source, self.name))
        yield from map(self.with_tests, filter(wanted, flags_in(self.source, self.name)))
        for test in self.tests:
            with contextlib.suppress(*_UNREADABLE):
                each = _Test(self, test)
                yield from each.skips(wanted)
                # Tracing parameters is most of the cost, and few files mark any.
                yield from each.marks(wanted) if "marks" in self.source.text else ()

    def with_tests(self, flag: Skip) -> Skip:
        stopped: list[str] = []
        for each in (_Test(self, test) for test in self.tests):
            stopped += ids_of(each.item, each.parameters, flagged_by(flag, each.item))
        return replace(flag, tests=tuple(stopped))


class _Test:
    def __init__(self, file: _File, test: NodeId) -> None:
        self._file = file
        # The tests of a file share what is traced, but not the budget.
        file.trace.steps = 0
        self.item = Item(file.source, test, file.trace)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.item)

    def skips(self, wanted: Wanted) -> Iterator[Skip]:
        item = self.item
        yield from filter(wanted, decorators_of(item))
        for skip, conditions in calls_of(item):
            if not wanted(skip):
                continue
            guard = guard_of(item, self.parameters, () if skip.extent else conditions)
            if self.is_among(guard):
                stops_all = not ids_of(item, self.parameters, lambda case: not guard(case))  # noqa: B023
                yield (
                    skip if stops_all else replace(skip, tests=ids_of(item, self.parameters, guard))
                )

    def marks(self, wanted: Wanted) -> Iterator[Skip]:
        return filter(wanted, parameter_marks_of(self.item, self.parameters))

    def is_among(self, stops: Callable[[Case], bool]) -> bool:
        asked = self.item.test.parameters
        if asked is None:
            return bool(ids_of(self.item, self.parameters, stops))
        return any(map(stops, self.parameters.matching(asked)))

    def extent(self, skip: Skip) -> str:
        item = self.item
        classes = [each for each in item.classes if isinstance(each, Class)]
        if skip.extent:
            return skip.extent
        if classes and item.function.node not in classes[0].node.body:
            return "every class that inherits the test"
        if skip.tests:
            return "other tests too" if self._is_shared(skip) else ""
        one_of_many = item.test.parameters is not None and self.parameters.count > 1
        return "all of the test's parameters" if one_of_many else ""

    def _is_shared(self, skip: Skip) -> bool:
        file, function = self._file, self.item.function
        if skip.site.source is function.frame.source and contains(function.node, skip.site.node):
            return False
        others = (_Test(file, test) for test in file.tests if test.base != self.item.test.base)
        return skip.site.source is not file.source or any(
            any(other.marks(lambda mark: mark.site == skip.site)) for other in others
        )
