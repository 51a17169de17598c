"""What a trial needs from a meter."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from oomedic.config.pool import Pool
from oomedic.errors import OomedicError
from oomedic.memory.engine import EngineReport
from oomedic.memory.record import Device, MemoryRecord, MeterName
from oomedic_worker.investigation.meters.journals import Journal


class ProbeStalledError(OomedicError):
    """The probe hung the test. Run the trial again: the meter now orders fewer readings."""


@dataclass(frozen=True)
class Run:
    """A finished pytest, as its meter needs to know it. Times are time.time()'s."""

    checkout: Path
    # Where a meter may leave evidence.
    folder: Path
    journals: Sequence[Journal]
    started: float
    # When the last test began, if others were replayed before it.
    since: float = -math.inf
    # From the last test's set-up to the end of its call.
    active: tuple[float, float] = (-math.inf, math.inf)
    out_of_memory: bool = False
    # What the engine that was alive at a moment said of itself.
    engine_at: Callable[[float], EngineReport] = lambda _: EngineReport()
    # The frames that the repository declares as its pool.
    pool: Pool = field(default_factory=Pool)


@dataclass(frozen=True)
class Reading:
    record: MemoryRecord
    peak_time: float
    snapshot: Path | None = None


class Watch(Protocol):
    """One trial's measurement."""

    def sample(self, root: int) -> None:
        """Called many times a second while the tree under `root` runs."""

    def read(self, run: Run) -> Reading | None: ...

    def used_at(self, time: float) -> int | None:
        """After `read`: the device's use, where the test's own process cannot know it."""


class Meter(Protocol):
    @property
    def name(self) -> MeterName: ...

    @property
    def devices(self) -> tuple[Device, ...]: ...

    @property
    def environment(self) -> dict[str, str]:
        """Variables that give a trial these devices."""

    @property
    def orders(self) -> dict[str, object]:
        """What the probe is told."""

    def wait_until_idle(self, cancelled: Callable[[], bool] | None = None) -> bool:
        """Waits, for as long as the runner allows, and returns whether the devices are idle."""

    def watch(
        self, scratch: Path | None = None, cancelled: Callable[[], bool] | None = None
    ) -> Watch: ...
