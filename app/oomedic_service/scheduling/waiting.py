"""Looks again at the bugs that wait, when runners come or go or the config changes."""

from collections.abc import Iterable

from sqlalchemy import select

from oomedic_service.bugs import ledger
from oomedic_service.context import Context
from oomedic_service.queue.work import Claim, enqueue
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import queueing, rounds
from oomedic_service.scheduling.placement import Place
from oomedic_service.store.models import (
    Bug,
    BugState,
    Delivery,
    Investigation,
    InvestigationState,
    Repository,
    Work,
    WorkState,
)
from oomedic_service.store.results import UNFINISHED
from oomedic_service.store.runners import live_runners


def match_runners(context: Context, claim: Claim) -> None:
    with context.session() as session:
        runners = live_runners(session)
        lacking = select(Bug.id, Bug.awaited_tags).where(Bug.awaited_tags.is_not(None))
        awaited = {bug_id: tags or [] for bug_id, tags in session.execute(lacking)}
        unfinished = select(
            Investigation.bug_id, Investigation.tag, Investigation.started_at
        ).where(
            Investigation.state.in_(UNFINISHED),
            Investigation.runner_kind == "worker",
            Investigation.pr_number.is_(None) | Investigation.started_at.is_not(None),
        )
        deserted = {
            each.bug_id
            for each in session.execute(unfinished)
            if each.bug_id
            and (each.started_at or each.tag not in awaited.get(each.bug_id, ()))
            and not queueing.served(runners, Place(None, each.tag))
        }
    served = {
        bug_id
        for bug_id, tags in awaited.items()
        if any(queueing.served(runners, Place(None, tag)) for tag in tags)
    }
    _advance(claim, deserted | served)


def replan(context: Context, claim: Claim) -> None:
    """After a change of config, which what has not begun is given too."""
    with claim.transaction() as session:
        ours = Investigation.repository_id == claim.subject_id, Investigation.started_at.is_(None)
        for investigation in queueing.unfinished(session, *ours):
            config = config_of(investigation.repository).model_dump(mode="json")
            investigation.job = investigation.job | {"config": config}
            if investigation.state == InvestigationState.QUEUED:
                # It may be asleep for want of a budget that has now been raised.
                queueing.release(session, investigation)
        name = session.get_one(Repository, claim.subject_id).full_name
        pending = select(Work.subject_id).filter_by(kind="triage", state=WorkState.PENDING)
        held = select(Delivery.id).where(Delivery.id.in_(pending), Delivery.repository == name)
        for delivery_id in session.scalars(held).all():
            enqueue(session, "triage", delivery_id)
        waiting = (Bug.state == BugState.WAITING) | Bug.awaited_tags.is_not(None)
        bugs = session.scalars(select(Bug.id).where(Bug.repository_id == claim.subject_id, waiting))
        bug_ids = list(bugs)
    _advance(claim, bug_ids)


def advance_bug(context: Context, claim: Claim) -> None:
    """For one bug's event that moves another, whose lock it must not wait for."""
    _advance(claim, [claim.subject_id])


def _advance(claim: Claim, bug_ids: Iterable[int]) -> None:
    for bug_id in sorted(bug_ids):
        with claim.transaction() as session:
            rounds.advance(session, ledger.lock_bug(session, session.get_one(Bug, bug_id)))
