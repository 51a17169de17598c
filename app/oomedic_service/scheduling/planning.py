"""What to do next for a bug, so that one patch holds on all its platforms. It only decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from oomedic.records.remedy import Remedy
from oomedic.records.result import CURES
from oomedic_service.scheduling.placement import Place

# Platforms whose needs contradict each other must not take turns for ever.
MAX_RUNS_PER_PLATFORM = 3
DEFECTS = ("leak", "regression")
# In place of a verdict, for a pull request that holds a fix which trials have proved.
PROVED_FIX = "real_fix"
# A defect on one platform is not cancelled by a harmless verdict on another.
_GRAVEST_FIRST = (
    "leak",
    "regression",
    "inconclusive",
    "residue",
    "hardware_floor",
    "tuning",
    "fragmentation",
    "already_fixed",
    "not_reproduced",
)


@dataclass(frozen=True)
class Attempt:
    """An investigation that has ended. Without a verdict, it failed."""

    id: int
    platform: str | None
    verdict: str | None
    remedy: Remedy | None = None
    ran_out: bool = False


@dataclass(frozen=True)
class UnderWay:
    """The investigation that has not ended."""

    place: Place
    begun: bool
    # Its runner is there, or was not long ago.
    attended: bool
    # It tries other tests with a result that is already there.
    joins: bool = False


@dataclass(frozen=True)
class Round:
    """A bug's round as it stands."""

    # Where it has failed, in the order of the first failures.
    places: Sequence[Place]
    # Those of them that have a runner.
    served: Sequence[Place]
    attempts: Sequence[Attempt]
    under_way: UnderWay | None = None


@dataclass(frozen=True)
class Plan:
    """With neither `keep` nor `run`, the round is over, and whatever is under way is stopped."""

    # Wait for the investigation that is under way.
    keep: bool
    run: Place | None
    unserved: Sequence[Place]


def plan(standing: Round) -> Plan:
    platforms = [*dict.fromkeys(place.platform for place in standing.places)]
    untried = _still_to_run(platforms, standing.attempts)
    wanted = [place for name in untried for place in standing.places if place.platform == name]
    ready = [place for place in wanted if place in standing.served]
    # Only the first platform is worth waiting for. After it, an answer is better than none.
    choices = ready or ([] if standing.attempts else wanted)
    current = standing.under_way
    # One that has begun has trials to lose, so its runner is given time to come back.
    keep = current is not None and (
        current.place in (standing.served if current.joins else choices)
        or (current.begun and current.attended)
    )
    run = None if keep else next(iter(choices), None)
    return Plan(keep, run, [place for place in wanted if place not in ready])


class Ending(Enum):
    FAILED = auto()
    PASSES_WAIVED = auto()
    FAILS_OTHERWISE = auto()
    FIXED = auto()
    STILL_MITIGATED = auto()
    PUBLISH = auto()


def ending(
    results: Sequence[Attempt], *, only_waived: bool, mitigated: bool, everywhere: bool
) -> Ending:
    """`only_waived`: CI has reported nothing. `everywhere`: each platform has a result."""
    if not results:
        return Ending.FAILED
    verdicts = {each.verdict for each in results}
    if only_waived and not any(each.ran_out for each in results):
        # Most waivers are not about memory, and nobody needs an issue for each.
        passes = results[0].verdict == "not_reproduced"
        return Ending.PASSES_WAIVED if passes else Ending.FAILS_OTHERWISE
    passes = verdicts <= {"already_fixed", "not_reproduced"} and not any(
        it.remedy for it in results
    )
    if passes and mitigated:
        return Ending.STILL_MITIGATED
    return Ending.FIXED if passes and everywhere and "already_fixed" in verdicts else Ending.PUBLISH


def _still_to_run(platforms: Sequence[str | None], attempts: Sequence[Attempt]) -> list[str | None]:
    """Those not yet tried, then those that were verified with other settings than the latest."""
    latest = _latest(attempts)
    common = common_remedy(attempts)
    tried = [attempt.platform for attempt in attempts]
    return [platform for platform in platforms if platform not in latest] + [
        platform
        for platform in platforms
        if platform in latest
        and not _agrees(latest[platform], common)
        and tried.count(platform) < MAX_RUNS_PER_PLATFORM
    ]


def common_remedy(attempts: Sequence[Attempt]) -> Remedy | None:
    """The latest settings. Each search starts from the one before, so they serve the most."""
    for attempt in reversed(attempts):
        remedy = attempt.remedy
        if remedy and (remedy.settings or remedy.expandable_segments):
            return Remedy(settings=remedy.settings, expandable_segments=remedy.expandable_segments)
    return None


def agreeing(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The results that one pull request can state: one a platform, the gravest first."""
    answers: dict[str | None, Attempt] = {}
    for attempt in attempts:
        earlier = answers.get(attempt.platform)
        # A defect that was seen is not undone by a run at other settings.
        outranked = earlier and earlier.verdict in DEFECTS and attempt.verdict not in DEFECTS
        if attempt.verdict and not outranked:
            answers[attempt.platform] = attempt
    ranked = sorted(answers.values(), key=lambda each: _GRAVEST_FIRST.index(str(each.verdict)))
    common = common_remedy(attempts)
    leaders = [each for each in ranked if each.verdict == ranked[0].verdict]
    if (
        leaders
        and ranked[0].verdict not in CURES
        and not any(_agrees(it, common) for it in leaders)
    ):
        # Where settings cannot serve both, it is the harmless result that is left out.
        common = leaders[0].remedy
    return [attempt for attempt in ranked if _agrees(attempt, common)]


def _latest(attempts: Sequence[Attempt]) -> dict[str | None, Attempt]:
    return {attempt.platform: attempt for attempt in attempts}


def _agrees(attempt: Attempt, common: Remedy | None) -> bool:
    remedy = attempt.remedy
    # Settings do not matter where the test stays waived, or is to be skipped.
    if remedy is None or common is None or remedy.too_small_bytes is not None:
        return True
    same_allocator = remedy.expandable_segments == common.expandable_segments
    return remedy.settings == common.settings and same_allocator
