"""When each waiver was added, by `git blame`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from oomedic.errors import OomedicError
from oomedic.records.model import Model
from oomedic.waivers.waiver import Waiver
from oomedic_worker.investigation.checkout import git

_BLAMED = re.compile(r"^([0-9a-f]{40,64}) \d+ (\d+).*\n(?:[^\t].*\n)*?committer-time (\d+)", re.M)


class DatedWaiver(Model):
    waiver: Waiver
    # None without git, for a line that is not committed, or beyond a shallow clone's history.
    commit: str | None = None
    added_at: datetime | None = None


def date_waivers(repository: Path, waivers: Sequence[Waiver]) -> list[DatedWaiver]:
    cut_off = _shallow_commits(repository)
    blamed = {path: _blame(repository, path) for path in {waiver.path for waiver in waivers}}
    dated = []
    for waiver in waivers:
        commit, added_at = blamed[waiver.path].get(waiver.line, ("", None))
        if commit.strip("0") and commit not in cut_off:
            dated.append(DatedWaiver(waiver=waiver, commit=commit, added_at=added_at))
        else:
            dated.append(DatedWaiver(waiver=waiver))
    return dated


def _blame(repository: Path, path: str) -> dict[int, tuple[str, datetime]]:
    try:
        # Sorting the file moves a line, and -M keeps that from making it new.
        output = git(repository, "blame", "--line-porcelain", "-M", "-w", "--", path)
    except OomedicError:
        return {}
    return {
        int(line): (commit, datetime.fromtimestamp(int(seconds), UTC))
        for commit, line, seconds in _BLAMED.findall(output)
    }


def _shallow_commits(repository: Path) -> list[str]:
    """git blames all older lines on the commit at which a clone's history ends."""
    try:
        shallow = repository / git(repository, "rev-parse", "--git-path", "shallow")
        return shallow.read_text().split()
    except (OomedicError, OSError):
        return []
