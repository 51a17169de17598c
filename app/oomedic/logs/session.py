"""A session: one run of pytest or unittest in a log, and what happened to its tests."""

from collections import Counter, deque
from dataclasses import dataclass, field

from oomedic.logs.hit import Hit
from oomedic.logs.progress import Progress
from oomedic.logs.pytest_lines import FAILING, Mention, title_of

MAX_AFTER = 200
MAX_CASES = 5000
_MAX_HITS_OF_A_TEST = 8
_MAX_STRAY_HITS = 200
_MAX_REPEATS = 256
_MAX_WORKERS = 128
# Lines as close as this tell of one OOM, unless their figures differ.
NEAR = 40


@dataclass
class Allowance:
    """What the sessions of one log may still hold, so that no log fills the memory."""

    hits: int = 4000
    # In bytes.
    cases: int = 16 * 2**20
    earlier_tests: int = 16 * 2**20


@dataclass
class Case:
    """A test by its id, or a traceback by its title."""

    name: str
    line: int
    failed: bool | None = None
    # pytest lists errors in set-up and teardown apart from failures.
    errored: bool = False
    hits: list[Hit] = field(default_factory=list)
    # The earlier tests, one to a line.
    after: str = ""
    # The test's file, as its traceback names it.
    path: str | None = None
    # For a traceback: the test that it turned out to be of.
    test: "Case | None" = None
    # The log shows why it failed.
    explained: bool = False
    lost_server: bool = False
    lost_process: bool = False
    after_files: tuple[str, ...] = ()

    def take(self, hit: Hit) -> None:
        """Adds a hit, or joins it to the one that tells of the same OOM."""
        for index, known in enumerate(self.hits):
            if known.agrees(hit):
                first, second = (known, hit) if known.line <= hit.line else (hit, known)
                first.absorb(second)
                self.hits[index] = first
                return
        self.hits.append(hit)


class Session:
    def __init__(self, allowance: Allowance, parent: Case | None = None) -> None:
        # The test that started this session, as TensorRT-LLM's wrapper of unit tests does.
        self.parent = parent
        self.cases: dict[str, Case] = {}
        self.tracebacks: list[Case] = []
        # Hits that came while no test was known to run.
        self.stray: list[Hit] = []
        # None until the session's last line.
        self.passed: bool | None = None
        # How many tests passed, by pytest's last line.
        self.passes: int | None = None
        # It began with pytest's banner.
        self.announced = False
        # Other programs wrote to the log meanwhile, so no line says anything of the next.
        self.interleaved = False
        self.progress = Progress()
        self.in_traceback = False
        # In a part of the report that tells of tests that did not fail.
        self.muted = False
        self.running: str | None = None
        # Without `-v`, progress names only the files.
        self.files: list[str] = []
        # The tests have run, and pytest is reporting on them.
        self.finished = False
        # Under `--tb=line` failures have no title. They stand in the order of the summary.
        self.listing = False
        self.listed: list[Case] = []
        # Takes what the lines of no known test say of lost servers.
        self.nobody = Case("", 0)
        self._reporting: Case | None = None
        self._allowance = allowance
        self._earlier: dict[str | None, deque[str]] = {}
        self._parallel = False
        self._repeats: Counter[tuple[int, str]] = Counter()

    @property
    def empty(self) -> bool:
        return not (self.cases or self.tracebacks or self.listed or self.stray)

    @property
    def is_own_run(self) -> bool:
        """Whether its start was seen, so that it is more than what followed the last run."""
        return self.announced or self.progress.is_unittest or bool(self.progress.script)

    def owner(self, line: int) -> Case | None:
        """The test to which the log's present lines belong."""
        return self.case(self.running, line) if self.running else self._reporting

    def mention(self, mention: Mention, line: int) -> None:
        if mention.worker:
            self._finish_in_parallel(mention, line)
        elif mention.reported:
            self.enter_part()
            if mention.status in FAILING:
                self._reporting = self._fail(mention.test, mention.status, line)
                self._reporting.explained |= bool(mention.rest) and not mention.rest.endswith("...")
        elif not self._parallel and (mention.status or not self._is_only_named(mention.test)):
            self.enter_part()
            self.running = mention.test
            self.remember(None, mention.test)
            if mention.status:
                self.finish(mention.status, line)

    def finish(self, status: str, line: int) -> None:
        if not self.running:
            return
        if status in FAILING:
            # What its teardown prints is still its own.
            self._fail(self.running, status, line)
            return
        if case := self.cases.get(self.running):
            # Any FAILED so far was the test's own output.
            case.failed = False
        if status == "SKIPPED" and self._earlier[None]:
            self._earlier[None].pop()
        self.enter_part()

    def enter_part(self, *, muted: bool = False) -> None:
        case = self.cases.get(self.running or "")
        # The run went on, so the test did not bring it down. A failure is reported later.
        if case and case.failed is None:
            case.failed = False
        self.running, self._reporting, self.in_traceback, self.muted = None, None, False, muted
        self.listing = False

    def enter_file(self, path: str) -> None:
        # Some plugins print a traceback at once, and then go on with the run.
        self.enter_part()
        if path not in self.files[-1:]:
            self.files = [*self.files[-MAX_AFTER:], path]

    def list_failure(self, line: int, *, last: bool) -> None:
        """A failure ends with its one line, before which newer versions of pytest print more."""
        if not self._reporting or self._reporting.explained:
            self._reporting, self.in_traceback = Case("", line), True
            if len(self.listed) < MAX_CASES and self._spend_case(self._reporting):
                self.listed.append(self._reporting)
        self._reporting.explained = last

    def enter_traceback(self, traceback: Case) -> None:
        self.enter_part(muted=self.muted)
        if not self.muted:
            self._reporting, self.in_traceback = traceback, True
            if len(self.tracebacks) < MAX_CASES and self._spend_case(traceback):
                self.tracebacks.append(traceback)

    def wants(self, rule: str, line: int) -> bool:
        """A program that prints its OOM in a loop has nothing new to say after a while."""
        return self._repeats[id(self.owner(line)), rule] < _MAX_REPEATS

    def add(self, hit: Hit) -> None:
        owner = self.owner(hit.line)
        if len(self._repeats) > MAX_CASES:
            self._repeats.clear()
        self._repeats[id(owner), hit.rule] += 1
        hits = owner.hits if owner else self.stray
        if self.files and not (owner or self.finished):
            hit.file = self.files[-1]
        if not (owner or self.finished or self.progress.has_report):
            hit.step = self.progress.current
            hit.step.has_hits = True
        for known in reversed(hits):
            near = owner or hit.line - known.line <= NEAR or known.figures == hit.figures
            if near and (known.file, known.step) == (hit.file, hit.step) and known.agrees(hit):
                known.absorb(hit)
                return
        if len(hits) >= (_MAX_HITS_OF_A_TEST if owner else _MAX_STRAY_HITS):
            # The last OOM is the likeliest to have been fatal.
            hits[-1] = hits[-1] if hits[-1].raised else hit
        elif self._allowance.hits:
            self._allowance.hits -= 1
            hits.append(hit)

    def _is_only_named(self, test: str) -> bool:
        """The summary of warnings names tests, and a test's own output may name it."""
        return self.muted or bool(self._reporting and self._reporting.name == title_of(test))

    def _finish_in_parallel(self, mention: Mention, line: int) -> None:
        if not self._parallel and (case := self.cases.pop(self.running or "", None)):
            # xdist names a test when it hands it out, so that was not the only one running.
            self.stray += case.hits
        self._parallel = True
        self.enter_part()
        if mention.status != "SKIPPED":
            self.remember(mention.worker, mention.test)
        if mention.status in FAILING:
            self._fail(mention.test, mention.status, line, mention.worker)

    def remember(self, worker: str | None, test: str) -> None:
        if worker not in self._earlier and len(self._earlier) >= _MAX_WORKERS:
            self._earlier.clear()
        earlier = self._earlier.setdefault(worker, deque(maxlen=MAX_AFTER + 1))
        if not earlier or earlier[-1] != test:
            earlier.append(test)

    def _fail(self, test: str, status: str | None, line: int, worker: str | None = None) -> Case:
        case = self.case(test, line, worker)
        case.errored = status == "ERROR" and (case.errored or not case.failed)
        case.failed = True
        return case

    def case(self, test: str, line: int, worker: str | None = None) -> Case:
        if test in self.cases:
            return self.cases[test]
        case = Case(test, line)
        earlier = [] if self._parallel and not worker else list(self._earlier.get(worker, ()))
        if test in earlier and self._allowance.earlier_tests > 0:
            case.after = "\n".join(earlier[: earlier.index(test)])
            self._allowance.earlier_tests -= len(case.after)
        elif (file := test.partition("::")[0]) in self.files and self._allowance.earlier_tests > 0:
            case.after_files = tuple(self.files[: self.files.index(file) + 1])
            self._allowance.earlier_tests -= sum(map(len, case.after_files))
        if self._spend_case(case):
            self.cases[test] = case
        return case

    def _spend_case(self, case: Case) -> bool:
        self._allowance.cases -= len(case.name) + 400
        return self._allowance.cases >= 0
