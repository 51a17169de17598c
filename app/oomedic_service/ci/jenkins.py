"""Jenkins: the Notification plugin's webhook, a build's log and test report, a job's history."""

import base64
import re
from collections.abc import Generator, Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, tostring

from pydantic import Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from oomedic.records.model import Model
from oomedic_service.ci.download import Server, Unreadable
from oomedic_service.ci.events import FailedJob, Skipped, branch_of, repository_of
from oomedic_service.settings import Settings

# UNSTABLE is what a build with failed tests ends as.
_FAILED = ("FAILURE", "UNSTABLE")
_BUILD_PATH = re.compile(r"job/([^/?#\\\x00-\x20\x7f]+/)+\d+")
_PULL_REQUEST = re.compile(r"(?:PR-|(?:refs/)?(?:pull|pr)/)(\d{1,9})(?:[-/](?:head|merge))?")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_HISTORY = "builds[number,result,actions[lastBuiltRevision[SHA1]]]{0,50}"


class _Scm(Model):
    url: str | None = None
    branch: str | None = None
    commit: str | None = None


class _Build(Model):
    phase: str
    status: str | None = None
    url: str = Field("", max_length=1000)
    full_url: str | None = None
    scm: _Scm = _Scm()
    parameters: dict[str, object] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _below_the_root(cls, url: str) -> str:
        """The path is joined to the configured address, and must not climb out of it."""
        if {".", ".."} & set(re.split(r"[/\\;]", unquote(url))):
            raise ValueError("must be a path below Jenkins' address")
        return url.strip("/")


class _Hook(Model):
    name: str
    build: _Build


def parse(body: bytes) -> FailedJob | Skipped:
    hook = _Hook.model_validate_json(body)
    build = hook.build
    repository = repository_of(build.scm.url or "")
    if build.phase != "FINALIZED":
        return Skipped(reason=f"The build is not final ({build.phase}).", repository=repository)
    if build.status not in _FAILED:
        return Skipped(reason=f"The build did not fail ({build.status}).", repository=repository)
    # The pull request builder tests a merge of its own, and names the head in a parameter.
    commit = build.parameters.get("ghprbActualCommit") or build.scm.commit
    if repository is None or not commit:
        return Skipped(reason="The build names no git repository and commit.")
    if not _BUILD_PATH.fullmatch(build.url):
        return Skipped(reason="The build's url is no path like job/NAME/1/.", repository=repository)
    branch = branch_of(build.scm.branch or "")
    pull = _PULL_REQUEST.fullmatch(branch)
    return FailedJob.model_validate(
        {
            "source": "jenkins",
            "repository": repository,
            "id": build.url[-255:],
            "name": hook.name,
            "url": build.full_url,
            "commit": commit,
            "branch": None if pull else branch or None,
            "pull_request": pull[1] if pull else build.parameters.get("ghprbPullId") or None,
            "build": build.url,
        }
    )


class _Record(Model, alias_generator=to_camel):
    pass


class _Case(_Record):
    class_name: str = ""
    name: str = ""
    status: str = ""
    error_details: str | None = None
    error_stack_trace: str | None = None
    stdout: str | None = None
    stderr: str | None = None


class _Suite(_Record):
    cases: tuple[_Case, ...] = ()


class _Report(_Record):
    suites: tuple[_Suite, ...] = ()
    # An aggregated build nests its children's reports.
    child_reports: tuple["_Report", ...] = ()
    result: "_Report | None" = None

    def cases(self) -> Iterator[_Case]:
        for suite in self.suites:
            yield from suite.cases
        for child in (*self.child_reports, *([self.result] if self.result else [])):
            yield from child.cases()


class _Action(_Record):
    last_built_revision: dict[str, object] = Field(default_factory=dict)


class _PastBuild(_Record):
    number: int
    result: str | None = None
    actions: tuple[_Action | None, ...] = ()


class _History(_Record):
    builds: tuple[_PastBuild, ...] = ()


def console(settings: Settings, build: str) -> Generator[bytes, None, None]:
    return _server(settings).stream(f"{build}/consoleText")


def junit_report(settings: Settings, build: str) -> bytes:
    """The failed tests, turned back into the JUnit XML that Jenkins read them from."""
    try:
        report = _Report.model_validate(_server(settings).json(f"{build}/testReport/api/json"))
    except ValidationError:
        raise Unreadable("Jenkins' test report has an unknown form") from None
    suite = Element("testsuite")
    for case in report.cases():
        if case.status in ("FAILED", "REGRESSION"):
            element = SubElement(suite, "testcase", classname=case.class_name, name=case.name)
            failure = SubElement(element, "failure", message=case.error_details or "")
            failure.text = case.error_stack_trace
            SubElement(element, "system-out").text = case.stdout
            SubElement(element, "system-err").text = case.stderr
    return _NOT_XML.sub("", tostring(suite, "unicode")).encode(errors="replace")


def green_commits(settings: Settings, build: str) -> list[str]:
    """Newest first. A build may check out several repositories, so not all need be ours."""
    job, _, number = build.rpartition("/")
    try:
        history = _History.model_validate(_server(settings).json(f"{job}/api/json", tree=_HISTORY))
    except ValidationError:
        raise Unreadable("Jenkins' list of builds has an unknown form") from None
    return [
        str(action.last_built_revision["SHA1"])
        for past in history.builds
        if past.result == "SUCCESS" and past.number < int(number)
        for action in past.actions
        if action and "SHA1" in action.last_built_revision
    ]


def _server(settings: Settings) -> Server:
    if not settings.jenkins_url:
        raise Unreadable("OOMEDIC_JENKINS_URL is not set")
    authorization = None
    if settings.jenkins_token:
        pair = f"{settings.jenkins_user}:{settings.jenkins_token.get_secret_value()}"
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
    return Server("Jenkins", settings.jenkins_url, authorization)
