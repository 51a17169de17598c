"""What a webhook becomes at the edge. A delivery stores this, and never the payload itself."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints, TypeAdapter

from oomedic.logs.finding import Finding
from oomedic.records.model import Model

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_TEXT = 255
_MAX_LINK = 2000


def _one_line(text: str) -> str:
    # PostgreSQL refuses NUL, and an overlong name is no reason to lose a failure.
    return _CONTROL.sub(" ", text[:_MAX_TEXT]).strip()


def _web_link(url: str | None) -> str | None:
    """Drops what a page must not link to, such as `javascript:`."""
    linkable = url and len(url) <= _MAX_LINK and re.fullmatch(r"https?://[^\x00-\x20\x7f]+", url)
    return url if linkable else None


Text = Annotated[str, AfterValidator(_one_line)]
Link = Annotated[str | None, AfterValidator(_web_link)]
Sha = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{40}$", to_lower=True)]
FullName = Annotated[str, StringConstraints(pattern=r"^[\w.-]+/[\w.-]+$", max_length=140)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Number = Annotated[int, Field(gt=0, lt=2**31)]


class JobMark(Model):
    """What an owner knows a job by."""

    name: Text = ""
    commit: Text | None = None
    url: Link = None


class Checkout(Model):
    """A commit that a build may have tested."""

    commit: Sha
    repository: FullName | None = None
    branch: Text | None = None
    pull_request: Number | None = None
    # A parameter of the build named it.
    asked_for: bool = False


class _Event(Model):
    @property
    def key(self) -> str | None:
        """The same for every delivery that tells of the same thing."""
        return None

    @property
    def job(self) -> JobMark | None:
        return None


class _Failed(_Event):
    # The CI system's name.
    source: str
    # The same for every delivery about this run of this job, and different for a rerun.
    id: Text
    name: Text
    url: Link = None
    # The run's or build's address, below the CI's configured API.
    build: str = ""
    # A person, a newer run or a time limit ended it, so it may have no log.
    cancelled: bool = False


class FailedJob(_Failed):
    """A CI job that failed, for whatever reason."""

    kind: Literal["failed_job"] = "failed_job"
    repository: FullName
    labels: tuple[Text, ...] = ()
    commit: Sha
    branch: Text | None = None
    pull_request: Number | None = None
    # The rest comes only with `POST /api/failures`.
    platform: Text | None = None
    good: Sha | None = None
    log: str | None = None
    log_gzip: str | None = None
    findings: tuple[Finding, ...] | None = None

    @property
    def key(self) -> str:
        return f"{self.source}:{self.repository.lower()}:{self.id}"

    @property
    def job(self) -> JobMark:
        return JobMark(name=self.name, commit=self.commit, url=self.url)


class FailedBuild(_Failed):
    """A failure whose repository and commit must be asked of its CI."""

    kind: Literal["failed_build"] = "failed_build"
    repository: None = None
    # What the webhook did say.
    told: Checkout | None = None

    @property
    def key(self) -> str:
        return f"{self.source}::{self.id}"

    @property
    def job(self) -> JobMark:
        return JobMark(name=self.name, commit=self.told and self.told.commit, url=self.url)

    def of(self, repository: str, tested: Checkout) -> FailedJob:
        known = self.model_dump(include=set(_Failed.model_fields))
        where = tested.model_dump(include={"commit", "branch", "pull_request"})
        return FailedJob(repository=repository, **known, **where)


class Command(_Event):
    """A comment's line that starts with `/oomedic`."""

    kind: Literal["command"] = "command"
    repository: FullName
    comment_id: Id
    number: Number
    on_pull_request: bool
    author: Text
    verb: Text
    argument: str

    @property
    def key(self) -> str:
        return f"comment:{self.repository.lower()}:{self.comment_id}"


class PullRequestChanged(_Event):
    """Closed or reopened. Hooks come out of order, so which it is now is asked of GitHub."""

    kind: Literal["pull_request"] = "pull_request"
    repository: FullName
    number: Number
    actor: Text


class Pushed(_Event):
    """The default branch moved."""

    kind: Literal["push"] = "push"
    repository: FullName


class Skipped(Model):
    """A well-formed delivery that asks for nothing."""

    reason: Text
    repository: FullName | None = None
    job: JobMark | None = None


Event = FailedJob | FailedBuild | Command | PullRequestChanged | Pushed

_STORED: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])
_REMOTE = re.compile(r"(?:^|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/*$")


def load_event(body: bytes) -> Event:
    return _STORED.validate_json(body)


def repository_of(remote: str) -> str | None:
    """`owner/name`, from any spelling of a git remote."""
    match = _REMOTE.search(remote.strip()[-140:])
    return match[1] if match else None


def branch_of(ref: str) -> str:
    """`main`, from `origin/main` or `refs/heads/main`."""
    return re.sub(r"^(refs/heads/|(refs/)?remotes/[^/]+/|origin/)", "", ref)
