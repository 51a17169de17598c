"""The one place where a bug's state changes, and the table that says how."""

from enum import StrEnum

from sqlalchemy.orm import Session

from oomedic_service.bugs import ledger
from oomedic_service.store.models import OPEN_STATES, Bug, BugState, Investigation


class Step(StrEnum):
    """Why a bug is in its state. Several steps may lead to one state."""

    OPENED = "opened"
    UNAPPROVED = "unapproved"
    QUEUED = "queued"
    DELAYED = "delayed"
    STARTED = "started"
    PROPOSED = "proposed"
    UNFIXED = "unfixed"
    HANDED_OVER = "handed_over"
    STOPPED = "stopped"
    WAIVED = "waived"
    PASSED = "passed"
    FIXED = "fixed"
    IGNORED = "ignored"


ANY = tuple(BugState)
UNDER_WAY = (BugState.WAITING, BugState.RUNNING)
# Each step, with the states in which it applies and the state that it leads to.
TABLE: dict[Step, tuple[tuple[BugState, ...], BugState]] = {
    Step.OPENED: (ANY, BugState.WAITING),
    Step.UNAPPROVED: (OPEN_STATES, BugState.NEEDS_APPROVAL),
    Step.QUEUED: (OPEN_STATES, BugState.WAITING),
    Step.DELAYED: (UNDER_WAY, BugState.WAITING),
    Step.STARTED: (UNDER_WAY, BugState.RUNNING),
    Step.PROPOSED: (OPEN_STATES, BugState.IN_REVIEW),
    Step.UNFIXED: (OPEN_STATES, BugState.NEEDS_FIX),
    Step.HANDED_OVER: (OPEN_STATES, BugState.NEEDS_FIX),
    Step.STOPPED: (OPEN_STATES, BugState.NEEDS_FIX),
    Step.WAIVED: ((*OPEN_STATES, BugState.FIXED), BugState.NEEDS_FIX),
    Step.PASSED: (OPEN_STATES, BugState.PASSING),
    Step.FIXED: (ANY, BugState.FIXED),
    Step.IGNORED: (OPEN_STATES, BugState.IGNORED),
}
# What a follower has from its lead, beside the state.
SHARED_COLUMNS = (
    *("verdict", "pr_number", "pr_url", "pr_state", "pr_verdict", "pushed_sha"),
    *("issue_number", "issue_url"),
)


def move(session: Session, bug: Bug, step: Step, waiting_for: str = "") -> None:
    """Takes the step, if the table allows it now. The caller holds the bug's lock."""
    applies_in, state = TABLE[step]
    if bug.state not in applies_in:
        return
    bug.state, bug.step, bug.waiting_for = state, step, waiting_for
    for follower in ledger.followers(session, bug):
        for name in (*SHARED_COLUMNS, "pr_draft", "held", "ignored_by"):
            setattr(follower, name, getattr(bug, name))
        move(session, follower, step, waiting_for)


def show_progress(
    session: Session, investigation: Investigation, step: Step, text: str = ""
) -> None:
    """Moves an investigation's bug, unless the bug is waiting for something else."""
    bug = investigation.bug
    if bug is None or investigation.kind == "verify":
        return
    if investigation.pr_number is None or not ledger.fails_on_branch(session, bug):
        move(session, bug, step, text)
