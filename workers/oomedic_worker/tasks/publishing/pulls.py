"""A bug's one pull request."""

import logging
from itertools import count

from oomedic.records.commit import short_sha
from oomedic.records.result import FIX_FILE, PATCH_FILE
from oomedic.report import code, escape, headline
from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.bugs.states import Step
from oomedic_service.github import BRANCH_PREFIX, Refused
from oomedic_service.github.description import around_own_part, digest, own_part
from oomedic_service.github.manners import fill_template
from oomedic_service.github.records import Pull
from oomedic_service.github.requests import request_sync
from oomedic_service.github.wording import BODY_LIMIT, is_marked, marked, shorten, slug, units
from oomedic_service.queue.work import Later
from oomedic_service.store.evidence import store_evidence
from oomedic_worker.tasks.publishing.branch import is_ours, push_patch
from oomedic_worker.tasks.publishing.case import Case, Overtaken
from oomedic_worker.tasks.publishing.patch import Patch, patch_on_tip
from oomedic_worker.tasks.publishing.reporting import Report
from oomedic_worker.tasks.publishing.wanted import Existing, Proposal, wanted_pull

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
    _push(case, branch, head, patch, commit_message(report))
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
    _conclude(case, pull, case.pull_verdict)


def update_pull(case: Case, pull: Pull) -> None:
    """Brings an open pull request in line with these results, unless it already states them."""
    if is_marked(pull.body, case.edition):
        _conclude(case, pull, case.pull_verdict)
        return
    repo = case.repo
    wanted = wanted_pull(
        Proposal(case.pull_verdict, case.proposes_patch, case.is_cure),
        Existing(is_untouched(case, pull), pull.draft, case.bug.pr_verdict),
    )
    patch = None if wanted.refusal else patch_on_tip(case)
    report = Report(case, patch)
    report.link_evidence()
    case.check()
    # It is a draft before it gets a patch that is not ready, and until it has one that is.
    if wanted.draft and not pull.draft:
        repo.set_draft(pull, True)
    if patch:
        _push(case, pull.head_branch, pull.head_sha, patch, commit_message(report))
        if pull.draft and not wanted.draft:
            repo.set_draft(pull, False)
        pull = _restate(case, report, patch, pull)
    else:
        repo.comment(pull.number, case.marker, report.markdown(wanted.refusal or ""))
        pull = repo.pull(pull.number)
    _conclude(case, pull, wanted.verdict)


def rebuild_pull(case: Case, pull: Pull) -> None:
    """Makes the same change on the default branch's tip, with the waivers that are there now."""
    patch = patch_on_tip(case)
    report = Report(case, patch)
    report.link_evidence()
    case.check()
    message = f"Merge {pull.base_branch}, and make the same change on it"
    sha = _push(case, pull.head_branch, pull.head_sha, patch, message)
    _restate(case, report, patch, pull)
    with case.locked() as (session, bug):
        if bug.pr_number == pull.number and bug.pushed_sha != sha:
            bug.pushed_sha = sha
            text = f"#{pull.number} was brought up to {short_sha(patch.tip)}."
            ledger.note(session, bug, "pr_refreshed", text)


def is_untouched(case: Case, pull: Pull) -> bool:
    on_default = pull.base_branch == case.bug.repository.default_branch
    return on_default and is_ours(case.repo, pull.head_sha)


def _push(case: Case, branch: str, head: str | None, patch: Patch, message: str) -> str:
    sha = push_patch(case.repo, branch, head, patch, message)
    with case.locked() as (session, _):
        name = FIX_FILE if case.is_fix else PATCH_FILE
        store_evidence(session, case.patched[0].investigation.id, name, patch.diff)
    return sha


def states_results(case: Case, pull: Pull) -> bool:
    return is_marked(pull.body, case.marker) or case.repo.has_comment(pull.number, case.marker)


def _restate(case: Case, report: Report, patch: Patch, earlier: Pull) -> Pull:
    """Replaces our own title and our own part of the description, and nothing of a person's."""
    # Read anew, since a person may have written while the patch was made.
    repo, pull = case.repo, case.repo.pull(earlier.number)
    # Under the same verdict, a person who has made it ready or taken the warning off is not undone.
    warns = _NO_DRAFTS in pull.title or case.bug.pr_verdict != case.pull_verdict
    warning = _NO_DRAFTS if warns and not (case.is_cure or pull.draft) else ""
    title = pull.title.replace(_NO_DRAFTS, "")
    changes = {"title": shorten(warning + title)}
    if is_marked(pull.body, _title_marker(title)) or _has_subject(case, earlier.head_sha, title):
        changes["title"] = report.title(warning)
    around = around_own_part(pull.body)
    if around and (room := BODY_LIMIT - units("".join(around))) >= _LEAST_ROOM:
        changes["body"] = _description(case, report, patch, room).join(around)
        if case.bug.pr_verdict not in (None, case.pull_verdict):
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
    _record(case, pull, case.bug.pr_verdict or case.pull_verdict)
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
    if needed := patch.manners.before_ci:
        notes.append(f"CI runs on this pull request once {needed.rstrip('.')}.")
    link = ""
    if number := case.bug.issue_number:
        closes = (case.is_cure or case.is_fix) and not case.unverified
        link = f"\n\nCloses #{number}." if closes else f"\n\n#{number} stays open."
    text = report.markdown(*notes, limit=room - 1000).rstrip() + link
    for marker in dict.fromkeys((case.marker, case.edition, _title_marker(report.title()))):
        text = marked(text, marker)
    return own_part(text)


def _conclude(case: Case, pull: Pull, verdict: str) -> None:
    # Only at first, so that a label which a person takes off stays off.
    if case.manners.labels and case.bug.pr_number != pull.number:
        try:
            case.repo.add_labels(pull.number, case.manners.labels)
        except Refused as error:
            log.warning("the labels were not added: %s", error)
    _record(case, pull, verdict)
    if case.proposes_patch:
        with case.current() as (session, bug):
            lifecycle.show_pull_request(session, bug)
    else:
        case.settle(Step.HANDED_OVER, f"A person. The patch in #{pull.number} no longer stands.")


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
        if bug.pushed_sha != pull.head_sha:
            # A waiver may have landed since the patch was made.
            bug.watched_sha = None
            request_sync(session, bug.repository_id)
        bug.branch, bug.pushed_sha = pull.head_branch, pull.head_sha
        bug.pr_draft, bug.pr_verdict = pull.draft, verdict
