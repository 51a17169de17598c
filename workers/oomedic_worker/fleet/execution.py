"""Does one piece of claimed work, and records how it ended."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError

from oomedic.errors import InputError, OomedicError
from oomedic.redaction import redact
from oomedic_service.context import Context
from oomedic_service.logbook import about
from oomedic_service.queue import leases
from oomedic_service.queue.work import Claim, Fenced, Later, enqueue
from oomedic_service.store.database import is_outage
from oomedic_service.store.models import Work
from oomedic_worker.fleet.handlers import Handler

log = logging.getLogger(__name__)


def schedule_recurring(context: Context, handlers: Mapping[str, Handler]) -> None:
    """Makes each recurring kind due now, since something may have been missed while all was off."""
    with context.transaction() as session:
        for kind, handler in sorted(handlers.items()):
            if handler.every_seconds:
                enqueue(session, kind)
                recurring = update(Work).filter_by(key=f"{kind}:None")
                session.execute(recurring.values(every_seconds=handler.every_seconds))


def execute(context: Context, claim: Claim, handler: Handler) -> None:
    with about(work=claim.kind, subject=claim.subject_id, attempt=claim.attempt):
        try:
            with _heartbeat(claim, context.settings.lease_seconds):
                _attempt(context, claim, handler)
        except Fenced as fenced:
            log.warning("result refused: %s", fenced)
        except SQLAlchemyError as error:
            # The lease runs out, and the work is done again.
            log.error("cannot record how the work ended: %s", _describe(context, error))


def _attempt(context: Context, claim: Claim, handler: Handler) -> None:
    limit = handler.max_attempts or context.settings.max_attempts
    if claim.attempt > limit:
        why = f"it was started {limit} times, and its worker died or froze before the end"
        _give_up(context, claim, handler, why)
        return
    started = time.monotonic()
    try:
        handler.run(context, claim)
    except Fenced:
        raise
    except Later as later:
        why = redact(later.why, context.settings.secrets())
        log.info("waiting: %s", why, extra={"seconds": round(later.seconds, 1)})
        leases.postpone(claim, later.seconds, why, counts=False)
    except Exception as error:
        why = _describe(context, error)
        # A database that is locked, full or away says nothing about the work itself.
        counts = not is_outage(error)
        log.warning("failed: %s", why, exc_info=counts and not isinstance(error, OomedicError))
        if isinstance(error, InputError) or (counts and claim.attempt >= limit):
            _give_up(context, claim, handler, why)
        else:
            delay = leases.backoff(claim.attempt, context.settings.retry_seconds)
            leases.postpone(claim, delay, why, counts=counts)
    else:
        leases.finish(claim)
        level = logging.DEBUG if handler.every_seconds else logging.INFO
        log.log(level, "work done", extra={"seconds": round(time.monotonic() - started, 3)})


def _give_up(context: Context, claim: Claim, handler: Handler, why: str) -> None:
    log.error("given up: %s", why)
    try:
        if handler.give_up:
            handler.give_up(context, claim, why)
    except Exception as error:
        if isinstance(error, Fenced) or is_outage(error):
            raise
        log.exception("cannot tell of the failure")
    leases.finish(claim, why)


def _describe(context: Context, error: Exception) -> str:
    cause = getattr(error, "orig", None) or error
    text = str(error) if isinstance(error, OomedicError) else f"{type(cause).__name__}: {cause}"
    return redact(text, context.settings.secrets())


@contextmanager
def _heartbeat(claim: Claim, lease_seconds: float) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(lease_seconds / 4):
            try:
                leases.renew(claim, lease_seconds)
            except Fenced:
                return
            except SQLAlchemyError as error:
                log.warning("cannot renew a lease: %s", getattr(error, "orig", error))

    threading.Thread(target=beat, name=f"heartbeat-{claim.work_id}", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
