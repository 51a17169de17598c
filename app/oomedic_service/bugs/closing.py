"""Closes a bug whose test passes on the default branch, and reopens it if that is undone."""

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from oomedic.records.remedy import Remedy
from oomedic_service.bugs import followers, ledger, proposals, replies
from oomedic_service.bugs.states import Step, move
from oomedic_service.github.requests import request_refresh, request_sync
from oomedic_service.scheduling import queueing
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, Failure, Investigation


def close_as_fixed(
    session: Session,
    bug: Bug,
    commit: str | None,
    text: str,
    *,
    scope: Remedy,
    actor: str | None = None,
    by_pull: int | None = None,
) -> None:
    """`scope` says where the test was shown to pass. The caller holds the bug's lock."""
    for each in ledger.followers(session, bug):
        ledger.lock_bug(session, each).mitigated &= bug.mitigated
        if each.patched and by_pull is not None and by_pull == bug.pr_number:
            each.pr_state, each.given_back = bug.pr_state, bug.given_back
            each.times_tuned += bug.pr_verdict == "tuning"
            close_as_fixed(session, each, commit, text, scope=scope, actor=actor, by_pull=by_pull)
        else:
            followers.release(session, each, f"Bug {bug.id} is fixed. This test has yet to pass.")
    queueing.abandon(session, bug, text)
    close_failures(session, bug, Failure.pr_number.is_(None))
    bug.fix_commit, bug.fixed_at, bug.fix_scope = commit, now(), scope.model_dump(mode="json")
    bug.held, bug.ignored_by, bug.awaited_tags, bug.alone = False, None, None, False
    ledger.note(session, bug, "fixed", text, actor)
    move(session, bug, Step.FIXED)
    # Whether the test really runs there is read from the branch.
    bug.waived_by = bug.watched_sha = None
    request_sync(session, bug.repository_id)
    proposals.settle(session, bug)
    ours = bug.pr_number if bug.pr_state == "open" else None
    for number in filter(None, (ours, bug.issue_number)):
        if by_pull is None or by_pull not in (number, bug.pr_number):
            advice = f"{text} This is no longer needed."
            replies.reply(session, bug.repository_id, number, f"fixed-{commit}", advice)
    request_refresh(session, bug)


def close_failures(session: Session, bug: Bug, where: ColumnElement[bool]) -> None:
    session.execute(update(Failure).where(Failure.bug_id == bug.id, where).values(open=False))


def reopen_failures(session: Session, bug: Bug) -> None:
    """Opens each platform's last failure on the default branch again."""
    ours = select(Failure).filter_by(bug_id=bug.id, pr_number=None).order_by(Failure.id)
    for failure in {each.platform: each for each in session.scalars(ours)}.values():
        failure.open = True


def scope_of(bug: Bug, results: list[Investigation]) -> Remedy:
    """Returns a remedy that changes nothing, and lifts the waivers where these results hold."""
    stored = [each.result or {} for each in results]
    trials = [trial for result in stored for trial in result.get("trials", ())]
    devices = [device for result in stored for device in result.get("devices", ())[:1]]
    platforms = [each.platform for each in results if each.platform] or bug.platforms
    return Remedy(
        platforms=(*platforms, *{f"sm{device['sm']}" for device in devices if device.get("sm")}),
        bugs=tuple(url for url in (bug.bug_url, bug.issue_url) if url),
        held_skips=tuple({key for trial in trials for key in trial.get("held_skips", ())}),
    )
