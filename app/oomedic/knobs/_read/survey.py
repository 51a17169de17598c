"""Traces a test for each of its parameters, and sums up what it sets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from oomedic.config import Config
from oomedic.engines import ENGINES, Spec, detect_engine, is_serving
from oomedic.errors import InputError
from oomedic.knobs._catalogue import PACKAGES, SERVERS, Catalogue
from oomedic.knobs._read.recording import Recording
from oomedic.knobs._read.setting import Holder, RefusedError, Setting
from oomedic.knobs._read.signatures import defined_at, signature
from oomedic.knobs._repository import Repository
from oomedic.knobs._source import Site, Source
from oomedic.knobs._trace.cases import Case, Parameters, case_id
from oomedic.knobs._trace.fixtures import Item, Run
from oomedic.knobs._trace.frames import ExhaustedError, Trace
from oomedic.knobs._trace.values import ABSENT, HOLE, Const, Instance, Mapping, Value, clone
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

# How many of a test's parameter sets are traced when its id names none.
_MAX_CASES = 64
_STEPS = 12_000
_FILE_ARGUMENT = re.compile(r"(?<!tmp_)(file|path|ya?ml)|config")


class _Reads:
    """Passes on to a recording only the names that are read."""

    def __init__(self, recording: Recording) -> None:
        self.read, self.count = recording.read, recording.count

    def called(self, call: Instance, trace: Trace, *, followed: bool) -> None: ...

    def compared(self, value: Value) -> None: ...


class Subject:
    """One test function, of one class."""

    def __init__(
        self, repository: Repository, source: Source, test: NodeId, catalogue: Catalogue
    ) -> None:
        self.repository, self.source = repository, source
        self.test = replace(test, parameters=None)
        self.catalogue = catalogue
        # Sees the constants that size the parameters, as `torch.rand(BATCH_SIZE)` does.
        self._collected = Recording(catalogue, Site(source, source.module))
        try:
            self.item = Item(source, self.test, Trace(repository, _Reads(self._collected)))
            self.parameters = Parameters(self.item)
            self.item.trace.observer = None
        except (ExhaustedError, RecursionError):
            site = Site(source, source.module)
            raise RefusedError(site, "the test's parameters are too many to trace") from None
        self.site = Site(self.item.function.frame.source, self.item.function.node)
        # The ids that pytest gave, where they are known better than they can be worked out.
        self.labels: dict[tuple[int, ...], str] = {}
        # Arguments that are known though no mark or fixture gives them.
        self.arguments: dict[str, Value] = {}
        self._recordings: dict[tuple[int, ...], Recording] = {}

    def values(self, case: Case, *, indirect: bool) -> dict[str, Value]:
        return {
            name: value
            for axis, row in zip(self.parameters.axes, case, strict=True)
            for name, value in zip(axis.names, row.values, strict=True)
            if (name in axis.indirect) == indirect
        }

    def record(self, case: Case) -> Recording:
        key = tuple(map(id, case))
        if key not in self._recordings:
            self._recordings[key] = self._trace(case)
        return self._recordings[key]

    def affordable(self, cases: list[Case], steps: int) -> Iterator[Case]:
        """All the cases until that many steps are spent, then only those that bring a new row."""
        seen: set[int] = set()
        spent = 0
        for case in cases:
            if spent < steps or (spent < 3 * steps and not seen.issuperset(map(id, case))):
                seen.update(map(id, case))
                spent += self.record(case).steps
                yield case

    def _trace(self, case: Case) -> Recording:
        recording = Recording(self.catalogue, self.site)
        recording.settings += [each for each in self._collected.settings if each.number]
        recording.reached |= {site for each in recording.settings for site in each.value.trail}
        trace = Trace(self.repository, recording)
        label = self.labels.get(tuple(map(id, case)), case_id(case))
        test = replace(self.test, parameters=HOLE if label and HOLE in label else label)
        direct, indirect = (
            {name: clone(value) for name, value in self.values(case, indirect=each).items()}
            for each in (False, True)
        )
        marks = [m for m in self.parameters.marks if not m.name.startswith("parametrize")]
        marks += [mark for row in case for mark in row.marks]
        try:
            item = Item(self.source, test, trace)
            run = Run(item, direct | self.arguments, indirect, list(map(clone, marks)))
            run.trace(self.parameters.wanted)
            recording.finish(trace)
        except (ExhaustedError, RecursionError):
            recording.blind = RefusedError(self.site, "the test is too long to trace to its end")
        recording.steps = trace.steps
        return recording


class Survey:
    """The test that was asked about, as the tree has it now."""

    def __init__(self, repository: Repository, test: NodeId, catalogue: Catalogue) -> None:
        self.repository, self.test, self.catalogue = repository, test, catalogue
        # The data file that this one parameter stands for.
        self.own_file: str | None = None
        self.subject = Subject(self.repository, self.repository.test_source, test, self.catalogue)
        self._settings: dict[str, list[Setting]] = {}
        self._neighbours: dict[NodeId, Subject | None] = {}
        parameters = self.subject.parameters
        if test.parameters is None:
            self.cases = list(self.subject.affordable(parameters.sample(_MAX_CASES), _STEPS))
        else:
            self.cases = parameters.matching(test.parameters)
            self.subject.labels = {tuple(map(id, case)): test.parameters for case in self.cases}
            self._find_own_file(test.parameters)

    @classmethod
    def of(cls, tree: Tree, config: Config, test: NodeId, sm: int | None = None) -> "Survey":
        repository = Repository(tree, config, test, sm)
        engine = config.engine or detect_engine(repository.test_source.text)
        survey = cls(repository, test, Catalogue(config, engine))
        # What the test starts can show that a knob's name means another engine's.
        catalogue = Catalogue(config, survey.engine)
        is_same = catalogue.specs == survey.catalogue.specs
        return survey if is_same else cls(repository, test, catalogue)

    def again(self) -> "Survey":
        """Returns the survey of the same test, with the edits made since."""
        old = self.repository
        return Survey(
            Repository(old.tree, old.config, self.test, old.sm), self.test, self.catalogue
        )

    def _find_own_file(self, label: str) -> None:
        """Where each config file is a case, the case is named after its file."""
        parameters = self.subject.parameters
        given = self.subject.values(self.cases[0], indirect=False)
        names = [name for name, value in given.items() if type(value) is Value]
        names += [name for name in parameters.unexplained() if _FILE_ARGUMENT.search(name)]
        if parameters.has_unseen and len(names) == 1:
            self.own_file = self.repository.data_file_named(label)
            if self.own_file:
                self.subject.arguments = {names[0]: Const(f"/{self.own_file}")}

    def neighbour(self, source: Source, test: NodeId) -> Subject | None:
        """Another test, or None if it cannot be traced."""
        if test not in self._neighbours:
            try:
                self._neighbours[test] = Subject(self.repository, source, test, self.catalogue)
            except (InputError, RefusedError):
                self._neighbours[test] = None
        return self._neighbours[test]

    @cached_property
    def recordings(self) -> list[Recording]:
        return [self.subject.record(case) for case in self.cases]

    @cached_property
    def holders(self) -> list[Holder]:
        return [holder for each in self.recordings for holder in each.holders]

    @cached_property
    def engine(self) -> str | None:
        if self.repository.config.engine:
            return self.repository.config.engine
        imported = detect_engine(self.repository.test_source.text)
        specs = [each.spec for recording in self.recordings for each in recording.settings]
        callees = [getattr(getattr(h.value, "callee", None), "name", "") for h in self.holders]
        clues = [
            *(spec.engine for spec in specs if not spec.generic),
            *(PACKAGES.get(name.partition(".")[0]) for name in callees),
            *(holder.engine for holder in self.holders),
            imported,
            *(detect_engine(holder.site.source.text) for holder in self.holders),
            *(engine for holder in self.holders for engine in self._of_helper(holder)),
            *(spec.engine for holder in self.holders for spec in self._accepted(holder)),
            *(spec.engine for spec in specs if self.holders),
        ]
        clues += [spec.engine for spec in specs if not is_serving(spec.engine)]
        return min(filter(None, clues), key=lambda name: ENGINES[name].layer, default=None)

    def _of_helper(self, holder: Holder) -> list[str | None]:
        """vLLM and TensorRT-LLM each have a `RemoteOpenAIServer`."""
        if holder.helper is None:
            return []
        home = defined_at(holder.helper.callee, self.repository)
        return [detect_engine(home.source.text) if home else SERVERS[holder.helper.name][0]]

    def _accepted(self, holder: Holder) -> list[Spec]:
        """The knobs that a holder's sections, or else its callee's parameters, point to."""
        callee = defined_at(getattr(holder.value, "callee", ABSENT), self.repository)
        given = holder.value.items if isinstance(holder.value, Mapping) else {}
        specs = [spec for spec in self.catalogue.specs if not spec.generic]
        return [
            spec
            for keys in (given, signature(callee).defaults)
            for spec in specs
            if (spec.section or spec.key) in keys
        ]

    def has(self, spec: Spec) -> bool:
        """Returns whether the test's engine, if any, has the knob."""
        is_general = spec.by_name and not is_serving(self.engine)
        return spec.engine == self.engine or is_general or bool(spec.taken_by)

    def written(self, spec: Spec) -> list[Setting]:
        """Returns the places that give the knob a value, largest first."""
        settings = [s for s in self.settings(spec) if s.number is not None or s.unresolved]
        return sorted(settings, key=lambda each: -(each.number or 0))

    def settings(self, spec: Spec) -> list[Setting]:
        """Each place that sets the knob, also to None or to something unresolved."""
        if spec.name not in self._settings:
            self._settings[spec.name] = self._settings_of(spec)
        return self._settings[spec.name]

    def _settings_of(self, spec: Spec) -> list[Setting]:
        every = [s for each in self.recordings for s in each.settings if s.spec.name == spec.name]
        started = any(holder.kind == "call" or holder.engine != "" for holder in self.holders)
        started = started and is_serving(self.engine)
        if spec.generic and not spec.declared and started and spec.engine != self.engine:
            return []
        firm = [each for each in every if not each.incidental]
        if not firm and started and not spec.by_name and spec.generic:
            return []
        if spec.by_name or not firm:
            resolved = [each for each in every if each.number is not None]
            firm = [*firm, *resolved] or every
        return list({each.place: each for each in reversed(firm)}.values())[::-1]
