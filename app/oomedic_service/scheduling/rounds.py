"""A bug on the default branch: one investigation a platform, in turn, and then one answer.

`advance` works the next step out from the rows alone, so any event may call it, any number of
times and in any order.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from oomedic.records.commit import short_sha
from oomedic.records.remedy import Remedy
from oomedic_service.bugs import closing, followers, ledger, proposals
from oomedic_service.bugs.states import Step, move
from oomedic_service.github.requests import request_publish
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import causes, planning, queueing
from oomedic_service.scheduling.placement import Place
from oomedic_service.scheduling.planning import Ending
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
    return next(iter(queueing.unfinished(session, *ours, Investigation.kind != "verify")), None)


def standing(session: Session, bug: Bug) -> list[Investigation]:
    """The results to publish: one a platform, all with the same settings, the gravest first."""
    bug = session.get_one(Bug, bug.lead_id) if bug.lead_id else bug
    ended = {each.id: each for each in _ended(session, bug)}
    return [ended[kept.id] for kept in planning.agreeing([*map(_attempt, ended.values())])]


def begin(session: Session, bug: Bug, why: str) -> None:
    """Starts afresh. The caller holds the bug's lock."""
    on_branch = Investigation.bug_id == bug.id, Investigation.pr_number.is_(None)
    for investigation in queueing.unfinished(session, *on_branch):
        queueing.stop(investigation, why)
    if bug.lead_id:
        followers.request_advance(session, bug.lead_id)
        followers.detach(bug)
    if bug.pr_state in ("merged", "closed"):
        # That pull request is history, and is never reopened.
        bug.pr_number = bug.pr_url = bug.pr_state = bug.pr_verdict = None
        bug.branch = bug.pushed_sha = None
        bug.pr_draft = False
    bug.round += 1
    bug.held, bug.fixed_at = False, None
    in_ci = Failure.open.is_(True), Failure.pr_number.is_(None), Failure.source != ledger.BACKLOG
    bug.given_back = bug.given_back and not ledger.has_failure(session, bug, *in_ci)
    move(session, bug, Step.OPENED)
    advance(session, bug)


def advance(session: Session, bug: Bug) -> None:
    """The caller holds the bug's lock."""
    awaited, bug.awaited_tags = bug.awaited_tags, None
    if bug.state == BugState.IGNORED or bug.held:
        return
    failures = ledger.branch_failures(session, bug)
    if not failures:
        proposals.settle(session, bug)
        return
    places = _places(bug, failures)
    bug.platforms = sorted({*bug.platforms, *(each.platform for each in places if each.platform)})
    if bug.lead_id:
        followers.request_advance(session, bug.lead_id)
        return
    ended, current, runners = _ended(session, bug), active(session, bug), live_runners(session)
    attempts = [_attempt(each) for each in ended]
    served = [place for place in places if queueing.served(runners, place)]
    under_way = _under_way(session, current) if current else None
    plan = planning.plan(planning.Round([*places], served, attempts, under_way))
    bug.awaited_tags = [place.tag for place in plan.unserved] or None
    if current and plan.keep:
        queueing.show(session, bug, current)
        return
    if current:
        queueing.stop(current, "No runner for it was there.")
    if plan.run and (error := bug.repository.config_error):
        move(session, bug, Step.QUEUED, f"A config that can be read. {error}")
    elif plan.run:
        queueing.show(session, bug, _queue(session, bug, plan.run, places[plan.run], attempts))
    elif ended and (current or _has_news(session, bug, ended[-1], awaited)):
        _conclude(session, bug, ended[-1], failures)


def _has_news(session: Session, bug: Bug, last: Investigation, awaited: list[str] | None) -> bool:
    if last.id > bug.concluded_id or bug.state == BugState.WAITING:
        return True
    # Its thread must say which platforms it leaves waived, and which tests it is about.
    if bug.pr_state == "open" and awaited != bug.awaited_tags:
        return True
    is_open = "open" in (bug.pr_state, bug.issue_state) or bug.state == BugState.RUNNING
    return is_open and causes.survey(session, bug, standing(session, bug)).has_news(bug)


def _places(bug: Bug, failures: list[Failure]) -> dict[Place, Failure]:
    """Each with its newest failure, in the order in which they first failed."""
    config = config_of(bug.repository)
    places = {}
    for failure in reversed(failures):
        place = ledger.place_failure(config, failure)
        failure.platform, failure.tag = place.platform, place.tag
        places[place] = failure
    return places


def _under_way(session: Session, investigation: Investigation) -> planning.UnderWay:
    place = queueing.place_of_investigation(investigation)
    lately = select(RunnerRow).where(RunnerRow.alive_until > Clock(-_REBOOT_SECONDS))
    return planning.UnderWay(
        place,
        begun=investigation.state != InvestigationState.QUEUED or bool(investigation.started_at),
        attended=queueing.served(session.scalars(lately).all(), place),
        joins=investigation.kind == causes.JOIN,
    )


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
    ending = planning.ending(
        [_attempt(each) for each in results],
        only_waived=all(failure.source == ledger.BACKLOG for failure in failures),
        mitigated=bug.mitigated,
        everywhere={each.platform for each in failures} <= {each.platform for each in results},
    )
    if results and ending != Ending.STILL_MITIGATED:
        bug.verdict = results[0].verdict
    if ending not in (Ending.PUBLISH, Ending.FAILED, Ending.STILL_MITIGATED):
        for follower in ledger.followers(session, bug):
            followers.release(session, follower, f"Bug {bug.id} no longer runs out of memory.")
    if fresh:
        _note_ending(session, bug, last, results)
    match ending:
        case Ending.FAILED:
            why = f"A retry, because the investigation failed: {last.error}"
            move(session, bug, Step.STOPPED, why)
        case Ending.PASSES_WAIVED:
            move(session, bug, Step.PASSED, "It passes, and stays waived.")
        case Ending.FAILS_OTHERWISE:
            closing.close_failures(session, bug, Failure.pr_number.is_(None))
            move(session, bug, Step.IGNORED, "It fails, but not for lack of memory.")
        case Ending.STILL_MITIGATED:
            move(session, bug, Step.UNFIXED, "A real fix. It passes with the merged mitigation.")
        case Ending.FIXED:
            commit = (results[0].result or {})["commit"]
            text = f"The test passes at {short_sha(commit)}, with nothing left to change."
            closing.close_as_fixed(session, bug, commit, text, scope=closing.scope_of(bug, results))
        case Ending.PUBLISH:
            _publish(session, bug, results)


def _publish(session: Session, bug: Bug, results: list[Investigation]) -> None:
    if join := causes.gather(session, bug, results):
        queueing.show(session, bug, join)
        return
    for follower in ledger.followers(session, bug):
        _mark_waivers(session, follower, results)
    move(session, bug, Step.QUEUED)
    move(session, bug, Step.STARTED, "Its result to be published.")
    request_publish(session, bug)


def _note_ending(
    session: Session, bug: Bug, last: Investigation, results: list[Investigation]
) -> None:
    verdict = results[0].verdict if results else None
    text = f"The verdict is {verdict}." if verdict else f"The investigation failed: {last.error}"
    ledger.note(session, bug, "concluded", text.replace("_", " ") if verdict else text)
    if verdict == "tuning" and bug.times_tuned:
        again = f"This is tuning number {bug.times_tuned + 1} of this test. Look for what grows."
        ledger.note(session, bug, "tuned_again", again)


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
    found = (
        found.filter_by(kind="repair")
        .where(Investigation.state.in_(_ENDED))
        .order_by(Investigation.id)
    )
    return list(session.scalars(found.options(undefer(Investigation.result))))


def _attempt(investigation: Investigation) -> planning.Attempt:
    done = investigation.state == InvestigationState.DONE
    remedy = (investigation.result or {}).get("remedy") if done else None
    return planning.Attempt(
        investigation.id,
        investigation.platform,
        investigation.verdict if done else None,
        Remedy.model_validate(remedy) if remedy else None,
        _ran_out(investigation),
    )
