"""Finds the other tests and parameters that a site bears on."""

from collections.abc import Iterator
from dataclasses import dataclass

from oomedic.knobs._read.leads import candidates, unreadable
from oomedic.knobs._read.recording import Recording
from oomedic.knobs._read.survey import Subject, Survey
from oomedic.knobs._source import Site
from oomedic.knobs._trace.cases import Case, case_id
from oomedic.knobs._trace.values import HOLE

_MAX_SIBLINGS = 256
_MAX_OTHER_CASES = 32
_STEPS = 12_000
_FIRST_LOOK = 8
_MAX_TRACED = 100
_MAX_STEPS = 40_000


@dataclass(frozen=True)
class Reader:
    subject: Subject
    cases: tuple[Case, ...]
    # Whether these are all of the test's parameters, as far as can be told.
    whole: bool

    @property
    def ids(self) -> list[str]:
        labels = [case_id(case) or HOLE for case in self.cases]
        base = self.subject.test.base
        if self.whole or any(HOLE in label for label in labels):
            return [base]
        return [f"{base}[{label}]" for label in labels]

    @property
    def count(self) -> int:
        """How many cases there are to run."""
        parameters = self.subject.parameters
        if parameters.has_unseen:
            return _MAX_SIBLINGS
        return parameters.count if self.whole else len(self.cases)

    @property
    def recordings(self) -> list[Recording]:
        return [self.subject.record(case) for case in self.cases]


def other_cases(survey: Survey) -> list[Case]:
    """The test's parameter sets that were not asked about."""
    if survey.test.parameters is None:
        return []
    asked = {tuple(map(id, case)) for case in survey.cases}
    sample = survey.subject.parameters.sample(_MAX_SIBLINGS)
    return [case for case in sample if tuple(map(id, case)) not in asked]


def has_other_cases(survey: Survey) -> bool:
    return survey.subject.parameters.has_unseen or bool(other_cases(survey))


def siblings(survey: Survey, site: Site) -> Reader | None:
    subject = survey.subject
    if site.path == survey.own_file:
        return None
    if subject.parameters.has_unseen:
        return Reader(subject, (), whole=True)
    traced = list(subject.affordable(other_cases(survey), _STEPS))
    cases = tuple(case for case in traced if site in subject.record(case).reached)
    sampled = len(traced) + len(survey.cases) < subject.parameters.count
    return Reader(subject, cases, whole=sampled) if cases else None


def _subjects(survey: Survey, site: Site) -> Iterator[Subject]:
    for source, test in candidates(survey, site):
        if subject := survey.neighbour(source, test):
            yield subject


def same_function(survey: Survey) -> list[str]:
    """The tests of other classes that inherit this test's function."""
    site = survey.subject.site
    return [each.test.base for each in _subjects(survey, site) if each.site == site]


def shares_row(survey: Survey, element: Site) -> bool:
    """Whether another test is parametrized by this element of a list."""
    axes = (axis for each in _subjects(survey, element) for axis in each.parameters.axes)
    return any(element in row.written.trail for axis in axes for row in axis.rows)


def strangers(survey: Survey, site: Site) -> Iterator[Reader]:
    spent = 0
    for count, subject in enumerate(_subjects(survey, site)):
        if count >= _MAX_TRACED or spent > _MAX_STEPS:
            # Naming a test that does not read the value costs a run; missing one hides a change.
            yield Reader(subject, (), whole=True)
            continue
        few = list(subject.affordable(subject.parameters.sample(_FIRST_LOOK), _STEPS // 8))
        hits = tuple(case for case in few if site in subject.record(case).reached)
        if hits and len(hits) < len(few) and subject.parameters.count <= _MAX_OTHER_CASES:
            few = subject.parameters.sample(_MAX_OTHER_CASES)
            hits = tuple(case for case in few if site in subject.record(case).reached)
        spent += sum(subject.record(case).steps for case in few)
        if hits:
            yield Reader(
                subject, hits, len(hits) == len(few) or len(few) < subject.parameters.count
            )


def readers(survey: Survey, site: Site) -> Iterator[Reader]:
    if own := siblings(survey, site):
        yield own
    yield from strangers(survey, site)


def reader_ids(survey: Survey, site: Site) -> tuple[str, ...]:
    """Returns what pytest must run: the readers, and the files that may hold more."""
    ids = [each for reader in readers(survey, site) for each in reader.ids]
    return tuple(dict.fromkeys((*ids, *unreadable(survey, site))))
