"""The record that every meter yields, so that one diagnosis serves all."""

from typing import Literal

from oomedic.memory.engine import EngineReport
from oomedic.records.model import Model

MeterName = Literal["host", "gpu"]
Shape = Literal["growing", "unclear", "loading", "one_pass", "levels_off", "saw_tooth", "pool"]
HolderKind = Literal["cache", "attribute", "fixture", "graph", "view", "cycle", "global", "local"]


class Frame(Model):
    # Relative to the repository's root if `in_repository`; else shortened, with no home path.
    path: str
    line: int
    function: str = ""
    in_repository: bool = False

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Site(Model):
    """The allocations made from one stack."""

    # Innermost first, without the frames of pytest and the probe. Empty if unattributed.
    stack: tuple[Frame, ...]
    # Live when the device was fullest.
    peak_bytes: int
    # For each of the record's `steps`, the least that was live during it. Memory that comes and
    # goes within a step therefore counts as nothing, and only what is kept can rise. Without a
    # stack, it is what was added since the first step.
    kept_bytes: tuple[int, ...] = ()
    # It is the engine's KV pool or a part of it, so it is neither need nor growth. A pool outside
    # PyTorch has no stack.
    pool: bool = False


class Rise(Model):
    """Memory that one stack gained in several steps."""

    stack: tuple[Frame, ...]
    # Only "growing" can be a leak; docs/leaks.md describes each.
    shape: Shape
    steps: int
    before_bytes: int
    after_bytes: int
    # Each step's block takes the place of a smaller one, as `torch.cat` onto a cache does.
    regrown: bool = False


class Holder(Model):
    """Something that kept memory alive when a process ran out."""

    # From the root to the tensors, in words.
    path: tuple[str, ...]
    held_bytes: int
    kind: HolderKind = "attribute"
    # "path:line" of the definition that holds, if it is in the repository.
    place: str | None = None
    # The code that ran out could reach it. If not, something else left it behind.
    in_use: bool = True


class Sample(Model):
    seconds: float
    used_bytes: int


class Process(Model):
    pid: int
    name: str = ""
    used_bytes: int | None = None


class Device(Model):
    name: str
    capacity_bytes: int
    uuid: str | None = None
    # major * 10 + minor, as `full:sm90/` writes it.
    sm: int | None = None


class DeviceUse(Model):
    device: Device
    # Held by others before the trial started, and still held after it ended.
    before_bytes: int = 0
    after_bytes: int = 0
    # The whole device's use, others' included.
    peak_bytes: int
    rank: int | None = None


class MemoryRecord(Model):
    """One trial's memory, on the device (for the host meter: the process) with least headroom."""

    meter: MeterName
    capacity_bytes: int
    # The most that was really held, others' use included. A refused request is not in it.
    peak_bytes: int
    # How much lower the peak would be if the allocator cached nothing that it can give back.
    cached_bytes: int = 0
    # A heap's freed space at the peak: no need, but no headroom either.
    slack_bytes: int = 0
    others_bytes: int = 0
    others: tuple[Process, ...] = ()
    devices: tuple[DeviceUse, ...] = ()
    engine: EngineReport = EngineReport()
    # Use over time, for charts: the highest value of each interval.
    timeline: tuple[Sample, ...] = ()
    # When each step of `Site.kept_bytes` ends, in the timeline's seconds. Steps divide the test's
    # allocation activity evenly, not its time, so waiting and importing do not count as running.
    steps: tuple[float, ...] = ()
    # Written by earlier versions only.
    freed_bytes: tuple[int, ...] = ()
    # The largest at the peak and the largest kept. Empty if stacks could not be recorded.
    sites: tuple[Site, ...] = ()
    # None if growth could not be looked for.
    rises: tuple[Rise, ...] | None = None
    holders: tuple[Holder, ...] = ()
    # Emptier processes or devices of the test in which a stack grew. Each has its own steps.
    beside: tuple["MemoryRecord", ...] = ()
    # At the OOM, if there was one: the refused request and its stack, what the allocator could
    # not reuse, and what it could still have had from the device.
    requested_bytes: int | None = None
    refused_stack: tuple[Frame, ...] = ()
    stranded_bytes: int | None = None
    free_bytes: int | None = None
    # It was pytest's own process, whose allocator an earlier test may have set up.
    in_pytest: bool = False
    outside_torch_bytes: int | None = None
    # The test's processes that the probe did not reach.
    missed: tuple[Process, ...] = ()
    # The repository's packages that ran from a different, installed copy. With any, a comparison
    # of two commits proves nothing.
    foreign_code: tuple[str, ...] = ()
    # What the meter could not do and why, as sentences for the report.
    limits: tuple[str, ...] = ()
    # Why `sites` do not show the whole run, as a clause. Growth that they show is still there,
    # but they cannot exclude it.
    incomplete: str | None = None

    @property
    def pool_bytes(self) -> int:
        """The KV pool as the engine states it, or else as its stacks show it."""
        return self.engine.pool_bytes or sum(site.peak_bytes for site in self.sites if site.pool)

    @property
    def need_bytes(self) -> int:
        """What the test cannot do without. A pool takes what is left, so a peak hides a rise."""
        spare = self.cached_bytes + self.slack_bytes
        return self.peak_bytes - spare - self.pool_bytes - self.others_bytes

    @property
    def headroom_bytes(self) -> int:
        """The capacity less the need, the pool and others' use."""
        return self.capacity_bytes - self.peak_bytes + self.cached_bytes

    def has_headroom(self, required_bytes: int) -> bool:
        """Whether a pass is safe. An engine that sizes itself takes all but a margin of its own."""
        # A heap's slack differs by about a third from run to run.
        required_bytes += self.slack_bytes // 3
        return self.engine.sizes_itself or self.headroom_bytes >= required_bytes
