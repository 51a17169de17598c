"""Bugs that share another's cause. They follow that bug, their lead, and share its thread."""

from sqlalchemy.orm import Session

from oomedic_service.bugs import ledger
from oomedic_service.bugs.states import SHARED_COLUMNS, Step, move
from oomedic_service.queue.work import enqueue
from oomedic_service.scheduling import queueing
from oomedic_service.store.models import Bug, Investigation

_OF_A_PULL = ("pr_number", "pr_url", "pr_state", "pr_draft", "pr_verdict", "pushed_sha", "branch")
_OF_AN_ISSUE = ("issue_number", "issue_url", "issue_state")


def attach(session: Session, lead: Bug, bug: Bug, *, patched: bool) -> None:
    """A lead that has no pull request or issue takes the bug's over."""
    bug.patched = patched
    if bug.lead_id == lead.id:
        return
    text = f"It has the same cause as bug {lead.id}."
    on_branch = Investigation.bug_id == bug.id, Investigation.pr_number.is_(None)
    for investigation in queueing.unfinished(session, *on_branch):
        queueing.stop(investigation, text)
    if bug.lead_id is None:
        handed = (_OF_A_PULL if bug.pr_state == "open" else ()) + (
            _OF_AN_ISSUE if bug.issue_number and not lead.issue_number else ()
        )
        for name in handed:
            setattr(lead, name, getattr(bug, name))
    bug.lead_id, bug.branch, bug.issue_state, bug.awaited_tags = lead.id, None, None, None
    ledger.note(session, bug, "joined", text)
    ledger.note(session, lead, "joined", f"{bug.test} has the same cause.")


def detach(bug: Bug) -> None:
    if bug.lead_id is not None:
        for name in SHARED_COLUMNS:
            setattr(bug, name, None)
        bug.lead_id, bug.patched, bug.pr_draft = None, False, False


def release(session: Session, bug: Bug, why: str) -> None:
    """Gives a follower a round of its own."""
    detach(bug)
    bug.round += 1
    ledger.note(session, bug, "left", why)
    if not bug.ignored_by:
        bug.held = False
        move(session, bug, Step.OPENED)
        request_advance(session, bug.id)


def request_advance(session: Session, bug_id: int) -> None:
    enqueue(session, "advance", bug_id)
