"""What the stand-in remembers, apart from what git does."""

import hashlib
import hmac
import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oomedic_cli.standin.repository import Repository


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


@dataclass
class Delivery:
    """One attempt to deliver an event. A redelivery has a new `id` and the same `guid`."""

    id: int
    guid: str
    event: str
    payload: dict[str, Any] = field(repr=False)
    redelivery: bool = False
    # 0 if nothing answered.
    status_code: int = 0
    attempted: bool = False
    delivered_at: datetime = field(default_factory=now)

    @property
    def body(self) -> bytes:
        return json.dumps(self.payload).encode()

    def headers(self, secret: str) -> dict[str, str]:
        digest = hmac.new(secret.encode(), self.body, hashlib.sha256).hexdigest()
        return {
            "Content-Type": "application/json",
            "User-Agent": "GitHub-Hookshot/stand-in",
            "X-GitHub-Event": self.event,
            "X-GitHub-Delivery": self.guid,
            "X-Hub-Signature-256": f"sha256={digest}",
        }


@dataclass
class Comment:
    id: int
    body: str
    author: str
    created_at: datetime = field(default_factory=now)
    delivery: Delivery | None = field(default=None, repr=False)


@dataclass
class Issue:
    """An issue, or, if it has a `head`, a pull request. They share their numbers."""

    id: int
    number: int
    title: str
    body: str
    author: str
    html_url: str
    state: str = "open"
    labels: list[str] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    created_at: datetime = field(default_factory=now)
    closed_at: datetime | None = None
    head: str = ""
    base: str = ""
    # Where `head` is. None once that fork is deleted.
    source: "Repository | None" = field(default=None, repr=False)
    head_sha: str = ""
    base_sha: str = ""
    # While open, the trial merge, and None if there is a conflict.
    merge_sha: str | None = None
    draft: bool = False
    merged_by: str | None = None

    @property
    def merged(self) -> bool:
        return self.merged_by is not None


@dataclass
class Artifact:
    id: int
    name: str
    path: Path
    digest: str
    expired: bool = False


@dataclass
class Run:
    id: int
    workflow: str
    title: str
    event: str
    actor: str
    head_sha: str
    head_branch: str
    # None for a fork that was deleted.
    source: "Repository | None" = field(repr=False)
    pulls: list[Issue] = field(default_factory=list, repr=False)
    status: str = "queued"
    conclusion: str | None = None
    attempt: int = 1
    inputs: dict[str, str] = field(default_factory=dict)
    jobs: list["Job"] = field(default_factory=list, repr=False)
    artifacts: list[Artifact] = field(default_factory=list)
    updated_at: datetime = field(default_factory=now)
    created_at: datetime = field(default_factory=now)


@dataclass
class Job:
    id: int
    run: Run
    name: str
    labels: tuple[str, ...]
    conclusion: str
    log: Path | None
    attempt: int = 1
    # How many more reads of the log answer 404.
    log_after: int = 0
    expired: bool = False
    completed_at: datetime = field(default_factory=now)
    delivery: Delivery = field(init=False, repr=False)


@dataclass
class Exchange:
    """A request to the API and its answer. `status` is None where the stand-in hung up."""

    method: str
    path: str
    query: dict[str, str]
    request: bytes = field(repr=False)
    status: int | None
    response: bytes = field(repr=False)
    at: float = field(default_factory=time.monotonic)
