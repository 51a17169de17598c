"""Tells which other tests an addition would reach, and how to keep it from them."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

from oomedic.engines import Number
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._read import readers
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._source import FunctionNode, Site, contains, parameter_names
from oomedic.knobs._trace.cases import Case
from oomedic.knobs._trace.fixtures import is_unittest
from oomedic.knobs._trace.values import Class, Const, Value

# Up to this many other cases get an addition too and are run, as when a person makes it.
FEW_READERS = 8
# Up to this many do where nothing keeps it from them, as with a class's server.
MOST_READERS = 64
_FEW_CASES = 32
_MAX_COMPARED = 4096
_SKIPS = re.compile("skip|xfail|gpu|require", re.IGNORECASE)
Condition = Callable[[Patch], str | None]


def _always(patch: Patch) -> None:
    return None


@dataclass(frozen=True)
class Reach:
    """How code at a site comes to apply to the test."""

    # Gives the Python condition to put it under, if it needs one.
    condition: Condition
    # 0 for a site of the test's own, more for one that is shared.
    cost: int
    # How many other cases get it too.
    others: int = 0


class Scope:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._function = survey.subject.site
        self._reaches: dict[Site, Reach | None] = {}

    def in_body(self, site: Site) -> bool:
        node = self._function.node
        assert isinstance(node, FunctionNode)
        first, line = node.body[0], site.line
        return (
            site.path == self._function.path and contains(node, site.node) and line >= first.lineno
        )

    def distance(self, site: Site) -> tuple[bool, ...]:
        """Sorts the test's body first, then its class, its file's functions and its constants."""
        classes = [each for each in self._survey.subject.item.classes if isinstance(each, Class)]
        in_class = any(
            c.frame.source is site.source and contains(c.node, site.node) for c in classes[:1]
        )
        is_far = site.path != self._survey.repository.test_path
        return not self.in_body(site), not in_class, is_far, not site.stack

    def owns_row(self, element: Site) -> bool:
        """Whether an element of a parameter list is written out, and is this test's alone."""
        if element.stack or element.source.is_data or not self._is_listed(element):
            return False
        function = self._function
        if element.path == function.path and contains(function.node, element.node):
            return True
        return not readers.shares_row(self._survey, element)

    def _is_listed(self, element: Site) -> bool:
        statements = (n for n in element.source.module.body if contains(n, element.node))
        nodes = (node for statement in statements for node in ast.walk(statement))
        listed = any(element.node in getattr(node, "elts", ()) for node in nodes)
        return listed and self._survey.repository.is_test_code(element.path)

    def reach(self, site: Site) -> Reach | None:
        """None if other tests would get it too."""
        if site not in self._reaches:
            self._reaches[site] = self._reach(site)
        return self._reaches[site]

    def _reach(self, site: Site) -> Reach | None:
        survey = self._survey
        if not survey.repository.is_test_code(site.path):
            return None
        if self.in_body(site):
            return Reach(lambda patch: self.own_condition(patch, site), 0)
        if next(readers.readers(survey, site), None) is None:
            return Reach(_always, 1)
        root = site.stack[0] if len(site.stack) == 1 else None
        if root and root.role == "function" and site.path == root.function.path:
            return Reach(lambda patch: self._by_node(patch, root.function), 4)
        return None

    def plainly(
        self, site: Site, knob: str, most: int, value: Number | None = None
    ) -> Reach | None:
        """Returns the reach of code without a condition, if at most `most` other cases get it.

        None of them may set the knob, other than to the same `value` through this site.
        """
        if not self._survey.repository.is_test_code(site.path):
            return None
        others = 0
        for reader in readers.readers(self._survey, site):
            others += reader.count
            if others > most or (most <= FEW_READERS and self._may_not_run(reader)):
                return None
            settings = (s for r in reader.recordings for s in r.settings if s.spec.name == knob)
            if any(site not in s.value.trail or s.number != value for s in settings):
                return None
            # One that was not traced might pass the same keyword.
            if not reader.cases and "**" in site.code:
                return None
        return Reach(_always, 0, others)

    def _may_not_run(self, reader: readers.Reader) -> bool:
        """A case that a trial skips proves nothing, so it is better left alone."""
        repository, function = self._survey.repository, reader.subject.site
        waived = b"".join(map(repository.content, repository.config.waivers.files or ()))
        names = (each.rpartition("::")[2].encode() for each in reader.ids)
        marks = [mark for case in reader.cases for row in case for mark in row.marks]
        if reader.subject is not self._survey.subject:
            marks += reader.subject.parameters.marks
        return (
            any(name in waived for name in names)
            or any(_SKIPS.search(mark.name) for mark in marks)
            or ".skip" in function.code
        )

    def own_condition(self, patch: Patch, site: Site | None = None) -> str | None:
        """A condition for the test's body that its other parameters and subclasses fail."""
        survey, terms = self._survey, []
        for reader in readers.strangers(survey, self._function):
            if reader.subject.site != self._function and reader.cases:
                raise RefusedError(self._function, f"{reader.ids[0]} calls this test")
        if heirs(survey):
            receiver = parameter_names(survey.subject.item.function.node)[0]
            name = quoted(survey.test.classes[-1], self._function.source)
            terms.append(f"type({receiver}).__name__ == {name}")
        others = readers.other_cases(survey)
        if site and len(others) < _FEW_CASES:
            others = [case for case in others if site in survey.subject.record(case).reached]
        # Parameters from a hook are unseen, so only the id tells them apart.
        unseen = survey.subject.parameters.has_unseen
        if others or unseen:
            terms.append((not unseen and self._by_arguments(others)) or self._by_id(patch))
        return " and ".join(terms) or None

    def _by_arguments(self, others: list[Case]) -> str | None:
        subject, node = self._survey.subject, self._function.node
        assert isinstance(node, FunctionNode)
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        changed = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        own = subject.values(self._survey.cases[0], indirect=False)
        if subject.parameters.count > _MAX_COMPARED:
            return None
        if len(others) >= _FEW_CASES:
            others = [case for case in subject.parameters.every() if case != self._survey.cases[0]]
        rivals = [subject.values(case, indirect=False) for case in others]
        usable = [
            name
            for name in parameter_names(node)
            if name not in changed and all(_is_literal(each.get(name)) for each in (own, *rivals))
        ]
        chosen = []
        while rivals and usable and len(self._survey.cases) == 1:
            alike = {n: [r for r in rivals if _plain(r[n]) == _plain(own[n])] for n in usable}
            best = min(usable, key=lambda name: len(alike[name]))
            chosen.append(best)
            usable.remove(best)
            rivals = alike[best]
        if rivals or len(chosen) > 4:
            return None
        return " and ".join(self._test_of(name, _plain(own[name]), others) for name in chosen)

    def _test_of(self, name: str, value: object, others: list[Case]) -> str:
        subject = self._survey.subject
        kinds = {type(_plain(subject.values(case, indirect=False)[name])) for case in others}
        if isinstance(value, bool) and kinds == {bool}:
            return name if value else f"not {name}"
        if value is None or isinstance(value, bool):
            return f"{name} is {value}"
        source = self._function.source
        return f"{name} == {quoted(value, source) if isinstance(value, str) else value}"

    def _by_id(self, patch: Patch) -> str:
        patch.add_parameter(self._function, "request")
        label = quoted(self._survey.test.parameters or "", self._function.source)
        return f"request.node.callspec.id == {label}"

    def _by_node(self, patch: Patch, fixture: Site) -> str:
        patch.add_parameter(fixture, "request")
        test = self._survey.test
        # pytest's ids are relative to its own root, so only their end is certain.
        ending = str(test)[len(test.path) - len(test.path.rpartition("/")[2]) :]
        if test.parameters is None and self._survey.subject.parameters.axes:
            return f"{quoted(f'{ending}[', fixture.source)} in request.node.nodeid"
        return f"request.node.nodeid.endswith({quoted(ending, fixture.source)})"

    @property
    def is_unittest(self) -> bool:
        return is_unittest(self._survey.subject.item.classes)


def heirs(survey: Survey) -> list[str]:
    """The other classes' tests that are this very function."""
    return readers.same_function(survey) if survey.test.classes else []


def _is_literal(value: Value | None) -> bool:
    return isinstance(value, Const) and isinstance(value.value, str | int | float | None)


def _plain(value: Value) -> object:
    return getattr(value, "value", None)
