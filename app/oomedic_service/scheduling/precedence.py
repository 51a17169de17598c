"""Holds an investigation back while another may be about to answer for its bug."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic_service.bugs import followers, ledger
from oomedic_service.scheduling import causes, queueing, rounds
from oomedic_service.store.database import lock
from oomedic_service.store.models import OPEN_STATES, Bug, Investigation, InvestigationState


def yields_to(session: Session, row: Investigation) -> Bug | None:
    """Returns the bug for which this queued investigation waits, if there is one."""
    bug = row.bug
    if bug is None or row.kind != "repair" or row.pr_number or bug.alone:
        return None
    if rounds.standing(session, bug):
        return None
    # Two runners must not each see the other's investigation as queued.
    lock(session, f"admission:{row.repository_id}")
    for other in _alike(session, row):
        if other.bug and _goes_first(session, other, other.bug, bug):
            return other.bug
    for lead in _open_leads(session, bug):
        if not rounds.active(session, lead) and (results := rounds.standing(session, lead)):
            found = causes.survey(session, lead, results)
            if bug in found.untried or bug in found.sharing:
                followers.request_advance(session, lead.id)
                return lead
    return None


def also_failing(session: Session, row: Investigation) -> tuple[str, ...]:
    """Returns the other open bugs' tests in the same file."""
    if row.bug is None or row.pr_number:
        return ()
    in_file = Bug.test.startswith(row.bug.test.partition("::")[0] + "::", autoescape=True)
    others = select(Bug.test).filter_by(repository_id=row.repository_id, fixed_at=None)
    others = others.where(in_file, Bug.id != row.bug_id, Bug.state.in_(OPEN_STATES))
    return tuple(session.scalars(others.order_by(Bug.id.desc()).limit(100)))


def wake_waiting(session: Session, ended: Investigation) -> None:
    for each in _alike(session, ended):
        if each.state == InvestigationState.QUEUED and each.kind == "repair":
            queueing.release(session, each)


def _alike(session: Session, row: Investigation) -> list[Investigation]:
    """Other bugs' investigations on the same runners that have not ended, or not been concluded."""
    unconcluded = (Investigation.state == InvestigationState.DONE) & (
        (Investigation.kind == "repair")
        & (Investigation.round == Bug.round)
        & (Investigation.id > Bug.concluded_id)
        & (Bug.step == "started")
    )
    same = select(Investigation).filter_by(
        repository_id=row.repository_id, platform=row.platform, tag=row.tag, pr_number=None
    )
    same = same.join(Bug, Bug.id == Investigation.bug_id).where(Bug.id != row.bug_id)
    unanswered = Investigation.state.in_(queueing.ACTIVE) | unconcluded
    return list(session.scalars(same.where(unanswered, Investigation.kind != "verify")))


def _goes_first(session: Session, other: Investigation, its_bug: Bug, bug: Bug) -> bool:
    if other.kind == causes.JOIN or other.state != InvestigationState.QUEUED:
        if its_bug.test.partition("::")[0] == bug.test.partition("::")[0]:
            return True
        failures = (ledger.branch_failures(session, each) for each in (its_bug, bug))
        return causes.began_together(*failures)
    # What is enough for a function's hungriest parameter is enough for the others.
    siblings = its_bug.test.partition("[")[0] == bug.test.partition("[")[0]
    return siblings and causes.appetite(session, its_bug) > causes.appetite(session, bug)


def _open_leads(session: Session, bug: Bug) -> list[Bug]:
    leads = select(Bug).filter_by(repository_id=bug.repository_id, lead_id=None, fixed_at=None)
    leads = leads.where(Bug.id != bug.id, Bug.state.in_(OPEN_STATES), ~Bug.held)
    unpublished = Bug.step.in_(("queued", "started")) & (Bug.concluded_id > 0)
    thread = (Bug.pr_state == "open") | (Bug.issue_state == "open")
    return list(session.scalars(leads.where(thread | unpublished).order_by(Bug.id)))
