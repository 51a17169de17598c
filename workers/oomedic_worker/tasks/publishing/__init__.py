"""Turns results into pull requests, issues and comments.

Each handler may be run again at any point, so each looks at GitHub before it writes.
"""

from oomedic_worker.tasks.publishing.answers import answer
from oomedic_worker.tasks.publishing.publication import fail_publication, publish
from oomedic_worker.tasks.publishing.refreshing import rebuild, refresh, refresh_all

__all__ = ["answer", "fail_publication", "publish", "rebuild", "refresh", "refresh_all"]
