"""Buildkite: the `job.finished` webhook, a job's log, a pipeline's history."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from pydantic import Field

from oomedic.logs.finding import LogReading
from oomedic.records.model import Model
from oomedic_service.ci.download import Server
from oomedic_service.ci.events import FailedJob, JobMark, Number, Skipped, repository_of
from oomedic_service.ci.signatures import same, sign
from oomedic_service.ci.system import Access, CiSystem, Headers, Scanner
from oomedic_service.settings import Settings

_BUILD_PATH = re.compile(r"/(v2/organizations/[\w-]+/pipelines/[\w-]+/builds/\d+)$", re.ASCII)
# Buildkite signs the time of sending, so that a recorded delivery cannot be sent for ever.
_MAX_AGE_SECONDS = 600
# A build lists all its jobs, which may be hundreds. A busy branch has 50 builds a day.
_BUILDS_A_PAGE = 30
_MAX_PAGES = 40


class _Job(Model):
    id: str = Field(pattern=r"^[0-9a-zA-Z-]+$", max_length=64)
    name: str | None = None
    state: str | None = None
    exit_status: int | None = None
    web_url: str | None = None
    agent_query_rules: tuple[str, ...] | None = None
    # Null for a job that was cancelled while it waited.
    started_at: str | None = "unknown"

    @property
    def failed(self) -> bool:
        # Webhooks say "finished" for both outcomes where the API says "passed" or "failed".
        finished_badly = self.state == "finished" and bool(self.exit_status)
        interrupted = self.state == "canceled" and bool(self.started_at)
        return finished_badly or interrupted or self.state in ("failed", "timed_out")


class _PullRequest(Model):
    id: Number | None = None


class _Build(Model):
    url: str = Field("", max_length=1000)
    commit: str
    branch: str | None = None
    pull_request: _PullRequest | None = None
    jobs: tuple[_Job, ...] = ()


class _Pipeline(Model):
    repository: str


class _Hook(Model):
    event: str


class _JobHook(Model):
    job: _Job
    build: _Build
    pipeline: _Pipeline


class _Buildkite(CiSystem):
    """With OOMEDIC_BUILDKITE_SECRET as token or signature."""

    name = "buildkite"
    proofs = ("x-buildkite-signature", "x-buildkite-token")
    needs = ("buildkite_token",)

    def verify(self, secret: str, headers: Headers, body: bytes) -> bool:
        if "x-buildkite-signature" not in headers:
            return same(headers.get("x-buildkite-token", ""), secret)
        parts = headers["x-buildkite-signature"].split(",")
        fields = dict(part.strip().partition("=")[::2] for part in parts)
        sent = fields.get("timestamp", "")
        if not (sent.isascii() and sent.isdigit() and len(sent) < 20):
            return False
        fresh = abs(time.time() - int(sent)) <= _MAX_AGE_SECONDS
        return fresh and same(fields.get("signature", ""), sign(secret, f"{sent}.".encode() + body))

    def parse(self, event: str, body: bytes) -> FailedJob | Skipped:
        event = _Hook.model_validate_json(body).event
        if event != "job.finished":
            connected = "The webhook is connected."
            return Skipped(reason=connected if event == "ping" else f"{event} events are not used.")
        hook = _JobHook.model_validate_json(body)
        return _outcome(hook.job, hook.build, repository_of(hook.pipeline.repository))

    def read(self, access: Access, job: FailedJob, scan: Scanner) -> LogReading:
        path = f"{job.build}/jobs/{job.id}/log.txt"
        with closing(self._api(access.settings).stream(path)) as chunks:
            return scan(chunks)

    def green_commits(self, access: Access, job: FailedJob, branch: str) -> Iterator[str]:
        """Where every job of this name passed, whatever became of the other jobs."""
        for past in self._builds(access.settings, job, branch=branch):
            if {each.state for each in past.jobs if each.name == job.name} == {"passed"}:
                yield past.commit

    def missed(self, settings: Settings, heard: FailedJob, since: datetime) -> Iterator[FailedJob]:
        for build in self._builds(settings, heard, finished_from=f"{since:%Y-%m-%dT%H:%M:%SZ}"):
            outcomes = (_outcome(job, build, heard.repository) for job in build.jobs if job.failed)
            yield from (each for each in outcomes if isinstance(each, FailedJob))

    def _builds(self, settings: Settings, job: FailedJob, **query: str) -> Iterator[_Build]:
        """Yields the builds of the job's pipeline, newest first."""
        api, path = self._api(settings), job.build.rpartition("/")[0]
        for page in range(1, _MAX_PAGES + 1):
            builds = api.get(list[_Build], path, page=page, per_page=_BUILDS_A_PAGE, **query)
            yield from builds
            if len(builds) < _BUILDS_A_PAGE:
                return

    def _api(self, settings: Settings) -> Server:
        return self.server(settings, settings.buildkite_api_url)


def _outcome(job: _Job, build: _Build, repository: str | None) -> FailedJob | Skipped:
    mark = JobMark(name=job.name or "", commit=build.commit, url=job.web_url)
    if not job.failed:
        reason = f"The job did not fail ({job.state})."
        return Skipped(reason=reason, repository=repository, job=mark)
    # Only the path is taken. The host is always the configured one.
    path = _BUILD_PATH.search(build.url)
    if repository is None or path is None or build.commit == "HEAD":
        return Skipped(reason="The job names no git repository, commit and build.", job=mark)
    return FailedJob(
        source="buildkite",
        repository=repository,
        id=job.id,
        labels=tuple(rule for rule in job.agent_query_rules or () if rule != "*"),
        branch=build.branch,
        pull_request=build.pull_request and build.pull_request.id,
        build=path[1],
        cancelled=job.state == "canceled",
        **dict(mark),
    )


SYSTEM = _Buildkite()
