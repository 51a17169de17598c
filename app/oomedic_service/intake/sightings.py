"""All that must be asked of GitHub and the CI about a failed job, before a row is written."""

from collections.abc import Sequence

from sqlalchemy import select

from oomedic.logs.finding import Finding
from oomedic.redaction import redact
from oomedic.sizes import format_size
from oomedic_service.ci.events import FailedJob
from oomedic_service.ci.history import last_green
from oomedic_service.ci.logs import Reading
from oomedic_service.ci.reports import MAX_TESTS_PER_JOB
from oomedic_service.ci.system import Access
from oomedic_service.context import Context
from oomedic_service.github.remote_tree import RemoteTree, name_test
from oomedic_service.intake.failures import Sighting
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.intake.trust import Origin
from oomedic_service.repositories import config_of
from oomedic_service.scheduling.placement import place_job
from oomedic_service.store.models import Bug, Failure, Repository

_MAX_TEXT = 8000


def gather_sightings(
    context: Context,
    access: Access,
    repository: Repository,
    job: FailedJob,
    origin: Origin,
    reading: Reading,
    *,
    patient: bool,
) -> list[Sighting] | Decision:
    """Returns one sighting for each test on each platform."""
    repo, config = access.repo, config_of(repository)
    tree = RemoteTree(repo, job.commit)
    printed = [*dict.fromkeys(each.test for each in reading.log.findings if each.test)]
    del printed[MAX_TESTS_PER_JOB:]
    # An id that already names a bug needs no looking up.
    known = _fix_commits(context, repository, printed)
    tests = {each: each if each in known else name_test(tree, config, each) for each in printed}
    by_place: dict[tuple[str, str], Finding] = {}
    for finding in reading.log.findings:
        if test := tests.get(finding.test or ""):
            platform = _platform(repository, job, finding) or ""
            by_place.setdefault(
                (test, platform), _cleaned(finding, test, access.settings.secrets())
            )
    if not by_place:
        return _why_no_bug(reading, access.settings.secrets())

    # In the order of their tests, so that two jobs lock their bugs in the same order.
    found = [(test, finding) for (test, _), finding in sorted(by_place.items())]
    good = _last_green_commit(context, access, repository, job, origin, found, patient)
    checked_out = reading.log.commit if job.commit not in reading.log.commits else None
    fixes = _fix_commits(context, repository, [test for test, _ in found])
    # A fix that a force-push took off the branch excuses no failure.
    lacks = {
        fix: not repo.is_ancestor(fix, job.commit)
        and repo.is_ancestor(fix, repository.default_branch)
        for fix in set(filter(None, fixes.values()))
    }
    return [
        Sighting(test, finding, good, fix, bool(fix and lacks[fix]), checked_out, key)
        for at, (test, finding) in enumerate(found)
        for fix in [fixes.get(test)]
        # The stages of one build may run the same test on several platforms.
        for key in [f"{job.key}#{finding.stage}" if at and found[at - 1][0] == test else job.key]
    ]


def _platform(repository: Repository, job: FailedJob, finding: Finding) -> str | None:
    platforms = config_of(repository).platforms
    place = place_job(platforms, job.labels, job.name, named=job.platform, stage=finding.stage)
    return place.platform


def _fix_commits(
    context: Context, repository: Repository, tests: list[str]
) -> dict[str, str | None]:
    """Returns the commit of the last fix of each of these tests that has a bug."""
    bugs = select(Bug.test, Bug.fix_commit).filter_by(repository_id=repository.id)
    with context.session() as session:
        return dict(session.execute(bugs.where(Bug.test.in_(tests))).all())


def _why_no_bug(reading: Reading, secrets: Sequence[str]) -> Decision:
    if reading.log.findings:
        first = reading.log.findings[0]
        words = redact(first.message[:_MAX_TEXT], secrets)[:300]
        why = first.doubt or "of no pytest test that could be run"
        text = f"Line {first.line} has an OOM, but {why[:300]}: {words}"
        return Decision(Reason.NO_TEST, text)
    if reading.cut_at_bytes is not None:
        text = f"The log's first {format_size(reading.cut_at_bytes)} show no OOM. It goes on."
        return Decision(Reason.NO_OOM, text)
    return Decision(Reason.NO_OOM, "The log shows no OOM.")


def _cleaned(finding: Finding, test: str, secrets: Sequence[str]) -> Finding:
    """Returns the finding without secrets, and with earlier tests spelt as this one now is."""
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


def _last_green_commit(
    context: Context,
    access: Access,
    repository: Repository,
    job: FailedJob,
    origin: Origin,
    found: list[tuple[str, Finding]],
    patient: bool,
) -> str | None:
    if origin.pull:
        # What the pull request itself adds is the question there.
        base = access.repo.merge_base(origin.pull.base_sha, job.commit)
        return base if base != job.commit else None
    test, finding = found[0]
    platform = _platform(repository, job, finding)
    # The rest of a matrix need not search the history again.
    same = (
        select(Failure.good)
        .join(Bug)
        .where(Bug.repository_id == repository.id, Bug.test == test, Failure.pr_number.is_(None))
        .where(Failure.commit == job.commit, Failure.platform == platform)
        .where(Failure.source == job.source)
    )
    with context.session() as session:
        earlier = session.scalars(same.order_by(Failure.id.desc()).limit(1)).all()
    if earlier and not job.good:
        return earlier[0]
    return last_green(access, repository.default_branch, job, patient=patient)
