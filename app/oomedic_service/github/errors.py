"""How a call to GitHub fails: for now, or for good."""

from oomedic.errors import OomedicError
from oomedic_service.queue.work import Later

NO_ACCESS_SECONDS = 300


class Unavailable(Later):
    """An outage or a rate limit. The work waits, and no worker does."""


class NoAccess(Unavailable):
    """The credentials do not work here. A person can mend that, so the work is kept."""

    def __init__(self, why: str) -> None:
        super().__init__(NO_ACCESS_SECONDS, why)


class Refused(OomedicError):
    """GitHub understood the request and will give the same answer next time."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotFound(Refused):
    """404, or 410 for what has expired."""
