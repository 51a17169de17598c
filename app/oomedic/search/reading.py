"""What the search needs to know of a trial."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from oomedic.knobs.knob import Number
from oomedic.records.trial import Observation, Outcome

Settings = Mapping[str, Number]


@dataclass(frozen=True)
class Reading:
    """A figure is None where it was not measured."""

    outcome: Outcome
    # Exact after a pass. Otherwise an upper bound, since the run stopped before its peak.
    headroom: int | None = None
    # The KV pool that was allocated or, when starved, planned.
    pool: int | None = None
    needed_pool: int | None = None
    requested: int | None = None
    # The engine was starting and had not sized its pool yet, so the fraction played no part.
    before_pool: bool = False
    # The settings that the engine says it ran with.
    echoed: Settings = field(default_factory=dict)
    # The engine took all but a margin of its own, so its headroom says nothing.
    sizes_itself: bool = False

    @classmethod
    def of(cls, trial: Observation) -> "Reading":
        memory, finding = trial.memory, trial.finding
        if memory is None:
            return cls(trial.outcome)
        engine = memory.engine
        pool = engine.planned_pool_bytes if engine.pool_bytes is None else engine.pool_bytes
        asked = finding.requested_bytes if finding else None
        if trial.outcome == "starved":
            if pool is None and finding:
                pool = finding.free_bytes
            # The pool was never allocated, and would have come on top of the profiled peak.
            would_hold = (engine.profiled_bytes or 0) + max(pool or 0, 0)
            headroom = min(memory.headroom_bytes, memory.capacity_bytes - would_hold)
            return cls("starved", headroom, pool, needed_pool=asked, echoed=engine.settings)
        if trial.outcome != "oom":
            told = cls(trial.outcome, memory.headroom_bytes, pool, echoed=engine.settings)
            return replace(told, sizes_itself=engine.sizes_itself)
        requested = memory.requested_bytes or asked
        # The refusal need not have come at the peak.
        free = finding.free_bytes if finding and memory.free_bytes is None else memory.free_bytes
        headroom = min(free - requested, 0) if free is not None and requested else 0
        # An engine that prints its weights but whose pool line we cannot read looks the same,
        # unless the memory in use shows that there is no room for a pool in it.
        weights = engine.weights_bytes
        has_only_weights = weights is not None and memory.need_bytes < weights * 1.25
        has_no_pool = pool is None and not memory.pool_bytes
        before_pool = has_no_pool and (engine.awaits_pool or has_only_weights)
        return cls("oom", headroom, pool, None, requested, before_pool, engine.settings)


@dataclass(frozen=True)
class Answer:
    """safe: `settings` are the minimal ones. no_fit: every setting runs out or starves.
    blocked: what fits, `settings`, fails for another reason."""

    status: Literal["safe", "no_fit", "blocked"]
    settings: Settings = field(default_factory=dict)


NO_FIT = Answer("no_fit")
# Runs the test with these knobs changed.
Attempt = Callable[[Settings], Reading]


class Readings:
    """Every reading so far, so that no setting costs two trials."""

    def __init__(self, attempt: Attempt, capacity: int, margin: int) -> None:
        self.capacity = capacity
        self.margin = margin
        self._attempt = attempt
        self._known: dict[frozenset[tuple[str, Number]], Reading] = {}

    def take(self, settings: Settings) -> Reading:
        key = frozenset(settings.items())
        if key not in self._known:
            self._known[key] = self._attempt(settings)
        return self._known[key]

    def note(self, settings: Settings, reading: Reading) -> None:
        """Records a trial made outside the search. It replaces an earlier one of the setting."""
        self._known[frozenset(settings.items())] = reading

    def all(self) -> list[tuple[Settings, Reading]]:
        return [(dict(key), reading) for key, reading in self._known.items()]

    def is_safe(self, reading: Reading) -> bool:
        roomy = reading.sizes_itself or (reading.headroom or 0) >= self.margin
        return reading.outcome == "passed" and roomy

    def is_too_large(self, reading: Reading) -> bool:
        return reading.outcome in ("oom", "passed") and not self.is_safe(reading)

    def judge(self, settings: Settings) -> Answer:
        reading = self.take(settings)
        if self.is_safe(reading):
            ignored = any(self._ignored(reading, *setting) for setting in settings.items())
            # A pass that owes nothing to the edit is luck.
            return Answer("blocked" if ignored else "safe", settings)
        if self.is_too_large(reading) or self.lacks_pool(reading):
            return NO_FIT
        return Answer("blocked", settings)

    def _ignored(self, reading: Reading, name: str, value: Number) -> bool:
        """Returns whether the engine's echo shows that an edit did not get to it.

        An engine may echo a value that it derived: a length plus one, or one rank's share.
        """
        echo = reading.echoed.get(name, value)
        if abs(echo - value) <= 0.004:
            return False
        unedited = self._known.get(frozenset())
        if unedited and name in unedited.echoed:
            return echo == unedited.echoed[name]
        # Other knobs than fractions go down by halves, so the old value is far above.
        return echo > value * (1 if value <= 1 else 1.5)

    def lacks_pool(self, reading: Reading) -> bool:
        """False if a smaller pool has served, for then it is a length that is too short."""
        if reading.outcome != "starved":
            return False
        served = [r.pool for r in self._known.values() if r.outcome == "passed" and r.pool]
        return reading.pool is None or not served or reading.pool < min(served)
