"""Buildkite: the `job.finished` webhook, a job's log, a pipeline's history."""

import re
from collections.abc import Generator

from pydantic import Field, TypeAdapter, ValidationError

from oomedic.records.model import Model
from oomedic_service.ci.download import Server, Unreadable
from oomedic_service.ci.events import FailedJob, Number, Skipped, repository_of
from oomedic_service.settings import Settings

_BUILD_PATH = re.compile(r"/(v2/organizations/[\w-]+/pipelines/[\w-]+/builds/\d+)$", re.ASCII)


class _Job(Model):
    id: str = Field(pattern=r"^[0-9a-zA-Z-]+$", max_length=64)
    name: str | None = None
    state: str | None = None
    exit_status: int | None = None
    web_url: str | None = None
    agent_query_rules: tuple[str, ...] | None = None

    @property
    def failed(self) -> bool:
        # Webhooks say "finished" for both outcomes where the API says "passed" or "failed".
        finished_badly = self.state == "finished" and bool(self.exit_status)
        return finished_badly or self.state in ("failed", "timed_out")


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


_BUILDS = TypeAdapter(list[_Build])


def parse(body: bytes) -> FailedJob | Skipped:
    event = _Hook.model_validate_json(body).event
    if event != "job.finished":
        connected = "The webhook is connected."
        return Skipped(reason=connected if event == "ping" else f"{event} events are not used.")
    hook = _JobHook.model_validate_json(body)
    job, build = hook.job, hook.build
    repository = repository_of(hook.pipeline.repository)
    if not job.failed:
        return Skipped(reason=f"The job did not fail ({job.state}).", repository=repository)
    # Only the path is taken. The host is always the configured one.
    path = _BUILD_PATH.search(build.url)
    if repository is None or path is None or build.commit == "HEAD":
        return Skipped(reason="The job names no git repository, commit and build.")
    return FailedJob(
        source="buildkite",
        repository=repository,
        id=job.id,
        name=job.name or "",
        url=job.web_url,
        labels=tuple(rule for rule in job.agent_query_rules or () if rule != "*"),
        commit=build.commit,
        branch=build.branch,
        pull_request=build.pull_request and build.pull_request.id,
        build=path[1],
    )


def job_log(settings: Settings, build: str, job_id: str) -> Generator[bytes, None, None]:
    return _server(settings).stream(f"{build}/jobs/{job_id}/log.txt")


def green_commits(settings: Settings, build: str, branch: str, job_name: str) -> list[str]:
    """Newest first: where every job of this name passed, whatever became of the other jobs."""
    answer = _server(settings).json(build.rpartition("/")[0], branch=branch, per_page="30")
    try:
        builds = _BUILDS.validate_python(answer)
    except ValidationError:
        raise Unreadable("Buildkite's list of builds has an unknown form") from None
    return [
        past.commit
        for past in builds
        if {job.state for job in past.jobs if job.name == job_name} == {"passed"}
    ]


def _server(settings: Settings) -> Server:
    if not settings.buildkite_token:
        raise Unreadable("OOMEDIC_BUILDKITE_TOKEN is not set")
    authorization = f"Bearer {settings.buildkite_token.get_secret_value()}"
    return Server("Buildkite", settings.buildkite_api_url, authorization)
