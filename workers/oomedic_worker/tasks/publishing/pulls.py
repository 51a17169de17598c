"""A bug's one pull request."""

import logging
from itertools import count

from oomedic.records.result import CURES
from oomedic.report import code, escape, headline
from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.github import BRANCH_PREFIX, Refused
from oomedic_service.github.description import around_own_part, digest, own_part
from oomedic_service.github.manners import fill_template
from oomedic_service.github.records import Pull
from oomedic_service.github.wording import BODY_LIMIT, is_marked, marked, shorten, slug, units
from oomedic_service.queue.work import Later
from oomedic_service.store.models import BugState
from oomedic_worker.tasks.publishing.branch import is_ours, push_patch
from oomedic_worker.tasks.publishing.case import Case, Overtaken
from oomedic_worker.tasks.publishing.patch import Patch, patch_on_tip
from oomedic_worker.tasks.publishing.reporting import Report

log = logging.getLogger(__name__)

# With less room than this beside people's words, the report is a comment.
_LEAST_ROOM = 10_000
_NO_DRAFTS = "Do not merge yet: "


def find_pull(case: Case) -> tuple[str, Pull | None]:
    """The bug's branch, and its pull request in whatever state."""
    repo, bug = case.repo, case.bug
    if bug.branch:
        return bug.branch, next(iter(repo.pulls(head=bug.branch)), None)
    earlier = None
    for number in count(1):
        branch = f"{BRANCH_PREFIX}{slug(bug.test)}{f'-{number}' if number > 1 else ''}"
        if pulls := repo.pulls(head=branch):
            earlier = pulls[0]
            if earlier.state == "open":
                return branch, earlier
        elif (head := repo.branch_tip(branch)) is None or is_ours(repo, head):
            break
    # In a first round nobody has asked for a retry, so a refusal predates this database, and holds.
    if earlier and not earlier.merged and bug.round <= 1:
        return earlier.head_branch, earlier
    return branch, None


def open_pull(case: Case, branch: str) -> None:
    repo = case.repo
    head = repo.branch_tip(branch)
    taken_over = head is not None and not is_ours(repo, head)
    # The intent is stored first. Without a branch, the next attempt picks a free name.
    with case.current() as (_, bug):
        bug.branch = None if taken_over else branch
    if taken_over:
        raise Later(0, f"{branch} has a person's commit")
    patch = patch_on_tip(case)
    report = Report(case, patch)
    report.link_evidence()
    push_patch(repo, branch, head, patch, commit_message(report), case.manners)
    template = f"\n\n{_template(case, report, patch)}".rstrip()
    body = _description(case, report, patch, BODY_LIMIT - units(template)) + template
    base, draft = case.bug.repository.default_branch, not case.is_cure
    case.check()
    try:
        pull = repo.create_pull(branch, base, report.title(), body, draft)
    except Refused as error:
        if error.status != 422:
            raise
        if repo.pulls(head=branch):
            raise Later(0, "its pull request has appeared") from error
        if not draft or "draft" not in str(error).lower():
            raise
        pull = repo.create_pull(branch, base, report.title(_NO_DRAFTS), body, draft=False)
    _conclude(case, pull)


def update_pull(case: Case, pull: Pull) -> None:
    """Brings an open pull request in line with these results, unless it already states them."""
    repo = case.repo
    if is_marked(pull.body, case.marker):
        _conclude(case, pull)
        return
    ours = pull.base_branch == case.bug.repository.default_branch and is_ours(repo, pull.head_sha)
    patch = patch_on_tip(case) if ours and case.proposes_patch else None
    report = Report(case, patch)
    report.link_evidence()
    case.check()
    # A pull request must never look ready while it holds a patch that is not.
    if not case.is_cure and not pull.draft and repo.set_draft(pull, True):
        pull = pull.model_copy(update={"draft": True})
    if patch:
        push_patch(
            repo, pull.head_branch, pull.head_sha, patch, commit_message(report), case.manners
        )
        was_our_draft = pull.draft and case.bug.pr_verdict not in CURES
        if case.is_cure and was_our_draft:
            repo.set_draft(pull, False)
        pull = _restate(case, report, patch, pull)
    else:
        why = (
            "A new investigation does not support the patch in this pull request."
            if not case.proposes_patch
            else "A person has changed this pull request, so the new patch was not pushed to it."
        )
        repo.comment(pull.number, case.marker, report.markdown(why))
    # If the new patch was not pushed, a mitigation is still what a merge would bring in.
    kept = None if patch or case.bug.pr_verdict in CURES else case.bug.pr_verdict
    _conclude(case, pull, supported=case.proposes_patch, kept=kept)


def states_results(case: Case, pull: Pull) -> bool:
    return is_marked(pull.body, case.marker) or case.repo.has_comment(pull.number, case.marker)


def _restate(case: Case, report: Report, patch: Patch, earlier: Pull) -> Pull:
    """Replaces our own title and our own part of the description, and nothing of a person's."""
    # Read anew, since a person may have written while the patch was made.
    repo, pull = case.repo, case.repo.pull(earlier.number)
    warning = "" if case.is_cure or pull.draft else _NO_DRAFTS
    title = pull.title.replace(_NO_DRAFTS, "")
    changes = {"title": shorten(warning + title)}
    if is_marked(pull.body, _title_marker(title)) or _has_subject(case, earlier.head_sha, title):
        changes["title"] = report.title(warning)
    around = around_own_part(pull.body)
    if around and (room := BODY_LIMIT - units("".join(around))) >= _LEAST_ROOM:
        changes["body"] = _description(case, report, patch, room).join(around)
        if case.bug.pr_verdict not in (None, case.verdict):
            news = f"The verdict has changed. {escape(headline(report.results[0]))}."
            repo.comment(pull.number, case.marker, f"{news} The description has the new evidence.")
    else:
        why = "This is the report on the patch as it is now. The description is left as it stands."
        repo.comment(pull.number, case.marker, report.markdown(why))
    return repo.edit_pull(pull.number, **changes)


def _title_marker(title: str) -> str:
    return f"title-{digest(title)}"


def _has_subject(case: Case, sha: str, subject: str) -> bool:
    commit = case.repo.commit(sha)
    return commit is not None and commit.message.partition("\n")[0] == subject


def note_closed(case: Case, pull: Pull) -> None:
    """For one that was merged or closed without our hearing of it. It is never reopened."""
    _record(case, pull, case.bug.pr_verdict or case.verdict)
    commit = pull.merge_commit_sha if pull.merged else None
    with case.locked() as (session, bug):
        if bug.pr_number == pull.number:
            lifecycle.pull_request_closed(
                session, bug, merged=pull.merged, merge_commit=commit, actor=pull.merged_by
            )


def commit_message(report: Report) -> str:
    return f"{report.title()}\n\n{headline(report.results[0])}."


def _template(case: Case, report: Report, patch: Patch) -> str:
    trials = sum(len(result.trials) for result in report.results)
    return fill_template(
        patch.template,
        what=f"{escape(report.summary)}. The evidence is above.",
        tests=f"{code(case.bug.test)}, in the {trials} trials that are listed above.",
    )


def _description(case: Case, report: Report, patch: Patch, room: int) -> str:
    notes = []
    if any(each.result.commit != patch.tip for each in case.patched):
        notes.append(
            "The branch has moved since the trials. The patch changes the same lines on it."
        )
    link = ""
    if number := case.bug.issue_number:
        closes = case.is_cure and not case.unverified
        link = f"\n\nCloses #{number}." if closes else f"\n\n#{number} stays open."
    text = report.markdown(*notes, limit=room - 1000).rstrip() + link
    return own_part(marked(marked(text, case.marker), _title_marker(report.title())))


def _conclude(case: Case, pull: Pull, supported: bool = True, kept: str | None = None) -> None:
    # Only at first, so that a label which a person takes off stays off.
    if case.manners.labels and case.bug.pr_number != pull.number:
        try:
            case.repo.add_labels(pull.number, case.manners.labels)
        except Refused as error:
            log.warning("the labels were not added: %s", error)
    _record(case, pull, kept or case.verdict)
    if case.is_cure and supported and not kept:
        case.settle(BugState.IN_REVIEW, f"A review of #{pull.number}.")
    elif supported:
        case.settle(BugState.NEEDS_FIX, f"A real fix. #{pull.number} is only a mitigation.")
    else:
        case.settle(BugState.NEEDS_FIX, f"A person. The patch in #{pull.number} no longer stands.")


def _record(case: Case, pull: Pull, verdict: str) -> None:
    with case.locked() as (session, bug):
        if bug.branch is None and bug.round != case.bug.round:
            raise Overtaken  # it was closed, and a person has asked for a new one
        if bug.pr_number != pull.number:
            bug.pr_number, bug.pr_url, bug.pr_state = pull.number, pull.html_url, "open"
            kind = "the draft" if pull.draft else "the pull request"
            ledger.note(session, bug, "pr_opened", f"Opened {kind} #{pull.number}: {pull.title}")
        elif pull.state == "open" and (bug.pushed_sha, bug.pr_verdict) != (pull.head_sha, verdict):
            ledger.note(session, bug, "pr_updated", f"Gave #{pull.number} the new result.")
        bug.branch, bug.pushed_sha = pull.head_branch, pull.head_sha
        bug.pr_draft, bug.pr_verdict = pull.draft, verdict
