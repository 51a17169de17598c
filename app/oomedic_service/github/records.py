"""GitHub's answers, cut down to what the service uses."""

from datetime import UTC, datetime
from typing import Any, Self

from pydantic import AliasPath, ConfigDict, Field, ValidationError, model_validator

from oomedic.records.model import Model, explain
from oomedic_service.github.errors import Refused


def _at(*path: str, **options: Any) -> Any:
    return Field(validation_alias=AliasPath(*path), **options)


def _differ(head: dict[str, Any] | None, base: dict[str, Any] | None) -> bool:
    """An origin that GitHub does not name, such as a deleted fork, counts as a fork."""
    key = "id" if head and "id" in head else "full_name"
    return not head or not base or head[key] != base[key]


class _Record(Model):
    model_config = ConfigDict(populate_by_name=True)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        try:
            return super().model_validate(obj, **options)
        except (ValidationError, LookupError, TypeError, AttributeError) as error:
            fault = explain(error) if isinstance(error, ValidationError) else repr(error)
            advice = "Check OOMEDIC_GITHUB_API_URL"
            raise Refused(200, f"An answer is not GitHub's ({fault}). {advice}") from None


class Identity(_Record):
    login: str
    id: int
    is_app: bool = False


class AppInfo(_Record):
    id: int
    slug: str
    html_url: str
    permissions: dict[str, str]
    events: tuple[str, ...]


class NewApp(_Record):
    id: int
    slug: str
    html_url: str
    pem: str = Field(repr=False)
    webhook_secret: str | None = Field(repr=False)


class Installation(_Record):
    id: int
    permissions: dict[str, str]
    events: tuple[str, ...]


class MissedDelivery(_Record):
    id: int
    guid: str
    event: str
    action: str | None
    delivered_at: datetime


class RepositoryInfo(_Record):
    full_name: str
    default_branch: str
    archived: bool = False
    html_url: str | None = None
    clone_url: str | None = None
    # Says nothing of an App, whose installation has the permissions.
    can_push: bool | None = _at("permissions", "push", default=None)


class GitAccess(_Record):
    """`env` makes git send the token to `url` alone, and keeps it out of arguments and files."""

    url: str
    env: dict[str, str] = Field(repr=False)
    token: str = Field(repr=False)


class Commit(_Record):
    sha: str
    tree: str = _at("tree", "sha")
    parents: tuple[str, ...]
    message: str

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, answer: dict[str, Any]) -> dict[str, Any]:
        parents = [parent["sha"] for parent in answer["parents"]]
        return {**answer, **answer.get("commit", {}), "sha": answer["sha"], "parents": parents}


class Run(_Record):
    id: int
    attempt: int = _at("run_attempt", default=1)
    workflow_id: int | None = None
    name: str | None = None
    title: str = _at("display_title", default="")
    path: str = ""
    event: str = ""
    status: str | None = None
    conclusion: str | None = None
    head_sha: str
    head_branch: str | None = None
    from_fork: bool
    head_repository: str | None = _at("head_repository", "full_name", default=None)
    actor: str | None = _at("actor", "login", default=None)
    # Empty for a fork, and may name pull requests that did not start the run.
    pull_requests: tuple[int, ...]
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    html_url: str = ""

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, answer: dict[str, Any]) -> dict[str, Any]:
        return {
            **{key: value for key, value in answer.items() if value or "actor" not in key},
            "from_fork": _differ(answer.get("head_repository"), answer.get("repository")),
            "pull_requests": [pull["number"] for pull in answer.get("pull_requests") or ()],
        }


class CiJob(_Record):
    id: int
    run_id: int
    attempt: int = _at("run_attempt", default=1)
    name: str
    status: str
    conclusion: str | None
    labels: tuple[str, ...]
    head_sha: str
    head_branch: str | None = None
    runner_name: str | None = None
    html_url: str | None
    completed_at: datetime | None


class Artifact(_Record):
    id: int
    name: str
    size_in_bytes: int
    expired: bool
    digest: str | None = None


class Issue(_Record):
    number: int
    state: str
    title: str
    body: str = ""
    html_url: str
    author: str | None = _at("user", "login", default=None)
    closed_at: datetime | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, answer: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in answer.items() if value is not None}


class Pull(Issue):
    merged: bool
    draft: bool = False
    head_sha: str = _at("head", "sha")
    head_branch: str = _at("head", "ref")
    head_repository: str | None = _at("head", "repo", "full_name", default=None)
    from_fork: bool
    base_sha: str = _at("base", "sha")
    base_branch: str = _at("base", "ref")
    # None in a list, and while GitHub works it out.
    mergeable: bool | None = None
    # Until it is merged, this is GitHub's trial merge.
    merge_commit_sha: str | None = None
    merged_by: str | None = _at("merged_by", "login", default=None)
    node_id: str

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, answer: dict[str, Any]) -> dict[str, Any]:
        return {
            **answer,
            "merged": answer.get("merged_at") is not None,
            "from_fork": _differ(answer["head"].get("repo"), answer["base"].get("repo")),
        }
