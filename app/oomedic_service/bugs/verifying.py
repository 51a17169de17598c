"""`/oomedic verify`: which tests a person's pull request is about, and their investigations."""

import re
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.report import code
from oomedic.waivers import runnable_id, waiver_files
from oomedic.waivers.waiver_file import read_waivers
from oomedic_service.bugs import ledger, replies
from oomedic_service.context import Context
from oomedic_service.github import Repo
from oomedic_service.github.records import Pull
from oomedic_service.github.remote_tree import RemoteTree
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import queueing
from oomedic_service.scheduling.placement import Place, place_of, usual_place
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    Failure,
    Investigation,
    InvestigationState,
    Repository,
)
from oomedic_service.store.runners import live_runners

MAX_TESTS = 5


@dataclass(frozen=True)
class Request:
    pull: Pull
    base: str
    # Each with the platforms of the waivers that the pull request lifts for it.
    tests: dict[str, list[str]]


def prepare(context: Context, repository: Repository, number: int, argument: str) -> Request:
    repo = context.github.repository(repository.full_name)
    config, pull = config_of(repository), repo.pull(number)
    if pull.state != "open" or pull.head_repository is None:
        raise InputError("This pull request is closed, or its fork is gone.")
    if repository.config_error:
        raise InputError(f"The config cannot be read. {repository.config_error}")
    base = repo.merge_base(repo.branch_tip(pull.base_branch) or pull.base_sha, pull.head_sha)
    if base is None:
        raise InputError("This pull request shares no history with its base.")
    head = RemoteTree(repo, pull.head_sha)
    lifted = _lifted(RemoteTree(repo, base), head, config)
    if argument:
        test = runnable_id(head, config, argument)
        if test is None:
            raise InputError(f"This pull request has no test {argument} under {config.tests.root}.")
        tests = [str(test)]
    else:
        tests = _linked(context, repository, pull) or [*lifted]
        tests = tests or _edited(context, repo, repository, base, pull)
    if not tests:
        raise InputError("No open bug or lifted waiver tells which test this is about. Name it.")
    if len(tests) > MAX_TESTS:
        raise InputError(f"This may be about any of {len(tests)} tests. Name one.")
    return Request(pull, base, {test: lifted.get(test, []) for test in tests})


def start(session: Session, repository: Repository, request: Request, actor: str) -> str:
    """Returns the reply."""
    pull = request.pull
    here = Investigation.repository_id == repository.id, Investigation.pr_number == pull.number
    earlier = queueing.unfinished(session, *here, Investigation.kind == "verify")
    lines, started = [], []
    for test, platforms in sorted(request.tests.items()):
        current = None
        for each in (each for each in earlier if each.job["test"] == test):
            if each.job["commit"] == pull.head_sha:
                current = each
            else:
                queueing.stop(each, f"The check of {short_sha(pull.head_sha)} took its place.")
        started.append(current or _queue(session, repository, request, test, platforms, actor))
        lines.append(f"- {code(test)}{_delay(session, started[-1])}")
    text = f"To be run at the base, {request.base}, and the head, {pull.head_sha}:\n\n"
    held = [each for each in started if each.state == InvestigationState.NEEDS_APPROVAL]
    return text + "\n".join(lines) + (f"\n\n{replies.approval_wanted(held[0])}" if held else "")


def _queue(
    session: Session,
    repository: Repository,
    request: Request,
    test: str,
    platforms: list[str],
    actor: str,
) -> Investigation:
    config, pull = config_of(repository), request.pull
    bug = session.scalar(select(Bug).filter_by(repository_id=repository.id, test=test))
    failures = ledger.open_failures(session, bug) if bug else []
    places = [ledger.place_failure(config, failure) for failure in failures]
    places += [place_of(entry) for entry in config.platforms if entry.name in platforms]
    place = _with_runner(session, places or [usual_place(config.platforms)])
    findings = [
        each.finding for each in failures if each.platform == place.platform and each.finding
    ]
    job = Job(
        kind="verify",
        test=test,
        commit=pull.head_sha,
        base=request.base,
        config=config,
        platform=place.platform,
        invocation=findings[-1].get("invocation") if findings else None,
        bugs=tuple(url for url in (bug.bug_url, bug.issue_url) if url) if bug else (),
    )
    if bug:
        ledger.note(session, bug, "verify", f"#{pull.number} is to be checked as a fix.", actor)
    return queueing.queue(
        session, repository, bug, job, place, pr_number=pull.number, from_fork=pull.from_fork
    )


def _with_runner(session: Session, places: list[Place]) -> Place:
    runners = live_runners(session)
    return next((place for place in places if queueing.served(runners, place)), places[0])


def _delay(session: Session, investigation: Investigation) -> str:
    if investigation.state != InvestigationState.QUEUED:
        return ""
    return f". Waits for: {code(queueing.waits_for(session, investigation))}"


def _open_bugs(context: Context, repository: Repository) -> list[Bug]:
    with context.session() as session:
        ours = select(Bug).filter_by(repository_id=repository.id)
        return list(session.scalars(ours.where(Bug.state.in_(OPEN_STATES))))


def _linked(context: Context, repository: Repository, pull: Pull) -> list[str]:
    """The tests of the bugs that the pull request names, belongs to or has failed with."""
    text = f"{pull.title}\n{pull.body}"
    numbers = {pull.number, *map(int, re.findall(r"(?<![\w/])#(\d{1,9})\b", text))}
    with context.session() as session:
        failing = select(Failure.bug_id).where(Failure.pr_number == pull.number, Failure.open)
        failed_here = set(session.scalars(failing))

    def names(words: str | None) -> bool:
        return bool(words and words in text and re.search(rf"{re.escape(words)}(?![\w\[])", text))

    return [
        bug.test
        for bug in _open_bugs(context, repository)
        if bug.id in failed_here
        or numbers & {bug.pr_number, bug.issue_number}
        or any(map(names, (bug.test, bug.bug_url, bug.issue_url, bug.pr_url)))
    ]


def _lifted(base: RemoteTree, head: RemoteTree, config: Config) -> dict[str, list[str]]:
    tests: dict[str, list[str]] = {}
    for path in filter(base.exists, waiver_files(base, config)):
        remaining = read_waivers(path, head.read(path)) if head.exists(path) else []
        kept = {(waiver.test, waiver.platform) for waiver in remaining}
        for waiver in read_waivers(path, base.read(path)):
            gone = (waiver.test, waiver.platform) not in kept
            if gone and (test := runnable_id(head, config, waiver.test)):
                tests.setdefault(str(test), []).extend([waiver.platform] if waiver.platform else [])
    return tests


def _edited(
    context: Context, repo: Repo, repository: Repository, base: str, pull: Pull
) -> list[str]:
    """The last resort, which also finds a skip decorator's test: open bugs in changed files."""
    config, changed = config_of(repository), repo.changed_files(base, pull.head_sha)
    bugs = _open_bugs(context, repository)
    return [bug.test for bug in bugs if config.test_path(NodeId.parse(bug.test)) in changed]
