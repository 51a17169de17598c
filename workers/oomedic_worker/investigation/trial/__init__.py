"""Runs a repository's code: its set-up, the collection of a test, and one trial."""

import math
import shlex
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError, OomedicError
from oomedic.records.trial import Observation
from oomedic_worker.investigation.meters import Meter
from oomedic_worker.investigation.meters.journals import read_journals
from oomedic_worker.investigation.processes import Cancelled
from oomedic_worker.investigation.processes.environment import known_secrets
from oomedic_worker.investigation.processes.orphans import end_orphans
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial.isolation import Exposed
from oomedic_worker.investigation.trial.items import read_session
from oomedic_worker.investigation.trial.launch import Launch, scratch_folder
from oomedic_worker.investigation.trial.log import excerpt, last_words
from oomedic_worker.investigation.trial.observe import observe
from oomedic_worker.investigation.trial.outcome import describe, why_not_run

__all__ = [
    "Cancelled",
    "Collected",
    "Exposed",
    "SetupError",
    "collect",
    "end_orphans",
    "run_setup",
    "run_trial",
    "why_exposed",
]

_CHECK_SECONDS = 120


class SetupError(OomedicError):
    """A set-up command failed on this commit. Another commit may still build."""


@dataclass(frozen=True)
class Collected:
    # The ids that a test selects. Empty if its module skips itself or a conftest deselects it.
    tests: tuple[str, ...]
    # The repository's packages that were imported from a copy of other code.
    foreign_code: tuple[str, ...]


def run_trial(
    checkout: Path,
    config: Config,
    tests: Sequence[str],
    *,
    runner: Runner,
    meter: Meter,
    platform: str | None,
    folder: Path,
    deadline_seconds: float,
    cancelled: Callable[[], bool] | None = None,
) -> Observation:
    """Runs the ids in order in a fresh pytest. The outcome and the memory are the last id's."""
    checkout = checkout.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(checkout) as scratch:
        launch = Launch(checkout, scratch, config, runner, platform, meter, cancelled)
        started, watch = time.time(), meter.watch(scratch, cancelled)
        ending = launch.pytest(tests, deadline_seconds, watch=watch.sample)
        return observe(launch, tests, ending, watch, started, folder)


def collect(
    checkout: Path,
    config: Config,
    test: str,
    *,
    runner: Runner,
    platform: str | None,
    cancelled: Callable[[], bool] | None = None,
) -> Collected:
    checkout = checkout.resolve()
    with scratch_folder(checkout) as scratch:
        launch = Launch(checkout, scratch, config, runner, platform, cancelled=cancelled)
        seconds = config.tests.timeout_minutes * 60
        ending = launch.pytest([test], seconds, flags=["--collect-only"])
        session = read_session(journals := read_journals(scratch))
        if session and session.collected is not None:
            skipped = [entry["skipped"] for entry in session.not_collected]
            if ending.status in (0, 5) or (skipped and all(skipped)):
                found = tuple(each for each, selected in session.collected.items() if selected)
                return Collected(found, launch.foreign_code(journals))
            if not skipped and "not found" in last_words(launch.output):
                raise InputError(f"pytest finds no test {test} in {config.tests.root}")
        raise InputError(launch.mask(why_not_run(session, ending, launch.output, test)))


def run_setup(
    checkout: Path,
    config: Config,
    *,
    runner: Runner,
    log: Path,
    platform: str | None = None,
    cancelled: Callable[[], bool] | None = None,
    seconds: float = math.inf,
) -> None:
    """Runs the runner's set-up and then the repository's, at the checkout's root."""
    checkout, began = checkout.resolve(), time.time()
    for command in filter(None, (runner.setup, config.tests.setup)):
        log.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(checkout) as scratch, log.open("ab") as kept:
            launch = Launch(checkout, scratch, config, runner, platform, cancelled=cancelled)
            minutes = min(config.tests.setup_timeout_minutes, (began + seconds - time.time()) / 60)
            status = launch.set_up(command, minutes * 60, began).status
            launch.output.touch()
            kept.write(excerpt(launch.output, known_secrets(runner)))
            if status != 0:
                how = f"took over {minutes:.3g} minutes" if status is None else describe(status)
                words = last_words(launch.output)
                fault = f"the set-up command `{shlex.join(command)}` {how}: {words}"
                raise SetupError(launch.mask(fault))


def why_exposed(runner: Runner) -> str | None:
    """Returns why this runner cannot hide its secrets from a trial, or None if it can."""
    for wrapper in dict.fromkeys([(), runner.wrapper]):
        strict = runner.model_copy(update={"hide_secrets": "always", "wrapper": wrapper})
        with tempfile.TemporaryDirectory() as folder, scratch_folder(Path(folder)) as scratch:
            launch = Launch(Path(folder), scratch, Config(), strict, None)
            try:
                launch.set_up(["true"], _CHECK_SECONDS, time.time())
            except Exposed as error:
                reason = str(error)
                continue
            except InputError:
                pass  # A wrapper that cannot run outside a job is checked at each trial.
            return None
    return reason
