"""GitHub's webhooks, as typed events."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AliasPath, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from oomedic.records.model import Model
from oomedic_service.ci.events import (
    Command,
    Event,
    FailedJob,
    FullName,
    Id,
    JobMark,
    Link,
    Number,
    PullRequestChanged,
    Pushed,
    Sha,
    Skipped,
    Text,
)

# A job that outlasts its `timeout-minutes` is "cancelled".
FAILED = ("failure", "timed_out", "cancelled")
_COMMAND = re.compile(r" {0,3}/oomedic(?:[ \t]+(\S+)(.*))?\s*", re.IGNORECASE)
_MAX_ARGUMENT = 2000


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


class _Repository(Model):
    full_name: FullName
    default_branch: str | None = None


class _User(Model):
    login: str
    type: str = "User"


class WorkflowJob(Model):
    """The same in a webhook and in the API."""

    id: Id
    run_id: Id
    name: str = ""
    conclusion: str | None = None
    head_sha: Sha
    head_branch: str | None = None
    html_url: str | None = None
    labels: tuple[str, ...] = ()
    runner_name: str | None = "unknown"

    @property
    def never_ran(self) -> bool:
        """A new push cancels all that waits, which in a large matrix is hundreds of jobs."""
        return self.conclusion == "cancelled" and not self.runner_name

    def failure(self, repository: str) -> FailedJob:
        return FailedJob(
            source="github",
            repository=repository,
            id=str(self.id),
            name=self.name,
            url=self.html_url,
            labels=self.labels,
            commit=self.head_sha,
            branch=self.head_branch,
            build=f"actions/runs/{self.run_id}",
            cancelled=self.conclusion == "cancelled",
        )


class _JobMark(JobMark):
    commit: Text | None = Field(None, validation_alias="head_sha")
    url: Link = Field(None, validation_alias="html_url")


class _Hook(Model):
    """What tells whether an event is wanted. One that is not may lack anything else."""

    action: object = None
    ref: object = None
    conclusion: object = Field(None, validation_alias=AliasPath("workflow_job", "conclusion"))
    repository: Annotated[_Repository | None, WrapValidator(_or_none)] = None
    workflow_job: Annotated[_JobMark | None, WrapValidator(_or_none)] = None


class _JobHook(Model):
    action: str
    repository: _Repository
    workflow_job: WorkflowJob


class _Issue(Model):
    number: Number
    pull_request: object = None


class _Comment(Model):
    id: Id
    body: str | None = None
    # None for a deleted account.
    user: _User | None


class _CommentHook(Model):
    action: str
    repository: _Repository
    issue: _Issue
    comment: _Comment


class _PullRequestHook(Model):
    action: str
    repository: _Repository
    pull_request: _Issue
    sender: _User | None = None


class _PushHook(Model):
    repository: _Repository


def parse(name: str, body: bytes) -> Event | Skipped:
    """Raises ValidationError if the body lacks what is needed of it."""
    hook = _Hook.model_validate_json(body)
    if reason := _unwanted(name, hook):
        repository = hook.repository and hook.repository.full_name
        return Skipped(reason=reason, repository=repository, job=hook.workflow_job)
    return _PARSERS[name](body)


def _unwanted(name: str, hook: _Hook) -> str | None:
    action, default_branch = hook.action, hook.repository and hook.repository.default_branch
    match name:
        case "workflow_job" if action not in (None, "completed"):
            return f"The job has not finished ({action})."
        case "workflow_job" if hook.conclusion not in (None, *FAILED):
            return f"The job did not fail ({hook.conclusion})."
        # Someone else can edit a comment, so an edit does not speak for its author.
        case "issue_comment" if action != "created":
            return "Only new comments are read."
        case "pull_request" if action not in ("closed", "reopened"):
            return f"The pull request was only {action}."
        case "push" if not default_branch or hook.ref != f"refs/heads/{default_branch}":
            return "The push is not to the default branch."
        case "ping":
            return "The webhook is connected."
    return None if name in _PARSERS else f"{name} events are not used."


def _job(body: bytes) -> Event | Skipped:
    hook = _JobHook.model_validate_json(body)
    job, repository = hook.workflow_job, hook.repository.full_name
    if job.conclusion is None:
        return Skipped(reason="The job has no conclusion.", repository=repository)
    failure = job.failure(repository)
    if job.never_ran:
        reason = "The job was cancelled before it began."
        return Skipped(reason=reason, repository=repository, job=failure.job)
    return failure


def _comment(body: bytes) -> Event | Skipped:
    hook = _CommentHook.model_validate_json(body)
    comment, repository = hook.comment, hook.repository.full_name
    if comment.user is None or comment.user.type == "Bot":
        return Skipped(reason="The comment is not a person's.", repository=repository)
    words = _find_command(comment.body or "")
    if words is None:
        return Skipped(reason="The comment has no /oomedic command.", repository=repository)
    return Command(
        repository=repository,
        comment_id=comment.id,
        number=hook.issue.number,
        on_pull_request=hook.issue.pull_request is not None,
        author=comment.user.login,
        verb=words[0],
        argument=words[1],
    )


def _find_command(text: str) -> tuple[str, str] | None:
    """The first line that is a command. One that is quoted or in a code block is only shown."""
    fence = None
    for line in text.splitlines():
        opener = re.match(r"\s*(`{3,}|~{3,})", line)
        if fence:
            fence = None if opener and opener[1].startswith(fence) else fence
        elif opener:
            fence = opener[1]
        elif match := _COMMAND.fullmatch(line[:_MAX_ARGUMENT]):
            return (match[1] or "help").lower(), (match[2] or "").strip().strip("`")
    return None


def _pull_request(body: bytes) -> Event:
    hook = _PullRequestHook.model_validate_json(body)
    return PullRequestChanged(
        repository=hook.repository.full_name,
        number=hook.pull_request.number,
        actor=hook.sender.login if hook.sender else "someone",
    )


def _push(body: bytes) -> Event:
    return Pushed(repository=_PushHook.model_validate_json(body).repository.full_name)


_PARSERS: dict[str, Callable[[bytes], Event | Skipped]] = {
    "workflow_job": _job,
    "issue_comment": _comment,
    "pull_request": _pull_request,
    "push": _push,
}
