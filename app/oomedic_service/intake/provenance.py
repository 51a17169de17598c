"""Asks GitHub where a failed job's commit comes from."""

import re
from collections.abc import Iterable, Sequence

from sqlalchemy import select

from oomedic_service.ci.actions import actions_run
from oomedic_service.ci.events import FailedJob
from oomedic_service.context import Context
from oomedic_service.github import NotFound, Repo
from oomedic_service.github.records import Pull, Run
from oomedic_service.github.workflow import WORKFLOW_PATH
from oomedic_service.intake.trust import Provenance
from oomedic_service.store.models import Bug, Failure, Repository

# NVIDIA's copy-pr-bot copies a pull request's head to a branch. A merge queue merges it on one.
_BRANCH_OF_PULL = re.compile(r"pull-request/(\d{1,9})|gh-readonly-queue/.+/pr-(\d{1,9})-[0-9a-f]+")


def trace(context: Context, repository: Repository, job: FailedJob) -> Provenance:
    if _traced_to_default_branch(context, repository, job):
        return Provenance(job.commit, job.branch, on_default_branch=True)
    repo = context.github.repository(repository.full_name)
    default_branch = repository.default_branch
    if job.source != "github":
        return _trace_commit(repo, default_branch, job)
    run = actions_run(repo, job)
    # A run's path may end in @ref.
    if run.path.partition("@")[0] == WORKFLOW_PATH:
        return Provenance(job.commit, job.branch, own_workflow=True)
    if run.head_repository is None:
        return Provenance(job.commit, job.branch)
    return _trace_run(repo, default_branch, job, run)


def trace_checkout(
    repo: Repo, repository: Repository, job: FailedJob, commits: Sequence[str]
) -> Provenance | None:
    """Traces what a job of the default branch checked out in its place, if it did.

    A workflow that a comment starts runs there, and tests the pull request's head.
    """
    for commit in commits:
        if commit != job.commit and len(commit) == len(job.commit) and repo.commit(commit):
            other = job.model_copy(update={"commit": commit, "branch": None, "pull_request": None})
            found = _trace_commit(repo, repository.default_branch, other)
            # Beside its own commit, a job may check out an old release to compare with.
            if not found.on_default_branch and (found.pull or job.commit not in commits):
                return found
    return None


def _traced_to_default_branch(context: Context, repository: Repository, job: FailedJob) -> bool:
    """Asking again for each job of a large matrix would use up the hour's rate limit."""
    sibling = select(Failure.id).filter_by(build=job.build, commit=job.commit, pr_number=None)
    ours = sibling.join(Bug).where(Bug.repository_id == repository.id)
    with context.session() as session:
        return bool(job.build and session.scalar(ours.limit(1)))


def _trace_run(repo: Repo, default_branch: str, job: FailedJob, run: Run) -> Provenance:
    branch = run.head_branch
    # A fork's branch can have any name. A tag or a new branch may point into the default one.
    named = (branch, run.head_sha) == (default_branch, job.commit)
    if not run.from_fork and (named or _contains(repo, default_branch, job.commit)):
        return Provenance(job.commit, branch, on_default_branch=True)
    if not run.from_fork and (copied := _trace_branch_of_pull(repo, job.commit, branch)):
        return copied
    owner = str(run.head_repository).partition("/")[0]
    pulls = repo.pulls(head=f"{owner}:{branch}", state="all") if branch else []
    return Provenance(
        job.commit,
        branch,
        in_repository=not run.from_fork,
        pull=_likeliest(
            (pull for pull in pulls if pull.head_repository == run.head_repository), job.commit
        ),
    )


def _trace_commit(repo: Repo, default_branch: str, job: FailedJob) -> Provenance:
    """Other CIs do not say whose code they ran, and GitHub serves a fork's commits too."""
    if _contains(repo, default_branch, job.commit):
        return Provenance(job.commit, job.branch, on_default_branch=True)
    if copied := _trace_branch_of_pull(repo, job.commit, job.branch):
        return copied
    pulls = _numbered(repo, job.pull_request)
    if not pulls and repo.commit(job.commit):
        pulls = repo.pulls_of_commit(job.commit)
    return Provenance(
        job.commit,
        job.branch,
        in_repository=bool(job.branch and _contains(repo, job.branch, job.commit)),
        pull=_likeliest(pulls, job.commit),
    )


def _trace_branch_of_pull(repo: Repo, commit: str, branch: str | None) -> Provenance | None:
    named = _BRANCH_OF_PULL.fullmatch(branch or "")
    if named and (pulls := _numbered(repo, int(named[1] or named[2]))):
        return Provenance(commit, branch, pull=pulls[0], in_merge_queue=bool(named[2]))
    return None


def _numbered(repo: Repo, number: int | None) -> list[Pull]:
    try:
        return [repo.pull(number)] if number else []
    except NotFound:
        return []


def _contains(repo: Repo, branch: str, commit: str) -> bool:
    # A comparison would also take "owner:branch" or "pull/1/head" for a branch.
    tip = repo.branch_tip(branch)
    return tip is not None and (tip == commit or repo.is_ancestor(commit, tip))


def _likeliest(pulls: Iterable[Pull], commit: str) -> Pull | None:
    def rank(pull: Pull) -> tuple[bool, bool, int]:
        return pull.state == "open", pull.head_sha == commit, pull.number

    return max(pulls, key=rank, default=None)
