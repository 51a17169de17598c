"""Finds out whether a person has fixed a bug on the default branch without saying so.

A recheck is a `verify` of the branch's tip against the commit that was investigated.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.records.commit import short_sha
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.result import CURES, Result
from oomedic_service.bugs import closing, ledger
from oomedic_service.bugs.states import Step
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import budget, queueing, rounds
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, BugState, Investigation, InvestigationState
from oomedic_service.store.results import load_result
from oomedic_service.store.runners import live_runners

# How long a bug rests after its first, second, ... recheck. A busy file must not use up the GPUs.
_RESTS = tuple(timedelta(hours=hours) for hours in (0, 0, 0, 6, 24, 72, 168))


@dataclass(frozen=True)
class Subject:
    """What a recheck would be about."""

    investigation: Investigation
    result: Result
    # The newest commit that is known to have the fault.
    since: str
    # The files in which a fix is likely.
    paths: Collection[str]
    rechecks: int
    rested: timedelta


def is_due(subject: Subject, changed: Collection[str]) -> bool:
    """`changed` are the files that differ between `subject.since` and the tip."""
    likely = any(path in subject.paths for path in changed)
    rest = _RESTS[min(subject.rechecks, len(_RESTS) - 1)] if likely else _RESTS[-1]
    return bool(changed) and subject.rested >= rest


def subject_of(session: Session, bug: Bug) -> Subject | None:
    """None unless the bug has an explained OOM, and rests."""
    rests = bug.state in (BugState.IN_REVIEW, BugState.NEEDS_FIX) and bug.step != Step.STOPPED
    if not rests or bug.lead_id or not ledger.fails_on_branch(session, bug):
        return None
    on_branch = Investigation.bug_id == bug.id, Investigation.pr_number.is_(None)
    lead = next(iter(rounds.standing(session, bug)), None)
    result = load_result(lead) if lead else None
    if not (lead and isinstance(result, Result)) or queueing.unfinished(session, *on_branch):
        return None
    if (failing := result.trial(result.failing_trial)) is None:
        return None
    earlier = select(Investigation).where(*on_branch).filter_by(kind="verify", round=bug.round)
    rechecks = session.scalars(earlier.order_by(Investigation.id)).all()
    last = rechecks[-1] if rechecks else lead
    stacks = result.shifts or (failing.memory.sites if failing.memory else ())
    paths = {frame.path for each in stacks for frame in each.stack if frame.in_repository}
    paths |= {change.path for change in result.changes}
    paths.add(config_of(bug.repository).test_path(NodeId.parse(bug.test)))
    since = last.job["commit"] if rechecks else result.commit
    return Subject(lead, result, since, paths, len(rechecks), now() - last.created_at)


def start(session: Session, bug: Bug, subject: Subject, tip: str) -> None:
    """Queues it only if it can run at once. The branch is read again within a day."""
    lead, repository = subject.investigation, bug.repository
    place = queueing.place_of_investigation(lead)
    if not (
        queueing.served(live_runners(session), place) and budget.can_spare(session, repository)
    ):
        return
    failing = subject.result.trial(subject.result.failing_trial)
    job = Job.model_validate(lead.job).model_copy(
        update={
            "kind": "verify",
            "commit": tip,
            "base": failing.commit if failing else subject.result.commit,
            "config": config_of(repository),
            **dict.fromkeys(("good", "failed", "start", "max_minutes")),
        }
    )
    ledger.note(session, bug, "verify", f"{short_sha(tip)} is to be checked for a fix.")
    queueing.queue(session, repository, bug, job, place)


def conclude(session: Session, bug: Bug, recheck: Investigation) -> None:
    """The caller holds the bug's lock."""
    if recheck.round != bug.round or not ledger.fails_on_branch(session, bug):
        return
    commit = recheck.job["commit"]
    # Where tuning was all that it needed, a person's own tuning is as good.
    tuned = recheck.verdict == "tuning_only" and bug.verdict in CURES and not bug.mitigated
    if recheck.state != InvestigationState.DONE or not (recheck.verdict == "real_fix" or tuned):
        found = (recheck.verdict or f"no result ({recheck.error})").replace("_", " ")
        ledger.note(session, bug, "concluded", f"{short_sha(commit)} has no fix: {found}.")
        return
    bug.mitigated = False
    change = "tuning" if tuned else "fix"
    text = f"The test passes at {short_sha(commit)}, which has a person's {change}."
    if bug.waived_by:
        # What is left is a pull request that only lifts the waiver.
        ledger.note(session, bug, "concluded", f"{text} It is still waived.")
        rounds.begin(session, bug, text)
    else:
        scope = closing.scope_of(bug, [recheck])
        closing.close_as_fixed(session, bug, commit, text, scope=scope)
