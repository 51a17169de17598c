"""The lab of a real runner: it patches a copy, runs the trial and keeps the budgets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions

from oomedic.config import Config
from oomedic.diagnosis.lab import BudgetSpent, Thresholds
from oomedic.errors import InputError
from oomedic.knobs import find_knobs
from oomedic.knobs.knob import Knobs
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Applied, Remedy
from oomedic.records.trial import Observation, Purpose, Trial
from oomedic.remedies import apply_remedy, needs_rebuild
from oomedic.tree import Tree
from oomedic.waivers import lift_for_trial
from oomedic_worker.investigation.bench import Bench
from oomedic_worker.investigation.copies import Copies
from oomedic_worker.investigation.fixer import run_fixer
from oomedic_worker.investigation.journal import Journal, fingerprint
from oomedic_worker.investigation.meters import Meter
from oomedic_worker.investigation.processes.environment import lasting_variables
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import Exposed, SetupError

# Another release may measure differently. A checkout that is not installed has none.
_RELEASE = {each.version for each in distributions(name="oomedic")}


@dataclass(frozen=True)
class Station:
    """Where an investigation runs, and who watches it."""

    runner: Runner
    meter: Meter
    copies: Copies
    journal: Journal
    on_trial: Callable[[Trial], None] | None = None
    cancelled: Callable[[], bool] | None = None
    # What earlier investigations measured at older commits.
    measured: Sequence[Trial] = ()


class RunnerLab:
    def __init__(self, job: Job, config: Config, station: Station) -> None:
        self._job = job
        self._config = config
        self._station = station
        self._knobs: dict[object, Knobs] = {}
        self._collected: dict[tuple[str, str], bool] = {}
        self.trials: list[Trial] = []
        capacity = min(device.capacity_bytes for device in station.meter.devices)
        self.thresholds = Thresholds(
            capacity=capacity,
            headroom=round(capacity * config.search.headroom),
            noise_floor=round(capacity * config.search.noise_floor),
            passes=config.search.passes,
        )
        self._minutes = config.search.max_minutes
        if job.max_minutes is not None:
            self._minutes = min(self._minutes, job.max_minutes)
        self._bench = Bench(
            job,
            config,
            station.copies,
            station.runner,
            logs=station.journal.folder,
            seconds_left=self._seconds_left,
            cancelled=station.cancelled,
        )
        self._measured = {trial.key: trial for trial in station.measured if trial.key}
        # With the question and the installed packages, this is all that an answer depends on.
        kinds = [device.model_copy(update={"uuid": None}) for device in station.meter.devices]
        self._setting = (
            self._bench.ci_job.config_at(job.commit).tests,
            (config.log_rules, config.pool, self.thresholds, job.platform, kinds),
            (station.runner.wrapper, station.runner.setup, lasting_variables(station.runner)),
        )

    def require_test(self, commit: str) -> str | None:
        """Raises for an unknown test. If only pytest knows it, says why it has no knobs."""
        try:
            find_knobs(self.tree(commit), self._config, self._node(None))
        except InputError as error:
            try:
                known = self._collects(self._job.test, commit)
            except BudgetSpent as spent:
                raise SetupError(f"the set-up did not finish: {spent}") from None
            if not known:
                raise
            return str(error)
        return None

    def tree(self, commit: str | None = None) -> Tree:
        return Tree(self._station.copies.path(commit or self._job.commit))

    def patch(
        self, remedy: Remedy, commit: str | None = None, subject: str | None = None
    ) -> tuple[Tree, Applied]:
        tree = self.tree(commit)
        return tree, apply_remedy(remedy, tree, self._config, self._node(subject))

    def edit(self, remedy: Remedy) -> Applied:
        return self.patch(remedy)[1]

    def knobs(self, remedy: Remedy, commit: str | None = None, subject: str | None = None) -> Knobs:
        edited = bool(remedy.settings or remedy.diff)
        node, platforms = self._node(subject), remedy.platforms
        key = (commit or self._job.commit, node, platforms, edited and remedy.model_dump_json())
        if key not in self._knobs:
            tree = self.patch(remedy, commit, subject)[0] if edited else self.tree(commit)
            try:
                self._knobs[key] = find_knobs(tree, self._config, node, platforms=platforms)
            except InputError:
                self._knobs[key] = Knobs(engine=self._config.engine, knobs=())
        return self._knobs[key]

    def has_test(self, test: str, commit: str | None = None) -> bool:
        tree = self.tree(commit)
        try:
            node = NodeId.parse(test)
        except InputError:
            return False
        if not tree.exists(self._config.test_path(node)):
            return False
        try:
            find_knobs(tree, self._config, node)
        except InputError:
            return self._collects(test, commit or self._job.commit)
        return True

    def run(
        self,
        purpose: Purpose,
        remedy: Remedy,
        *,
        commit: str | None = None,
        tests: Sequence[str] | None = None,
        subject: str | None = None,
    ) -> Trial:
        commit, tests = commit or self._job.commit, tuple(tests or [subject or self._job.test])
        tree, applied = self.patch(remedy, commit, subject)
        lift_for_trial(
            tree,
            self._config,
            self._node(subject),
            applied.waivers,
            platforms=remedy.platforms,
            bugs=remedy.bugs,
        )
        station, number = self._station, len(self.trials) + 1
        question = fingerprint(purpose, commit, tests, remedy, tree.diff(), self._setting)
        trial = station.journal.recall(number, question)
        if trial is None:
            key = self._key(commit, tests, tree)
            reused = self._reuse(number, key)
            rebuild = needs_rebuild(remedy)
            seen = reused or self._observe(number, commit, tests, tree, rebuild=rebuild)
            if seen.outcome == "error" and number == 1:
                # An unknown test or a wrong command is bad input, not a verdict.
                self._collect(tests[-1], commit)
            roomy = seen.memory is not None and seen.memory.has_headroom(self.thresholds.headroom)
            trial = Trial(
                **dict(seen),
                number=number,
                purpose=purpose,
                commit=commit,
                tests=tests,
                remedy=remedy,
                settings=remedy.settings,
                build_seconds=round(self._bench.builds.seconds, 3),
                safe=seen.outcome == "passed" and roomy,
                key=key if not reused and self._is_lasting(seen) else "",
                reused=reused is not None,
            )
            self._bench.builds.seconds = 0
            station.journal.record(question, trial)
        self.trials.append(trial)
        if station.on_trial:
            station.on_trial(trial)
        if trial.outcome == "timeout":
            self._seconds_left()
        return trial

    @property
    def measured_commits(self) -> set[str]:
        return {trial.commit for trial in self._measured.values()}

    @property
    def has_fixer(self) -> bool:
        return bool(self._station.runner.fixer)

    def ask_fixer(self, report: str) -> bytes | None:
        """Returns the diff of the runner's fixer, or None if it has none."""
        station, commit = self._station, self._job.commit
        if not self.has_fixer:
            return None
        log = station.journal.folder / "fixer.txt"
        return station.journal.remembered(
            fingerprint(commit, report, station.runner.fixer),
            lambda: run_fixer(
                station.copies, commit, report, station.runner, log, station.cancelled
            ),
        )

    def _key(self, commit: str, tests: Sequence[str], tree: Tree) -> str:
        """Returns a trial's key. The job's own commit always runs, and shows the environment."""
        own = (trial.environment for trial in self.trials if trial.commit == self._job.commit)
        environment = next(own, "")
        if commit == self._job.commit or not environment:
            return ""
        return fingerprint(commit, tests, tree.diff(), self._setting, environment, _RELEASE)

    def _reuse(self, number: int, key: str) -> Observation | None:
        """Answers once: a check that asks again wants another sample."""
        earlier = self._measured.pop(key, None)
        if earlier is None:
            return None
        self._station.journal.begin(number)
        seen = {name: getattr(earlier, name) for name in Observation.model_fields}
        return Observation(**seen | {"seconds": 0, "files": {}})

    def _is_lasting(self, seen: Observation) -> bool:
        """Returns whether the code alone decided it, and no passing fault of the machine."""
        memory = seen.memory
        return (
            seen.outcome in ("passed", "oom", "starved")
            and memory is not None
            and not (memory.incomplete or memory.foreign_code)
            and memory.others_bytes <= self.thresholds.noise_floor
        )

    def _observe(
        self, number: int, commit: str, tests: Sequence[str], tree: Tree, *, rebuild: bool
    ) -> Observation:
        station, most = self._station, self._config.search.max_trials
        if number > most:
            raise BudgetSpent(f"its budget of {most} trial{'s' * (most > 1)} ran out")
        with self._building(essential=commit == self._job.commit and not rebuild):
            folder = station.journal.begin(number)
            return self._bench.run(tests, commit, tree, station.meter, folder, rebuild=rebuild)

    def _seconds_left(self) -> float:
        spent = sum(trial.seconds + trial.build_seconds for trial in self.trials)
        left = self._minutes * 60 - spent - self._bench.builds.seconds
        if left <= 0:
            raise BudgetSpent(f"its budget of {self._minutes:.3g} minutes ran out")
        return left

    @contextmanager
    def _building(self, *, essential: bool) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            self._seconds_left()
            if essential:
                raise
            # An older commit or a patch that does not build costs a check, not the investigation.
            raise InputError(str(error)) from None

    def _collect(self, test: str, commit: str) -> tuple[str, ...]:
        with self._building(essential=commit == self._job.commit):
            return self._bench.collect(test, commit).tests

    def _collects(self, test: str, commit: str) -> bool:
        if (test, commit) not in self._collected:
            try:
                self._collected[test, commit] = bool(self._collect(test, commit))
            except Exposed:
                raise
            except InputError:
                self._collected[test, commit] = False
        return self._collected[test, commit]

    def _node(self, subject: str | None) -> NodeId:
        return NodeId.parse(subject or self._job.test)
