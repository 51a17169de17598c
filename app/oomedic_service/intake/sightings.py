"""All that must be asked of GitHub and the CI about a failed job, before a row is written."""

from collections.abc import Sequence

from sqlalchemy import select

from oomedic.logs.finding import Finding
from oomedic.report import redact
from oomedic.sizes import format_size
from oomedic_service.ci.events import FailedJob
from oomedic_service.ci.history import last_green
from oomedic_service.ci.logs import Reading, read_job
from oomedic_service.ci.reports import MAX_TESTS_PER_JOB
from oomedic_service.context import Context
from oomedic_service.github import Repo
from oomedic_service.github.remote_tree import RemoteTree, name_test
from oomedic_service.intake.failures import Sighting
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.intake.trust import Origin
from oomedic_service.repositories import config_of
from oomedic_service.scheduling.placement import place_job
from oomedic_service.store.models import Bug, Failure, Repository

_MAX_TEXT = 8000


def sight(
    context: Context, repository: Repository, job: FailedJob, origin: Origin, *, patient: bool
) -> list[Sighting] | Decision:
    repo = context.github.repository(repository.full_name)
    config = config_of(repository)
    reading = read_job(context.settings, repo, job, config.log_rules)
    tree = RemoteTree(repo, job.commit)
    findings = [each for each in reading.findings if each.test][:MAX_TESTS_PER_JOB]
    # An id that already names a bug needs no looking up.
    known = _fixes(context, repository, [str(finding.test) for finding in findings])
    by_test: dict[str, Finding] = {}
    for finding in findings:
        printed = str(finding.test)
        if test := printed if printed in known else name_test(tree, config, printed):
            by_test.setdefault(test, _cleaned(finding, test, context.settings.secrets()))
    if not by_test:
        return _nothing(reading, context.settings.secrets())

    # In the order of their tests, so that two jobs lock their bugs in the same order.
    found = sorted(by_test.items())
    good = _good(context, repo, repository, job, origin, found, patient)
    checked_out = reading.commit if not job.commit.startswith(reading.commit or "") else None
    fixes = _fixes(context, repository, [*by_test])
    lacks = {fix: not repo.is_ancestor(fix, job.commit) for fix in set(fixes.values()) if fix}
    return [
        Sighting(test, finding, good, fix, bool(fix and lacks[fix]), checked_out)
        for test, finding in found
        for fix in [fixes.get(test)]
    ]


def _fixes(context: Context, repository: Repository, tests: list[str]) -> dict[str, str | None]:
    """For each of these tests that has a bug, the commit of its last fix."""
    bugs = select(Bug.test, Bug.fix_commit).filter_by(repository_id=repository.id)
    with context.session() as session:
        return dict(session.execute(bugs.where(Bug.test.in_(tests))).all())


def _nothing(reading: Reading, secrets: Sequence[str]) -> Decision:
    if reading.findings:
        first = reading.findings[0]
        words = redact(first.message[:_MAX_TEXT], secrets)[:300]
        text = f"Line {first.line} has an OOM, but of no pytest test that could be run: {words}"
        return Decision(Reason.NO_TEST, text)
    if reading.cut_at_bytes is not None:
        text = f"The log's first {format_size(reading.cut_at_bytes)} show no OOM. It goes on."
        return Decision(Reason.NO_OOM, text)
    return Decision(Reason.NO_OOM, "The log shows no OOM.")


def _cleaned(finding: Finding, test: str, secrets: Sequence[str]) -> Finding:
    """Without secrets, and with the earlier tests spelt as this one now is."""
    printed, path = str(finding.test).partition("::")[0], test.partition("::")[0]
    dropped = printed.removesuffix(path) if printed.endswith(path) else ""
    added = path.removesuffix(printed) if path.endswith(printed) else ""
    return finding.model_copy(
        update={
            "test": test,
            "after": tuple(added + earlier.removeprefix(dropped) for earlier in finding.after),
            "message": redact(finding.message[:_MAX_TEXT], secrets),
            "excerpt": redact(finding.excerpt[:_MAX_TEXT], secrets),
        }
    )


def _good(
    context: Context,
    repo: Repo,
    repository: Repository,
    job: FailedJob,
    origin: Origin,
    found: list[tuple[str, Finding]],
    patient: bool,
) -> str | None:
    if origin.pull:
        # What the pull request itself adds is the question there.
        base = repo.merge_base(origin.pull.base_sha, job.commit)
        return base if base != job.commit else None
    test, finding = found[0]
    place = place_job(
        config_of(repository).platforms,
        job.labels,
        job.name,
        named=job.platform,
        stage=finding.stage,
    )
    # The rest of a matrix need not search the history again.
    same = (
        select(Failure.good)
        .join(Bug)
        .where(Bug.repository_id == repository.id, Bug.test == test, Failure.pr_number.is_(None))
        .where(Failure.commit == job.commit, Failure.platform == place.platform)
        .where(Failure.source == job.source)
    )
    with context.session() as session:
        earlier = session.scalars(same.order_by(Failure.id.desc()).limit(1)).all()
    if earlier and not job.good:
        return earlier[0]
    return last_green(context.settings, repo, repository.default_branch, job, patient=patient)
