"""From a failed job to its bugs."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from oomedic.config import Config
from oomedic.logs.finding import Finding
from oomedic.records.commit import short_sha
from oomedic_service.bugs import ledger, proposals
from oomedic_service.bugs.recurrence import Standing, judge_failure
from oomedic_service.ci.events import FailedJob
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.intake.trust import Origin
from oomedic_service.queue.work import Later
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import rounds
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, BugState, Failure, Investigation, Repository

_SAYS = {
    Reason.OPENED: "opened bug {id}",
    Reason.REOPENED: "reopened bug {id}",
    Reason.COUNTED: "counted in bug {id}",
    Reason.HELD: "a person has stopped bug {id}",
    Reason.BEFORE_FIX: "the commit is from before the fix of bug {id}",
}


class Sighting(NamedTuple):
    """One test's OOM in a job, with what had to be asked of GitHub about it."""

    test: str
    finding: Finding
    good: str | None
    # The bug's fix when it was asked, and whether the failing commit lacks it.
    fix_commit: str | None
    before_fix: bool
    # What CI checked out, if that is not the job's commit.
    checked_out: str | None
    job_key: str


def record_failure(
    session: Session, repository: Repository, job: FailedJob, origin: Origin, seen: Sighting
) -> Decision:
    bug = ledger.bug_row(session, repository, seen.test)
    if bug.fix_commit != seen.fix_commit:
        raise Later(0, f"the fix of bug {bug.id} was merged meanwhile")
    if ledger.has_failure(session, bug, Failure.job_key == seen.job_key):
        return Decision(Reason.DUPLICATE, f"{bug.test}: this job is already in bug {bug.id}.")
    failure = _failure(config_of(repository), bug, job, origin, seen)
    reason = None if origin.pull else judge_failure(_standing(session, bug, job, seen))
    on_branch = Failure.open.is_(True), Failure.pr_number.is_(None)
    new_place = not ledger.has_failure(
        session, bug, *on_branch, Failure.platform == failure.platform, Failure.tag == failure.tag
    )
    # A matrix of 256 jobs is one line of history for each platform.
    if not ledger.has_failure(
        session, bug, Failure.commit == job.commit, Failure.platform == failure.platform
    ):
        ledger.note(session, bug, "failed", _history_line(job, origin, seen))
    session.add(failure)
    session.flush()
    bug.count += 1
    bug.last_seen = now()
    if reason is None:
        return proposals.answer_failure(session, bug, failure, before_fix=seen.before_fix)
    failure.open = not seen.before_fix
    if reason == Reason.REOPENED:
        text = f"It ran out of memory again at {short_sha(job.commit)}."
        ledger.note(session, bug, "reopened", text)
    if reason in (Reason.OPENED, Reason.REOPENED):
        rounds.begin(session, bug, "The test ran out of memory again.")
    elif reason == Reason.COUNTED and new_place:
        rounds.advance(session, bug)
    return Decision(reason, f"{bug.test}: {_SAYS[reason].format(id=bug.id)}.")


def _failure(config: Config, bug: Bug, job: FailedJob, origin: Origin, seen: Sighting) -> Failure:
    failure = Failure(
        bug_id=bug.id,
        source=job.source,
        job_key=seen.job_key,
        build=job.build,
        job_name=job.name,
        job_url=job.url,
        labels=list(job.labels),
        named_platform=job.platform,
        commit=job.commit,
        branch=origin.pull.head_branch if origin.pull else bug.repository.default_branch,
        pr_number=origin.pull.number if origin.pull else None,
        from_fork=origin.from_fork,
        good=seen.good,
        finding=seen.finding.model_dump(mode="json", exclude={"excerpt"}),
        log_excerpt=seen.finding.excerpt,
    )
    place = ledger.place_failure(config, failure)
    failure.platform, failure.tag = place.platform, place.tag
    return failure


def _standing(session: Session, bug: Bug, job: FailedJob, seen: Sighting) -> Standing:
    is_open = ledger.fails_on_branch(session, bug)
    idle = bug.state in (BugState.PASSING, BugState.NEEDS_FIX)
    verdicts = {each.verdict for each in rounds.standing(session, bug)} if idle else set()
    today = select(func.count()).where(
        Investigation.bug_id == bug.id,
        Investigation.pr_number.is_(None),
        Investigation.created_at > now() - timedelta(days=1),
    )
    in_ci = Failure.source != ledger.BACKLOG, Failure.pr_number.is_(None)
    return Standing(
        ignored=bug.ignored_by is not None,
        held=bug.held and is_open,
        open=is_open,
        merged=bug.pr_state == "merged" or bug.fixed_at is not None,
        before_fix=seen.before_fix,
        unanswered=bug.state == BugState.PASSING or (idle and verdicts <= {"not_reproduced"}),
        new_commit=not ledger.has_failure(session, bug, *in_ci, Failure.commit == job.commit),
        investigations_today=session.scalar(today) or 0,
    )


def _history_line(job: FailedJob, origin: Origin, seen: Sighting) -> str:
    where = f" in #{origin.pull.number}" if origin.pull else ""
    text = f"The job {job.name} ran out of memory at {short_sha(job.commit)}{where}."
    if seen.checked_out:
        other = short_sha(seen.checked_out)
        text += f" Its log shows a checkout of {other}, which trials do not run."
    return text
