"""A bug's one issue, for evidence that no pull request carries."""

from oomedic_service.bugs import ledger
from oomedic_service.bugs.states import Step
from oomedic_service.github import NotFound
from oomedic_service.github.description import around_own_part, own_part
from oomedic_service.github.records import Issue
from oomedic_service.github.wording import BODY_LIMIT, is_marked, marked, shorten, slug, units
from oomedic_worker.tasks.publishing.case import Case
from oomedic_worker.tasks.publishing.reporting import Report


def report_in_issue(case: Case) -> None:
    """A later result is a comment on it. One that a person closed stays closed."""
    marker = f"bug-{slug(case.bug.test)}"
    try:
        issue = _find(case, marker)
        if issue is None or not is_marked(issue.body, case.edition):
            issue = _write(case, issue, marker)
        if issue.state != "open" and case.bug.issue_state == "withdrawn":
            case.repo.edit_issue(issue.number, state="open")
            issue = case.repo.issue(issue.number)
    except NotFound as error:
        if error.status != 410:
            raise
        _settle(case, "The evidence is on this page only, because the repository has no issues.")
        return
    with case.locked() as (session, bug):
        bug.issue_state = issue.state
        if bug.issue_number != issue.number:
            bug.issue_number, bug.issue_url = issue.number, issue.html_url
            ledger.note(session, bug, "issue_opened", f"Opened #{issue.number}: {issue.title}")
    _settle(case, f"The evidence is in #{issue.number}.")


def _find(case: Case, marker: str) -> Issue | None:
    if case.bug.issue_number:
        try:
            return case.repo.issue(case.bug.issue_number)
        except NotFound:
            pass  # it was deleted
    return case.repo.find_issue(marker)


def _write(case: Case, issue: Issue | None, marker: str) -> Issue:
    report = Report(case)
    report.link_evidence()
    notes = []
    if case.patched:
        setting = "mitigations" if case.manners.max_open else "max_open"
        notes.append(f"There is no pull request, because of this repository's {setting} setting.")
    text = report.markdown(*notes)
    case.check()
    part = own_part(marked(marked(text, case.marker), case.edition))
    if issue is None:
        return case.repo.create_issue(
            shorten(report.summary), marked(part, marker), case.manners.labels
        )
    # The description gains the tests that have joined it, for as long as it has these results.
    body = case.repo.issue(issue.number).body
    around = around_own_part(body) if is_marked(body, case.marker) else None
    if around and units(part.join(around)) <= BODY_LIMIT:
        case.repo.edit_issue(issue.number, body=part.join(around))
    else:
        case.repo.comment(issue.number, case.marker, text)
    return issue


def _settle(case: Case, where: str) -> None:
    if case.verdict in ("not_reproduced", "already_fixed") and not case.patched:
        case.settle(Step.PASSED, f"It passes when it is run again. {where}")
    elif case.is_cure or case.is_fix:
        case.settle(Step.HANDED_OVER, f"A person to apply the patch. {where}")
    else:
        case.settle(Step.UNFIXED, f"A real fix. {where}")
