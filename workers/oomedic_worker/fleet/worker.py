"""A worker process: Celery wakes it, and it claims work and does it in threads."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from oomedic.errors import OomedicError
from oomedic_service.context import Context
from oomedic_service.home import make_private_home
from oomedic_service.queue import leases
from oomedic_service.queue.work import SERVICE_QUEUE, Claim, Fenced, queue_tags
from oomedic_service.store.migrate import migrate
from oomedic_service.store.models import Work
from oomedic_worker.fleet import sweeper
from oomedic_worker.fleet.broker import Broker
from oomedic_worker.fleet.execution import execute, schedule_recurring
from oomedic_worker.fleet.handlers import HANDLERS
from oomedic_worker.fleet.presence import Presence, own_name
from oomedic_worker.investigation.trial import end_orphans
from oomedic_worker.tasks.housekeeping import tidy_home

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.25
_TIDY_SECONDS = 600


def run_worker(context: Context, *, service: bool, any_tag: bool, attached: bool) -> None:
    """Runs until it is signalled or, if `attached`, until its standard input is closed."""
    settings = context.settings
    broker = Broker(settings)
    with own_name(settings) as name:
        presence = None
        try:
            if settings.tags or any_tag:
                presence = Presence(context, name, any_tag=not settings.tags)
        except OomedicError as error:
            if settings.tags:
                raise
            log.warning("investigations wait for a runner, because this machine is none: %s", error)
        make_private_home(context.settings.home)
        migrate(context.database)
        _Worker(context, broker, name, presence, service=service).run(attached=attached)


class _Worker:
    def __init__(
        self, context: Context, broker: Broker, name: str, presence: Presence | None, service: bool
    ) -> None:
        self._context = context
        self._settings = context.settings
        self._broker = broker
        self._name = name
        self._presence = presence
        self._service = service
        self._stopping = threading.Event()
        self._sweep_now = threading.Event()
        # Guards the two below. An investigation has a place of its own, so that short work
        # never waits behind it.
        self._changed = threading.Condition()
        self._short: list[Claim] = []
        self._long: Claim | None = None
        self._claiming = threading.Lock()
        self._announcing = threading.Lock()

    def run(self, *, attached: bool) -> None:
        queues = [SERVICE_QUEUE] if self._service else []
        if self._presence:
            queues.append(sweeper.inbox(self._name))
        self._broker.open(queues)
        if self._presence and (orphans := end_orphans()):
            log.warning("ended %d processes that an earlier worker left behind", orphans)
        leases.abandon_leases(self._context.database, self._name)
        if self._service:
            schedule_recurring(self._context, HANDLERS)
        self._announce()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        consumer = self._broker.consumer(self._name, queues, self._take)
        consuming = _spawn(consumer.start)
        _spawn(partial(self._repeat, self._sweep, _SWEEP_SECONDS, self._sweep_now))
        _spawn(partial(self._repeat, self._announce, self._settings.lease_seconds / 4))
        _spawn(partial(self._repeat, self._tidy, _TIDY_SECONDS))
        if attached:
            _spawn(self._stop_with_parent)
        self._say_ready()
        while not self._stopping.wait(0.2) and consuming.is_alive():
            pass
        asked = self._stopping.is_set()
        self._shut_down()
        if not asked:
            raise OomedicError("the connection to the broker has failed for good; see the log")

    def _say_ready(self) -> None:
        facts: dict[str, Any] = {"worker": self._name, "pid": os.getpid(), "service": self._service}
        if self._presence:
            facts["tags"] = ",".join(sorted(self._presence.tags)) or "any"
            facts["devices"] = ", ".join(device.name for device in self._presence.devices)
            if self._presence.refusal:
                log.error("no trial will run here: %s", self._presence.refusal)
        log.info("worker ready", extra=facts)

    def _on_signal(self, number: int, _frame: object) -> None:
        # A second signal ends the process at once.
        signal.signal(number, signal.SIG_DFL)
        _spawn(self._stopping.set)

    def _stop_with_parent(self) -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        self._stopping.set()

    def _take(self, work_id: int) -> None:
        """The Celery task. While it waits for a free thread, other workers get the messages."""
        try:
            with self._context.session() as session:
                work = session.get(Work, work_id)
            if work is None or work.kind not in HANDLERS:
                # A newer version's kind is left to a newer worker.
                return
            tags = queue_tags(work.queue)
            if tags is None:
                with self._changed:
                    self._changed.wait_for(self._has_free_thread)
            with self._claiming:
                if self._stopping.is_set() or not self._can_take(tags):
                    sweeper.decline(self._context, work_id)
                else:
                    self._claim(work, long=tags is not None)
        except SQLAlchemyError as error:
            log.warning("cannot claim work: %s", getattr(error, "orig", error))

    def _has_free_thread(self) -> bool:
        return len(self._short) < self._settings.concurrency

    def _can_take(self, tags: frozenset[str] | None) -> bool:
        if tags is None:
            return self._service
        runner = self._presence
        if runner is None or runner.refusal or self._long:
            return False
        return runner.any_tag or tags <= runner.tags

    def _claim(self, work: Work, *, long: bool) -> None:
        database, seconds = self._context.database, self._settings.lease_seconds
        claim = leases.claim_work(database, work.id, work.queue, self._name, seconds)
        if claim is None:
            return
        with self._changed:
            if long:
                self._long = claim
            else:
                self._short.append(claim)
        _spawn(partial(self._do, claim))

    def _do(self, claim: Claim) -> None:
        long = claim is self._long
        try:
            if long:
                with suppress(SQLAlchemyError):
                    self._announce()
            execute(self._context, claim, HANDLERS[claim.kind])
        finally:
            with self._changed:
                if long:
                    self._long = None
                else:
                    self._short.remove(claim)
                self._changed.notify_all()
            if long:
                with suppress(SQLAlchemyError):
                    self._announce()
            self._sweep_now.set()

    def _sweep(self) -> None:
        if self._service and self._has_free_thread():
            sweeper.sweep_service(self._context, self._broker)
        if self._service or not self._long:
            sweeper.sweep_runners(self._context, self._broker, self._name)

    def _announce(self) -> None:
        if self._presence:
            with self._announcing:
                busy_with = claim.subject_id if (claim := self._long) else None
                self._presence.announce(busy_with, leaving=self._stopping.is_set())

    def _tidy(self) -> None:
        self._broker.prune()
        tidy_home(self._context)

    def _repeat(
        self, step: Callable[[], None], seconds: float, sooner: threading.Event | None = None
    ) -> None:
        complaint = None
        while not self._stopping.is_set():
            try:
                step()
                complaint = None
            # The database or the broker is away. Both come back, so nothing may end this loop.
            except Exception as error:
                if complaint != (complaint := str(getattr(error, "orig", error))):
                    log.warning("cannot %s: %s", step.__name__.strip("_"), complaint)
                self._stopping.wait(1)
            (sooner or self._stopping).wait(seconds)
            if sooner:
                sooner.clear()

    def _shut_down(self) -> None:
        """Short work may finish. A trial is ended, and its investigation is handed back."""
        log.info("worker stopping")
        with self._claiming:
            self._stopping.set()
        for claim in self._claims():
            claim.interrupted.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._claims(), self._settings.shutdown_seconds)
        with suppress(SQLAlchemyError):
            for claim in self._claims():
                with suppress(Fenced):
                    leases.postpone(claim, 0, "its worker was stopped", counts=False)
            self._announce()

    def _claims(self) -> list[Claim]:
        with self._changed:
            return [*self._short, *([self._long] if self._long else [])]


def _spawn(target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread
