"""Follows the service through its database, and shows each trial as it ends."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.report.wording import OUTCOMES, PURPOSES, duration
from oomedic.sizes import format_size
from oomedic_cli.demo.stage import Stage
from oomedic_cli.output import progress
from oomedic_service.intake.reasons import Reason
from oomedic_service.store.models import (
    Bug,
    BugState,
    Delivery,
    DeliveryState,
    Investigation,
    TrialRow,
    Work,
)
from oomedic_service.store.models.queue import WorkState

_OUTCOMES = {str(name): words for name, words in OUTCOMES.items()}
_PURPOSES = {str(name): words for name, words in PURPOSES.items()}


def watch(stage: Stage, expected: int) -> list[Bug]:
    """Returns the bugs once each has its pull request."""
    shown: set[tuple[int, int]] = set()
    for _ in stage.waiting_for("the pull requests"):
        with stage.context.session() as session:
            bugs = list(session.scalars(select(Bug).order_by(Bug.id)))
            _show_trials(session, shown)
            if len(bugs) >= expected and all(bug.pr_number for bug in bugs):
                return bugs
            if fault := _fault(session, bugs):
                raise stage.failure(fault)
    raise AssertionError("waiting_for ends only by raising")


def _show_trials(session: Session, shown: set[tuple[int, int]]) -> None:
    columns = select(TrialRow, Bug.test, Investigation.kind)
    query = columns.join_from(TrialRow, Investigation).join(Investigation.bug)
    for trial, test, kind in session.execute(query.order_by(TrialRow.id)):
        if (trial.investigation_id, trial.number) in shown:
            continue
        if trial.number == 1:
            heading = "Does the other test have the same cause?" if kind == "join" else test
            progress.print(f"\n   {heading}", style="bold")
        shown.add((trial.investigation_id, trial.number))
        settings = ", ".join(f"{name}={value}" for name, value in trial.settings.items())
        if trial.purpose in ("fix", "other_tests"):
            settings = settings or "with the fix"
        thin = ", too little headroom" if trial.outcome == "passed" and not trial.safe else ""
        peak = f", peak {format_size(trial.peak_bytes)}" if trial.peak_bytes else ""
        progress.print(
            f"   {trial.number}. {_PURPOSES[trial.purpose]:11} {settings or 'as written':30} "
            f"{_OUTCOMES[trial.outcome]}{thin}{peak} ({duration(trial.seconds)})",
            style="green" if trial.safe else "red" if trial.outcome == "oom" else "yellow",
        )


def _fault(session: Session, bugs: list[Bug]) -> str | None:
    """Why no pull request is going to come."""
    # The service's poll may find the job first, and then it is the webhook that repeats it.
    refused = select(Delivery).where(
        Delivery.event.in_(("workflow_job", "missed job")),
        Delivery.state.in_((DeliveryState.IGNORED, DeliveryState.FAILED)),
        Delivery.decision != Reason.DUPLICATE,
    )
    if not bugs and (delivery := session.scalar(refused)):
        return f"the service did not act on the failed job: {delivery.reason}"
    if work := session.scalar(select(Work).filter_by(state=WorkState.FAILED)):
        return f"the service gave up on {work.kind}: {work.last_error}"
    if error := session.scalar(select(Investigation.error).where(Investigation.error.is_not(None))):
        return f"an investigation failed: {error}"
    for bug in bugs:
        if bug.state in (BugState.NEEDS_FIX, BugState.PASSING) and not bug.pr_number:
            return f"{bug.test} ended as {bug.verdict}, without a pull request"
    return None
