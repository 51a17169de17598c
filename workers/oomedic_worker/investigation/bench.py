"""Runs a commit's tests as CI would: in that commit's own build, with the failed job's command."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.trial import Observation
from oomedic.tree import Tree
from oomedic_worker.investigation.builds import Builds
from oomedic_worker.investigation.ci_job import CiJob
from oomedic_worker.investigation.copies import Copies
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.investigation.meters import Meter, hold_devices
from oomedic_worker.investigation.meters.meter import ProbeStalledError
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import Collected, collect, run_trial


class Bench:
    def __init__(
        self,
        job: Job,
        config: Config,
        copies: Copies,
        runner: Runner,
        *,
        logs: Path,
        seconds_left: Callable[[], float] = lambda: math.inf,
        cancelled: Callable[[], bool] | None = None,
    ) -> None:
        """The job's commit is a full SHA. `logs` gets the output of the set-up commands."""
        self._copies, self._runner, self._platform = copies, runner, job.platform
        self._seconds_left, self._cancelled = seconds_left, cancelled
        self.ci_job = CiJob(job, config)
        self.builds = Builds(
            copies, runner, main=job.commit, platform=job.platform, logs=logs, cancelled=cancelled
        )

    def collect(self, test: str, commit: str) -> Collected:
        while True:
            config, tree = self.ci_job.config_at(commit), Tree(self._copies.path(commit))
            checkout = self._checkout(commit, tree, config, rebuild=False)
            try:
                return collect(
                    checkout,
                    config,
                    test,
                    runner=self._runner,
                    platform=self._platform,
                    cancelled=self._cancelled,
                )
            except InputError as error:
                if not self.ci_job.drop_refused(commit, str(error)):
                    raise

    def run(
        self,
        tests: Sequence[str],
        commit: str,
        tree: Tree,
        meter: Meter,
        folder: Path,
        *,
        rebuild: bool,
    ) -> Observation:
        """Holds the devices for the trial, and not while its commit is built."""
        while True:
            config = self.ci_job.config_at(commit)
            checkout = self._checkout(commit, tree, config, rebuild=rebuild)
            deadline = min(config.tests.timeout_minutes * 60 * len(tests), self._seconds_left())
            with hold_devices(meter, self._cancelled), suppress(ProbeStalledError):
                meter.wait_until_idle(self._cancelled)
                seen = run_trial(
                    checkout,
                    config,
                    tests,
                    runner=self._runner,
                    meter=meter,
                    platform=self._platform,
                    folder=folder,
                    deadline_seconds=deadline,
                    cancelled=self._cancelled,
                )
                if seen.outcome != "error" or not self.ci_job.drop_refused(commit, seen.reason):
                    return seen
            remove_folder(folder)

    def _checkout(self, commit: str, tree: Tree, config: Config, *, rebuild: bool) -> Path:
        seconds = self._seconds_left()
        return self.builds.checkout(commit, tree, config, rebuild=rebuild, seconds=seconds)
