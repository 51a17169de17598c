"""The last green commit: the newest ancestor on which the same job passed."""

import logging
import re
from itertools import islice

from oomedic_service.ci.download import Absent, NotYet, Unreadable
from oomedic_service.ci.events import FailedJob
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.ci.system import Access
from oomedic_service.github import Refused

_MAX_CANDIDATES = 10
_log = logging.getLogger(__name__)


def last_green(access: Access, branch: str, job: FailedJob, *, patient: bool) -> str | None:
    """Returns None if there is none, or the history cannot be read. The report then says so.

    While `patient`, an outage raises `NotYet`: without a baseline a regression goes unseen.
    """
    try:
        candidates = SYSTEMS[job.source].green_commits(access, job, branch)
        for commit in islice(candidates, _MAX_CANDIDATES):
            # Trials run this commit, so it must be as trusted as the failing one.
            older = commit != job.commit and re.fullmatch(r"[0-9a-f]{40}", commit)
            if older and access.repo.is_ancestor(commit, job.commit):
                return commit
    except (NotYet, Unreadable, Refused) as error:
        if patient and isinstance(error, NotYet) and not isinstance(error, Absent):
            raise
        _log.warning("no last green commit for %s: %s", job.key, error)
    return None
