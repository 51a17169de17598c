"""`POST /api/failures`: a failure from any other CI, which brings its own log."""

import base64
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from typing import Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from oomedic.logs.finding import Finding, LogReading
from oomedic.records.model import Model
from oomedic_service.ci.download import Unreadable
from oomedic_service.ci.events import FailedJob, FullName, Number, Sha, branch_of
from oomedic_service.ci.system import Access, CiSystem, Scanner

MAX_BODY_BYTES = 25 * 10**6
# After one OOM a process often fails all that follow, and the first are the ones that tell.
MAX_TESTS_PER_JOB = 50
_CHUNK_BYTES = 2**20


class Report(Model):
    # A person writes this one, and a misspelt key should not pass unnoticed.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    repository: FullName
    commit: Sha
    job: str = "ci"
    id: str | None = Field(None, max_length=255)
    url: str | None = None
    branch: str | None = None
    pull_request: Number | None = None
    labels: tuple[str, ...] = ()
    platform: str | None = None
    good: Sha | None = None
    log: str | None = None
    log_gzip: str | None = None
    findings: tuple[Finding, ...] | None = None

    @field_validator("labels", mode="before")
    @classmethod
    def _split(cls, labels: object) -> object:
        if isinstance(labels, str):
            return [label.strip() for label in labels.split(",") if label.strip()]
        return labels

    @model_validator(mode="after")
    def _has_one_log(self) -> Self:
        if [self.log, self.log_gzip, self.findings].count(None) != 2:
            raise ValueError("give exactly one of log, log_gzip and findings")
        return self


class _Reports(CiSystem):
    """A failed job with its log, from any CI. OOMEDIC_API_SECRET is the bearer token."""

    name = "api"
    event = "failure"
    route = "/api/failures"

    def parse(self, event: str, body: bytes) -> FailedJob:
        report = Report.model_validate_json(body)
        return FailedJob(
            source=self.name,
            id=report.id or hashlib.sha256(body).hexdigest(),
            name=report.job,
            branch=branch_of(report.branch) if report.branch else None,
            **{key: value for key, value in report if key not in ("id", "job", "branch")},
        )

    def read(self, access: Access, job: FailedJob, scan: Scanner) -> LogReading:
        return (
            scan(_carried_log(job)) if job.findings is None else LogReading(findings=job.findings)
        )

    def green_commits(self, access: Access, job: FailedJob, branch: str) -> list[str]:
        return [job.good] if job.good else []


def _carried_log(job: FailedJob) -> Iterator[bytes]:
    if job.log_gzip is None:
        yield (job.log or "").encode()
        return
    try:
        with gzip.open(io.BytesIO(base64.b64decode(job.log_gzip))) as log:
            while chunk := log.read(_CHUNK_BYTES):
                yield chunk
    except (ValueError, OSError, EOFError, zlib.error):
        raise Unreadable("log_gzip is not gzip in base64") from None


SYSTEM = _Reports()
