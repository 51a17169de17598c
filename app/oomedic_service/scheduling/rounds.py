"""A bug on the default branch: one investigation a platform, in turn, and then one answer.

`advance` works the next step out from the rows alone, so any event may call it, any number of
times and in any order.
"""

from sqlalchemy import select, update
from sqlalchemy.orm import Session, undefer

from oomedic.records.remedy import Remedy
from oomedic_service.bugs import ledger, proposals
from oomedic_service.github.requests import request_publish
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import planning, queueing
from oomedic_service.scheduling.placement import Place
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import (
    Bug,
    BugState,
    Failure,
    Investigation,
    InvestigationState,
    RunnerRow,
    WaiverRow,
)
from oomedic_service.store.runners import live_runners

_REBOOT_SECONDS = 3600
_ENDED = (InvestigationState.DONE, InvestigationState.FAILED)


def active(session: Session, bug: Bug) -> Investigation | None:
    """The unfinished investigation on the default branch. There is at most one."""
    ours = Investigation.bug_id == bug.id, Investigation.pr_number.is_(None)
    return next(iter(queueing.unfinished(session, *ours)), None)


def standing(session: Session, bug: Bug) -> list[Investigation]:
    """The results to publish: one a platform, all with the same settings, the gravest first."""
    ended = {each.id: each for each in _ended(session, bug)}
    return [ended[kept.id] for kept in planning.agreeing([*map(_attempt, ended.values())])]


def begin(session: Session, bug: Bug, why: str) -> None:
    """Starts afresh. The caller holds the bug's lock."""
    if investigation := active(session, bug):
        queueing.stop(investigation, why)
    if bug.pr_state in ("merged", "closed"):
        # That pull request is history, and is never reopened.
        bug.pr_number = bug.pr_url = bug.pr_state = bug.pr_verdict = None
        bug.branch = bug.pushed_sha = None
        bug.pr_draft = False
    bug.round += 1
    bug.state, bug.held, bug.fixed_at = BugState.WAITING, False, None
    advance(session, bug)


def abandon(session: Session, bug: Bug, why: str) -> None:
    """Ends the round without an answer. The caller holds the bug's lock."""
    if investigation := active(session, bug):
        queueing.stop(investigation, why)
    queued = update(WaiverRow).filter_by(bug_id=bug.id, outcome="queued")
    session.execute(queued.values(outcome="cancelled"))


def advance(session: Session, bug: Bug) -> None:
    """The caller holds the bug's lock."""
    bug.awaited_tags = None
    if bug.state == BugState.IGNORED or bug.held:
        return
    failures = ledger.branch_failures(session, bug)
    if not failures:
        proposals.settle(session, bug)
        return
    places = _places(bug, failures)
    bug.platforms = sorted({*bug.platforms, *(each.platform for each in places if each.platform)})
    ended = _ended(session, bug)
    attempts = [_attempt(each) for each in ended]
    owed = planning.owed([*dict.fromkeys(place.platform for place in places)], attempts)
    wanted = [place for platform in owed for place in places if place.platform == platform]
    runners = live_runners(session)
    ready = [place for place in wanted if queueing.served(runners, place)]
    bug.awaited_tags = [place.tag for place in wanted if place not in ready] or None
    # Only the first platform is worth waiting for. After it, an answer is better than none.
    choices = ready or ([] if ended else wanted)

    current = active(session, bug)
    if current and _stuck(session, current, choices):
        queueing.stop(current, "No runner for it was there.")
        current = None
    if current is None and choices:
        if bug.repository.config_error:
            bug.state = BugState.WAITING
            bug.waiting_for = f"A config that can be read. {bug.repository.config_error}"
            return
        current = _queue(session, bug, choices[0], places[choices[0]], attempts)
    if current:
        queueing.show(session, bug, current)
    elif ended and (ended[-1].id > bug.concluded_id or bug.state == BugState.WAITING):
        _conclude(session, bug, ended[-1], failures)


def _places(bug: Bug, failures: list[Failure]) -> dict[Place, Failure]:
    """Each with its newest failure, in the order in which they first failed."""
    config = config_of(bug.repository)
    places = {}
    for failure in reversed(failures):
        place = ledger.place_failure(config, failure)
        failure.platform, failure.tag = place.platform, place.tag
        places[place] = failure
    return places


def _stuck(session: Session, investigation: Investigation, choices: list[Place]) -> bool:
    place = queueing.place_of_investigation(investigation)
    if place in choices:
        return False
    if investigation.state == InvestigationState.QUEUED and not investigation.started_at:
        return True
    # One that has begun has trials to lose, so its runner is given time to come back.
    lately = select(RunnerRow).where(RunnerRow.alive_until > Clock(-_REBOOT_SECONDS))
    return not queueing.served(session.scalars(lately).all(), place)


def _queue(
    session: Session, bug: Bug, place: Place, failure: Failure, attempts: list[planning.Attempt]
) -> Investigation:
    # A branch's name, and not its tip of today: the wait for a runner can be long.
    job = queueing.repair_job(bug, failure, place, bug.repository.default_branch)
    job = job.model_copy(
        update={"start": planning.common_remedy(attempts), "good": _good(session, bug, place)}
    )
    return queueing.queue(session, bug.repository, bug, job, place)


def _good(session: Session, bug: Bug, place: Place) -> str | None:
    """From before it first failed. A later green run may have had it waived, or been lucky."""
    known = select(Failure.good).filter_by(bug_id=bug.id, open=True, pr_number=None)
    elsewhere = Failure.platform.is_distinct_from(place.platform)
    oldest = known.where(Failure.good.is_not(None)).order_by(elsewhere, Failure.id)
    return session.scalar(oldest.limit(1))


def _conclude(session: Session, bug: Bug, last: Investigation, failures: list[Failure]) -> None:
    fresh, bug.concluded_id = last.id > bug.concluded_id, last.id
    results = standing(session, bug)
    _mark_waivers(session, bug, results)
    if not results:
        bug.state = BugState.NEEDS_FIX
        bug.waiting_for = f"A retry, because the investigation failed: {last.error}"
        return
    bug.verdict = results[0].verdict
    only_waived = all(failure.source == ledger.BACKLOG for failure in failures)
    if only_waived and not any(map(_ran_out, results)):
        # Most waivers are not about memory, and nobody needs an issue for each.
        if bug.verdict == "not_reproduced":
            bug.state, bug.waiting_for = BugState.PASSING, "It passes, and stays waived."
        else:
            bug.state, bug.waiting_for = BugState.IGNORED, "It fails, but not for lack of memory."
            for failure in failures:
                failure.open = False
        return
    if fresh and bug.verdict == "tuning" and bug.times_tuned:
        again = f"This is tuning number {bug.times_tuned + 1} of this test. Look for what grows."
        ledger.note(session, bug, "tuned_again", again)
    bug.state, bug.waiting_for = BugState.RUNNING, "Its result to be published."
    request_publish(session, bug)


def _mark_waivers(session: Session, bug: Bug, results: list[Investigation]) -> None:
    by_platform = {each.platform: each for each in results}
    for waiver in session.scalars(select(WaiverRow).filter_by(bug_id=bug.id, outcome="queued")):
        if not results:
            waiver.outcome = "error"
        elif result := by_platform.get(waiver.platform) if waiver.platform else results[0]:
            about_memory = result.verdict == "not_reproduced" or _ran_out(result)
            waiver.outcome = result.verdict if about_memory else "fails_otherwise"
        elif not bug.awaited_tags:
            waiver.outcome = "error"


def _ran_out(investigation: Investigation) -> bool:
    result = investigation.result or {}
    outcomes = {trial["outcome"] for trial in result.get("trials", ())}
    return bool(outcomes & {"oom", "starved"})


def _ended(session: Session, bug: Bug) -> list[Investigation]:
    found = select(Investigation).filter_by(bug_id=bug.id, round=bug.round, pr_number=None)
    found = found.where(Investigation.state.in_(_ENDED)).order_by(Investigation.id)
    return list(session.scalars(found.options(undefer(Investigation.result))))


def _attempt(investigation: Investigation) -> planning.Attempt:
    done = investigation.state == InvestigationState.DONE
    remedy = (investigation.result or {}).get("remedy") if done else None
    return planning.Attempt(
        investigation.id,
        investigation.platform,
        investigation.verdict if done else None,
        Remedy.model_validate(remedy) if remedy else None,
    )
