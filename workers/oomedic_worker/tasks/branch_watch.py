"""Keeps each bug's state true to the default branch's waivers, history and fixes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.remedies import apply_remedy
from oomedic.tree import Tree
from oomedic.waivers.waiver import Lifted, Waiver
from oomedic_service.bugs import backlog, closing, ledger, lifecycle, proposals, rechecks
from oomedic_service.context import Context
from oomedic_service.github.requests import request_rebuild
from oomedic_service.queue.work import Claim
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import rounds
from oomedic_service.store.models import Bug, BugState, Repository, WaiverRow
from oomedic_worker.investigation.checkout import GitError, git, is_ancestor


@dataclass
class Branch:
    """The default branch, checked out at its tip."""

    repository: Repository
    bare: Path
    tip: str
    checkout: Path
    waivers: Sequence[Waiver]
    _changed: dict[str, set[str] | None] = field(default_factory=dict)

    def changed_since(self, commit: str | None) -> set[str] | None:
        """Returns the files that differ. None if the branch does not have that commit."""
        if commit and commit not in self._changed:
            self._changed[commit] = None
            if is_ancestor(self.bare, commit, self.tip):
                names = git(
                    self.bare, "diff", "--name-only", "--no-renames", "-z", commit, self.tip
                )
                self._changed[commit] = set(filter(None, names.split("\0")))
        return self._changed.get(commit or "")


def follow_branch(context: Context, claim: Claim, branch: Branch) -> None:
    with context.session() as session:
        ours = select(Bug).filter_by(repository_id=branch.repository.id)
        bugs = session.scalars(ours.where(Bug.state != BugState.IGNORED).order_by(Bug.id)).all()
    for bug in bugs:
        if bug.watched_sha != branch.tip:
            _follow(context, claim, branch, bug)
        if bug.state in (BugState.IN_REVIEW, BugState.NEEDS_FIX):
            _recheck(context, claim, branch, bug)


def _follow(context: Context, claim: Claim, branch: Branch, seen: Bug) -> None:
    changed = branch.changed_since(seen.watched_sha)
    undone = False
    if changed is None and seen.fix_commit and branch.changed_since(seen.fix_commit) is None:
        repo = context.github.repository(branch.repository.full_name)
        if repo.is_ancestor(seen.fix_commit, branch.repository.default_branch):
            return  # it was merged after this fetch, and has asked for another
        undone = True
    with context.session() as session:
        scope = _scope(session, seen)
    lifted = _lifted(branch, seen, scope, changed)
    rewritten = changed is None and seen.watched_sha is not None
    lacked = any(_is_new_to(branch, waiver, seen.pushed_sha) for waiver in lifted.removed)
    with claim.transaction() as session:
        bug = ledger.lock_bug(session, session.get_one(Bug, seen.id))
        if (bug.fix_commit, bug.round) != (seen.fix_commit, seen.round):
            return
        was_waived, bug.waived_by, bug.watched_sha = bug.waived_by, _place(lifted), branch.tip
        if undone:
            lifecycle.fix_undone(session, bug)
        elif bug.pr_state == "open" and not bug.fixed_at and (rewritten or lacked):
            request_rebuild(session, session.get_one(Bug, bug.lead_id or bug.id))
        elif bug.fixed_at and was_waived != bug.waived_by:
            if bug.waived_by and not was_waived:
                ledger.note(session, bug, "waived", f"{bug.waived_by} keeps the test from running.")
            proposals.settle(session, bug)
            _rerun_if_missed(session, branch, bug, lifted)


def _scope(session: Session, bug: Bug) -> Remedy:
    if bug.fix_scope and (bug.fixed_at or bug.given_back):
        return Remedy.model_validate(bug.fix_scope)
    return closing.scope_of(bug, rounds.standing(session, bug))


def _lifted(branch: Branch, bug: Bug, scope: Remedy, changed: set[str] | None) -> Lifted:
    """Returns the test's waivers. Parsing is slow, so it is done only where there may be one."""
    config = config_of(branch.repository)
    with suppress(InputError):
        test = NodeId.parse(bug.test)
        name = test.path.rpartition("/")[2]
        listed = any(name in each.test or ".py" not in each.test for each in branch.waivers)
        if listed or bug.waived_by or changed is None or config.test_path(test) in changed:
            return apply_remedy(scope, Tree(branch.checkout), config, test).waivers
    return Lifted()


def _place(lifted: Lifted) -> str | None:
    applying = (*lifted.removed, *(kept.waiver for kept in lifted.kept if kept.still_applies))
    return f"{applying[0].path}:{applying[0].line}" if applying else None


def _is_new_to(branch: Branch, waiver: Waiver, head: str | None) -> bool:
    """Whether the waiver came after the commit from which a pull request's head was made."""
    if head is None:
        return False
    try:
        base = git(branch.bare, "merge-base", head, branch.tip)
        return waiver.text.strip() not in git(branch.bare, "show", f"{base}:{waiver.path}")
    except GitError:
        return True


def _rerun_if_missed(session: Session, branch: Branch, bug: Bug, lifted: Lifted) -> None:
    """A waiver from before the fix is about this OOM. Its rerun ends in a patch that lifts it."""
    places = {(waiver.path, waiver.line) for waiver in lifted.removed}
    for row in session.scalars(select(WaiverRow).filter_by(bug_id=bug.id, checked_at=None)).all():
        older = (
            row.commit and bug.fix_commit and is_ancestor(branch.bare, row.commit, bug.fix_commit)
        )
        if older and (row.path, row.line) in places:
            with suppress(InputError):
                backlog.rerun(session, row, None)
                return


def _recheck(context: Context, claim: Claim, branch: Branch, seen: Bug) -> None:
    with context.session() as session:
        subject = rechecks.subject_of(session, seen)
    if subject is None:
        return
    # A mitigation changes the test's file, and is known to be no fix.
    since = seen.fix_commit if seen.pr_state == "merged" and not subject.rechecks else subject.since
    changed = branch.changed_since(since)
    if rechecks.is_due(subject, subject.paths if changed is None else changed):
        with claim.transaction() as session:
            bug = ledger.lock_bug(session, session.get_one(Bug, seen.id))
            if subject := rechecks.subject_of(session, bug):
                rechecks.start(session, bug, subject, branch.tip)
