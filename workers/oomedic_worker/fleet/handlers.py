"""Each kind of work, and the function that does it."""

from collections.abc import Callable
from dataclasses import dataclass

from oomedic_service.bugs import backlog, lifecycle, replies
from oomedic_service.context import Context
from oomedic_service.intake import deliveries, reconciling
from oomedic_service.queue.work import Claim
from oomedic_service.scheduling import waiting
from oomedic_service.store.retention import expire
from oomedic_worker.fleet.assignment import fail_assignment, run_assignment
from oomedic_worker.tasks import publishing
from oomedic_worker.tasks.actions import follow_run
from oomedic_worker.tasks.waiver_sync import sync_waivers


@dataclass(frozen=True)
class Handler:
    run: Callable[[Context, Claim], None]
    # Records, for people to see, that the work has failed for good, and why.
    give_up: Callable[[Context, Claim, str], None] | None = None
    # Makes it recurring: it runs when the service starts, and then this often.
    every_seconds: float | None = None
    # In place of OOMEDIC_MAX_ATTEMPTS.
    max_attempts: int | None = None


HANDLERS: dict[str, Handler] = {
    "triage": Handler(deliveries.triage, give_up=deliveries.give_up),
    "conclude": Handler(lifecycle.conclude),
    "advance": Handler(waiting.advance_bug),
    "reply": Handler(replies.send_reply),
    "replan": Handler(waiting.replan),
    "match_runners": Handler(waiting.match_runners, every_seconds=15),
    "reconcile": Handler(reconciling.reconcile, every_seconds=600),
    "reconcile_app": Handler(reconciling.reconcile_app),
    "reconcile_ci": Handler(reconciling.reconcile_ci),
    "reconcile_repository": Handler(reconciling.reconcile_repository),
    "tend_backlog": Handler(backlog.tend, every_seconds=600),
    "rerun_waiver": Handler(backlog.rerun_next),
    "sync_waivers": Handler(sync_waivers),
    "investigate": Handler(run_assignment, give_up=fail_assignment),
    "dispatch": Handler(follow_run, give_up=fail_assignment),
    "publish": Handler(publishing.publish, give_up=publishing.fail_publication),
    "answer": Handler(publishing.answer),
    "rebuild": Handler(publishing.rebuild),
    "refresh": Handler(publishing.refresh),
    "refresh_all": Handler(publishing.refresh_all, every_seconds=600),
    "expire": Handler(expire, every_seconds=3600),
}
