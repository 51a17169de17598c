"""Waivers in a test's source: skips and expected failures that name an OOM or a bug."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs._repository import Repository, is_test_module, python_files
from oomedic.knobs._trace.cases import Parameters
from oomedic.knobs._trace.fixtures import Item, tests_in
from oomedic.knobs._trace.frames import ExhaustedError, Trace
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers.mark_removal import without_mark
from oomedic.waivers.marks import Mark, is_own_parameter, marks_of
from oomedic.waivers.reason import names_any_bug, names_bug, names_oom
from oomedic.waivers.waiver import KeptWaiver, Lifted, Waiver

_UNREADABLE = (InputError, ExhaustedError, RecursionError)
_MAY_SKIP = re.compile(rb"(?i)skip|xfail")
_MAY_NAME = re.compile(rb"(?i)(?<![a-z])oom|out.?of.?\w* ?memory|https?://|bug|issue|#\d")
# A condition on these is a hardware floor, even if its reason speaks of an OOM.
_FLOOR = re.compile(r"(?i)mem|vram|device_count|gpu_count|num_gpus|world_size")
_GPU = re.compile(r"(?<![A-Za-z\d])(?:G?[ABHLTV]\d{1,3}[A-Z]?|GH200|MI\d{3}X?)(?![A-Za-z\d])")
_MAX_MARKS = 100


def list_marks(tree: Tree, config: Config) -> list[Waiver]:
    found: dict[Waiver, None] = {}
    # TensorRT-LLM's unit tests lie beside the root of its integration tests.
    top = config.tests.root.removesuffix("/integration/defs")
    for path in filter(is_test_module, python_files(tree, top)):
        file = posixpath.relpath(f"/{path}", f"/{config.tests.root}")
        for mark in _marks_in_file(tree, config, path, file):
            if names_any_bug(mark.reason) or (
                _names_oom(mark) and not _FLOOR.search(mark.condition)
            ):
                found |= dict.fromkeys(mark.waiver(file, case) for case in mark.cases or [None])
    return sorted(found, key=lambda waiver: (waiver.path, waiver.line))


def lift_marks(
    tree: Tree,
    config: Config,
    test: NodeId,
    platforms: Sequence[str],
    bugs: Sequence[str],
    wider: bool,
) -> Lifted:
    def judged() -> list[tuple[Mark, KeptWaiver | None]]:
        return list(_judged(tree, config, test, platforms, bugs, wider))

    first = remaining = judged()
    # One at a time, since each cut moves the others.
    for _ in range(_MAX_MARKS):
        mark = next((mark for mark, kept in remaining if not kept), None)
        if not mark:
            break
        tree.write(mark.site.path, without_mark(mark))
        remaining = judged()
    freed = (
        mark.waiver(test.path, c).test
        for mark, kept in first
        if not kept
        for c in mark.cases
        if len(mark.cases) > 1
    )
    return Lifted(
        also_unwaived=tuple(other for other in dict.fromkeys(freed) if not test.covers(other)),
        removed=tuple(_waiver(mark, test) for mark, kept in first if not kept),
        kept=tuple(kept for _, kept in first if kept),
    )


def _judged(
    tree: Tree,
    config: Config,
    test: NodeId,
    platforms: Sequence[str],
    bugs: Sequence[str],
    wider: bool,
) -> Iterator[tuple[Mark, KeptWaiver | None]]:
    """Each mark that is about this OOM, and why it stays if it does."""
    # A test that cannot be read has no mark that could be cut safely.
    with contextlib.suppress(*_UNREADABLE):
        repository = Repository(tree, config, test)
        item = Item(repository.test_source, test, Trace(repository))
        for mark in list(marks_of(item)):
            about_bug = names_bug(mark.reason, bugs)
            if not about_bug and (not _names_oom(mark) or _FLOOR.search(mark.condition)):
                continue
            kept = None
            if other := _other_platform(mark, platforms):
                kept = KeptWaiver(waiver=_waiver(mark, test), why=f"{other} was not verified")
            elif not wider and (extent := _extent(mark, item)):
                why = f"it covers {extent}"
                kept = KeptWaiver(waiver=_waiver(mark, test), why=why, still_applies=True)
            yield mark, kept


def _waiver(mark: Mark, test: NodeId) -> Waiver:
    only = mark.cases[0] if len(mark.cases) == 1 else None
    return mark.waiver(
        test.path, only if test.parameters is None or not mark.param else test.parameters
    )


def _names_oom(mark: Mark) -> bool:
    return names_oom(mark.reason) or "MemoryError" in mark.raises


def _other_platform(mark: Mark, platforms: Sequence[str]) -> str | None:
    """A conditional skip that names its GPUs is scoped to them, as a line of `waives.txt` is."""
    text = f"{mark.condition.upper()} {mark.reason}" if mark.condition else ""
    named = dict.fromkeys(_GPU.findall(text))
    verified = {gpu for platform in platforms for gpu in _GPU.findall(platform.upper())}
    missing = [gpu for gpu in named if gpu not in verified]
    return " and ".join(missing) if missing and verified else None


def _extent(mark: Mark, item: Item) -> str:
    if mark.extent:
        return mark.extent
    if mark.param:
        return (
            "" if is_own_parameter(mark, item) or not _is_shared(mark, item) else "other tests too"
        )
    one_of_many = item.test.parameters is not None and Parameters(item).count > 1
    return "all of the test's parameters" if one_of_many else ""


def _is_shared(mark: Mark, item: Item) -> bool:
    source, repository = item.site.source, item.trace.repository
    if mark.site.source is not source:
        return True
    for classes, function in tests_in(source, item.trace):
        other = NodeId(item.test.path, classes, function)
        if other != replace(item.test, parameters=None):
            marks = marks_of(Item(source, other, Trace(repository)))
            if any(each.param is mark.param for each in marks):
                return True
    return False


def _marks_in_file(tree: Tree, config: Config, path: str, file: str) -> Iterator[Mark]:
    with contextlib.suppress(*_UNREADABLE):
        content = tree.read(path)
        if not (_MAY_SKIP.search(content) and _MAY_NAME.search(content)):
            return
        repository = Repository(tree, config, NodeId(file, (), "test"))
        source, trace = repository.test_source, Trace(repository)
        for classes, function in list(tests_in(source, trace)):
            with contextlib.suppress(*_UNREADABLE):
                yield from marks_of(
                    Item(source, NodeId(file, classes, function), Trace(repository))
                )
