"""Answers on a person's pull request: to `verify`, or to an OOM on its branch."""

from sqlalchemy import select

from oomedic.records.commit import short_sha
from oomedic.records.result import Result, Verification
from oomedic.report import code, render_markdown, render_verification
from oomedic_service.context import Context
from oomedic_service.queue.work import Claim
from oomedic_service.repositories import dry_run
from oomedic_service.store.models import Failure, Investigation
from oomedic_service.store.results import load_result
from oomedic_worker.tasks.publishing.allow_list import publishable
from oomedic_worker.tasks.publishing.case import marker_of
from oomedic_worker.tasks.publishing.reporting import plain_links, where_the_rest_is, with_evidence

_LIMIT = 58_000


def answer(context: Context, claim: Claim) -> None:
    with context.session() as session:
        row = session.get(Investigation, claim.subject_id)
        if row is None or row.pr_number is None or dry_run(context.settings, row.repository):
            return
        result = load_result(row)
        failures = select(Failure.job_url).filter_by(bug_id=row.bug_id, pr_number=row.pr_number)
        job_url = session.scalar(failures.order_by(Failure.id.desc()).limit(1))
    context.github.pace()
    if result:
        result = publishable(result, context.settings.secrets())
        text = _report(context, row, row.pr_number, result, job_url)
    else:
        test, commit = code(row.job["test"]), code(short_sha(row.job["commit"]))
        text = f"oomedic could not investigate {test} at {commit}.\n"
    text += f"\n{where_the_rest_is(context, row)}"
    claim.check()
    context.github.repository(row.repository.full_name).comment(row.pr_number, marker_of(row), text)


def _report(
    context: Context,
    row: Investigation,
    number: int,
    result: Result | Verification,
    job_url: str | None,
) -> str:
    notes = []
    head = context.github.repository(row.repository.full_name).pull(number).head_sha
    if head != result.commit:
        tried, newest = short_sha(result.commit), short_sha(head)
        notes.append(f"This is about {tried}. The pull request is now at {newest}.")
    if isinstance(result, Result) and result.patch:
        notes.append("The patch is a suggestion. Nothing was pushed to this branch.")
    links = with_evidence(context, [(row, result)], plain_links(context, row, job_url))
    links = links.model_copy(update={"notes": tuple(notes)})
    if isinstance(result, Result):
        return render_markdown([result], links, limit=_LIMIT)
    return render_verification(result, links, limit=_LIMIT)
