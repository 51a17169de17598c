"""Streams a failed job's log through the scanner. It is never held whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oomedic.config.logs import LogRule
from oomedic.errors import InputError
from oomedic.logs import read_log
from oomedic.logs.decoding import utf8_chunks
from oomedic.logs.finding import LogReading
from oomedic_service.ci.download import Capped, Unreadable
from oomedic_service.ci.events import FailedJob
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.ci.system import Access


@dataclass(frozen=True)
class Reading:
    log: LogReading
    # Where reading stopped, if a log went on.
    cut_at_bytes: int | None = None


def read_job(access: Access, job: FailedJob, rules: Sequence[LogRule]) -> Reading:
    """Raises `NotYet` or `Unreadable`."""
    cuts: list[int] = []

    def scan(chunks: Iterable[bytes]) -> LogReading:
        # The limit holds for what is sent, and again for what that unpacks to.
        sent = Capped(chunks, access.settings.max_log_bytes)
        try:
            text = Capped(utf8_chunks(sent), access.settings.max_log_bytes)
            log = read_log(text, rules)
        except InputError as error:
            raise Unreadable(str(error)) from None
        if sent.cut or text.cut:
            cuts.append(text.size)
        return log

    return Reading(SYSTEMS[job.source].read(access, job, scan), next(iter(cuts), None))
