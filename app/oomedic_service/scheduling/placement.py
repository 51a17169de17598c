"""Which platform a job ran on, and which runners can stand in for it. It only decides."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oomedic.config.service import Platform
from oomedic_service.queue.work import split_tags

# GitHub gives these to every self-hosted runner, so they tell no two apart.
_GENERIC = {"self-hosted", "linux", "windows", "macos", "x64", "arm", "arm64"}


@dataclass(frozen=True)
class Place:
    # None: the config names no platform for the job. All such jobs count as one.
    platform: str | None
    # What a runner must have, with commas between. Empty: any runner.
    tag: str
    runner: str = "worker"


def place_job(
    platforms: Sequence[Platform],
    labels: Sequence[str] = (),
    job: str = "",
    *,
    named: str | None = None,
    stage: str | None = None,
) -> Place:
    """`named` is a platform that the reporter gave, and `stage` the CI stage in the log."""
    # As in TensorRT-LLM's waivers, a stage's platform is its name up to the first hyphen.
    name = named or (stage or "").partition("-")[0]
    entry = next((entry for entry in platforms if entry.name == name), None)
    if entry is None and not named:
        entry = next((entry for entry in platforms if _matches(entry, labels, job)), None)
    if entry:
        return place_of(entry)
    return Place(named, _join(split_tags(labels) - _GENERIC or split_tags(named or "")))


def place_of(entry: Platform) -> Place:
    labels = split_tags(entry.labels)
    if entry.runner == "worker":
        labels -= _GENERIC
    tags = split_tags(entry.tag or "") or labels or split_tags(entry.name)
    return Place(entry.name, _join(tags), entry.runner)


def usual_place(platforms: Sequence[Platform]) -> Place:
    """For a test that no job has placed."""
    return place_of(platforms[0]) if platforms else Place(None, "")


def _matches(entry: Platform, labels: Sequence[str], job: str) -> bool:
    if not (entry.labels or entry.job):
        return False
    # fnmatch would take the brackets in a job's name for a set of characters.
    pattern = re.sub(r"(\\\*)+", ".*", re.escape(entry.job or "*")).replace(r"\?", ".")
    return split_tags(entry.labels) <= split_tags(labels) and bool(re.fullmatch(pattern, job))


def _join(tags: Iterable[str]) -> str:
    return ",".join(sorted(tags))
