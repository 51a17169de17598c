"""A bug with the results that stand for it, and the bug's row as publishing changes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from sqlalchemy.orm import Session

from oomedic.config import Config
from oomedic.config.pull_requests import PullRequests
from oomedic.records.job import Job
from oomedic.records.remedy import Remedy
from oomedic.records.result import CURES, Result
from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.bugs.states import Step, move
from oomedic_service.context import Context
from oomedic_service.github import Repo
from oomedic_service.github.description import digest
from oomedic_service.queue.work import Claim
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import rounds
from oomedic_service.scheduling.planning import PROVED_FIX
from oomedic_service.store.models import Bug, BugState, Investigation
from oomedic_service.store.results import load_result


class Overtaken(Exception):
    """A person or a newer investigation has moved the bug on, and this result is not wanted."""


@dataclass(frozen=True)
class Tested:
    """One platform's result, with the config and the very patch that its trials ran."""

    investigation: Investigation
    result: Result
    config: Config
    remedy: Remedy | None
    patch: str

    @classmethod
    def load(cls, investigation: Investigation) -> Self:
        result = load_result(investigation)
        assert isinstance(result, Result)
        config = Job.model_validate(investigation.job).config or Config()
        if result.fix:
            return cls(investigation, result, config, result.fix.remedy, result.fix.patch)
        remedy = result.remedy if result.pull_request else None
        return cls(investigation, result, config, remedy, result.patch or "")


@dataclass(frozen=True)
class Case:
    context: Context
    claim: Claim
    bug: Bug
    # The gravest first.
    tested: Sequence[Tested]
    job_url: str | None
    # The platforms on which CI failed, and no trial passed.
    unverified: tuple[str, ...]
    followers: Sequence[Bug]

    @classmethod
    def load(cls, context: Context, claim: Claim) -> Self | None:
        """None if there is nothing to publish."""
        with context.session() as session:
            bug = session.get(Bug, claim.subject_id)
            if bug is None or not _wanted(session, bug):
                return None
            tested = [Tested.load(each) for each in rounds.standing(session, bug)]
            urls = (failure.job_url for failure in ledger.branch_failures(session, bug))
            url = next(filter(None, urls), None)
            fixing = any(each.result.fix for each in tested)
            unverified = lifecycle.platform_names(lifecycle.unverified(session, bug, fixing=fixing))
            followers = ledger.followers(session, bug)
            return cls(context, claim, bug, tested, url, unverified, followers) if tested else None

    @property
    def repo(self) -> Repo:
        return self.context.github.repository(self.bug.repository.full_name)

    @property
    def manners(self) -> PullRequests:
        return config_of(self.bug.repository).pull_requests

    @property
    def verdict(self) -> str:
        return self.tested[0].result.verdict

    @property
    def patched(self) -> list[Tested]:
        """Those whose patch is proposed. A fix is never mixed with what it was not run with."""
        fixed = [each for each in self.tested if each.result.fix]
        if fixed:
            return [it for it in fixed if it.remedy and it.remedy.changes_like(fixed[0].remedy)]
        return [each for each in self.tested if each.remedy]

    @property
    def is_fix(self) -> bool:
        return any(each.result.fix for each in self.tested)

    @property
    def pull_verdict(self) -> str:
        """What the merge of its pull request would mean."""
        return PROVED_FIX if self.is_fix else self.verdict

    @property
    def is_cure(self) -> bool:
        """Whether the patch is ready to merge: no platform may have found anything graver."""
        ready = all(each.result.pull_request == "ready" for each in self.patched)
        return bool(self.patched) and ready and self.verdict in CURES

    @property
    def proposes_patch(self) -> bool:
        return self.is_cure or self.is_fix or (bool(self.patched) and self.manners.mitigations)

    @property
    def wants_pull(self) -> bool:
        return self.proposes_patch and self.manners.max_open > 0

    @property
    def marker(self) -> str:
        """Names these results in a comment."""
        return marker_of(max((each.investigation for each in self.tested), key=lambda it: it.id))

    @property
    def edition(self) -> str:
        """Names these results, with what can change about them while no trial runs."""
        facts = [*self.unverified, *((each.test, each.patched) for each in self.followers)]
        return f"{self.marker}-{digest(repr(facts))}" if facts else self.marker

    @contextmanager
    def locked(self) -> Iterator[tuple[Session, Bug]]:
        """For facts, which hold whatever has become of the bug."""
        with self.claim.transaction() as session:
            yield session, ledger.lock_bug(session, session.get_one(Bug, self.bug.id))

    @contextmanager
    def current(self) -> Iterator[tuple[Session, Bug]]:
        """For decisions. Raises `Overtaken` if these results no longer stand."""
        with self.locked() as (session, bug):
            moved_on = (bug.round, bug.concluded_id) != (self.bug.round, self.bug.concluded_id)
            if moved_on or not _wanted(session, bug):
                raise Overtaken
            yield session, bug

    def check(self) -> None:
        """Call it before a write that people will see."""
        with self.current():
            pass

    def settle(self, step: Step, waiting_for: str) -> None:
        with self.current() as (session, bug):
            move(session, bug, step, waiting_for)


def marker_of(investigation: Investigation) -> str:
    # An id alone comes round again in a new database.
    return f"result-{investigation.id}-{investigation.created_at:%Y%m%d%H%M%S}"


def _wanted(session: Session, bug: Bug) -> bool:
    over = bug.held or bug.fixed_at or bug.state in (BugState.IGNORED, BugState.FIXED)
    return not (over or bug.lead_id) and rounds.active(session, bug) is None
