"""Jenkins: the Notification plugin's webhook, what a build checked out, its logs, its history."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, tostring

from pydantic import AliasPath, Field, field_validator
from pydantic.alias_generators import to_camel

from oomedic.logs.finding import Finding, LogReading
from oomedic.records.model import Model
from oomedic_service.ci.download import Absent, Server, Unreadable
from oomedic_service.ci.events import (
    Checkout,
    FailedBuild,
    FailedJob,
    JobMark,
    Skipped,
    branch_of,
    repository_of,
)
from oomedic_service.ci.system import Access, CiSystem, Scanner
from oomedic_service.settings import Settings

# Failed tests make a build UNSTABLE, and a time limit makes it ABORTED.
_FAILED = ("FAILURE", "UNSTABLE", "ABORTED")
_TEST_FAILED = ("FAILED", "REGRESSION")
_BUILD_PATH = re.compile(r"job/([^/?#\\\x00-\x20\x7f]+/)+\d+")
_PULL_REQUEST = re.compile(r"(?:PR-|(?:refs/)?(?:pull|pr)/)([1-9]\d{0,8})(?:[-/](?:head|merge))?")
_NAMES_A_COMMIT = re.compile(
    r"(?i)(?!.*(?:good|base|prev|before|target)).*(?:commit|sha1?|revision)"
)
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_ACTIONS = "actions[parameters[name,value],remoteUrls,lastBuiltRevision[SHA1,branch[name]]]"
_HISTORY = f"builds[number,result,timestamp,duration,url,{_ACTIONS}]{{0,100}}"
_STEPS = "actions[nodes[id,displayName,iconColor,parents]]"
_MAX_STEP_LOGS = 300


class _Record(Model, alias_generator=to_camel, populate_by_name=True):
    pass


class _Scm(_Record):
    url: str | None = None
    branch: str | None = None
    commit: str | None = None


class _Notice(_Record):
    phase: str
    status: str | None = None
    url: str = Field("", max_length=1000)
    full_url: str | None = None
    # Empty for a Pipeline.
    scm: _Scm = _Scm()
    parameters: dict[str, object] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _below_the_root(cls, url: str) -> str:
        """The path is joined to the configured address, and must not climb out of it."""
        if {".", ".."} & set(re.split(r"[/\\;]", unquote(url))):
            raise ValueError("must be a path below Jenkins' address")
        return url.strip("/")


class _Hook(_Record):
    name: str
    build: _Notice


class _Step(_Record):
    kind: str = Field("StepAtomNode", alias="_class")
    id: str = Field(pattern=r"^\d+$")
    display_name: str = ""
    icon_color: str = "blue"
    parents: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.icon_color != "blue"

    @property
    def branch(self) -> str | None:
        """The name of the parallel branch that it starts."""
        before, _, name = self.display_name.partition("Branch: ")
        return None if before else name or None


class _Action(_Record):
    parameters: tuple[dict[str, object], ...] = ()
    remote_urls: tuple[str, ...] = ()
    commit: str = Field("", validation_alias=AliasPath("lastBuiltRevision", "SHA1"))
    branch: str = Field("", validation_alias=AliasPath("lastBuiltRevision", "branch", 0, "name"))
    nodes: tuple[_Step, ...] = ()


class _Build(_Record):
    number: int = 0
    result: str | None = None
    url: str | None = None
    # In milliseconds.
    timestamp: int = 0
    duration: int = 0
    actions: tuple[_Action | None, ...] = ()

    def checkouts(self) -> list[Checkout]:
        """A parameter says what was to be tested. Libraries and tools are checked out too."""
        actions = list(filter(None, self.actions))
        given = {str(it.get("name")): it.get("value") for a in actions for it in a.parameters}
        made = [
            _checkout(action.commit, action.branch, next(iter(action.remote_urls), ""))
            for action in actions
        ]
        return [*_asked_for(given), *filter(None, made)]


class _History(_Record):
    builds: tuple[_Build, ...] = ()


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
    # The stages and branches around its `junit` step, innermost first.
    enclosing_block_names: tuple[str, ...] = ()
    stdout: str | None = None
    stderr: str | None = None

    def as_junit(self) -> bytes:
        suite = Element("testsuite")
        for case in self.cases:
            element = SubElement(suite, "testcase", classname=case.class_name, name=case.name)
            if case.status == "SKIPPED":
                SubElement(element, "skipped")
            elif case.status in _TEST_FAILED:
                failure = SubElement(element, "failure", message=case.error_details or "")
                failure.text = case.error_stack_trace
                # A case without output of its own is shown with its suite's.
                for text in (case.stdout, case.stderr):
                    if text not in (self.stdout, self.stderr):
                        SubElement(element, "system-out").text = text
        SubElement(suite, "system-out").text = self.stdout
        SubElement(suite, "system-err").text = self.stderr
        return _NOT_XML.sub("", tostring(suite, "unicode")).encode(errors="replace")


class _Report(_Record):
    suites: tuple[_Suite, ...] = ()
    # An aggregated build nests its children's reports.
    child_reports: tuple["_Report", ...] = ()
    result: "_Report | None" = None

    def all_suites(self) -> Iterator[_Suite]:
        yield from self.suites
        for child in (*self.child_reports, *([self.result] if self.result else [])):
            yield from child.all_suites()


class _Jenkins(CiSystem):
    """From the Notification plugin, with OOMEDIC_JENKINS_SECRET as password or bearer token."""

    name = "jenkins"
    event = "build"
    needs = ("jenkins_url",)

    def parse(self, event: str, body: bytes) -> FailedJob | FailedBuild | Skipped:
        hook = _Hook.model_validate_json(body)
        notice, scm = hook.build, hook.build.scm
        repository = repository_of(scm.url or "")
        made = _checkout(scm.commit or "", scm.branch or "", scm.url or "")
        asked = _asked_for(notice.parameters)
        told = next(iter(asked), made)
        mark = JobMark(name=hook.name, commit=told and told.commit, url=notice.full_url)
        if reason := _unwanted(notice):
            return Skipped(reason=reason, repository=repository, job=mark)
        build = _failed_build(mark, notice.url, notice.status, told)
        # A parameter's commit may be another repository's.
        return build.of(repository, made) if repository and made and not asked else build

    def checkouts(self, settings: Settings, build: FailedBuild) -> list[Checkout]:
        return (
            self.server(settings).get(_Build, f"{build.build}/api/json", tree=_ACTIONS).checkouts()
        )

    def read(self, access: Access, job: FailedJob, scan: Scanner) -> LogReading:
        server = self.server(access.settings)
        with closing(server.stream(f"{job.build}/consoleText")) as chunks:
            console = scan(chunks)
        if any(finding.test for finding in console.findings) and not console.interleaved:
            return console
        # A pipeline often sends pytest's output to files. A run that was killed leaves no report.
        steps: dict[str, _Step] = {}
        found: list[Finding] = []
        with suppress(Absent, Unreadable):
            steps = _steps(server, job.build) if console.interleaved else {}
        with suppress(Absent, Unreadable):
            found += _reported(server, job.build, scan, steps)
        if console.findings:
            reported = {finding.test for finding in found if finding.test}
            own = _in_steps(server, job.build, scan, steps, enough=bool(reported))
            # A step's log also tells the command, and a stage's name the platform.
            found[:0] = [each for each in own if each.stage or each.test not in reported]
        named = {finding.test for finding in found if finding.test}
        found += [finding for finding in console.findings if finding.test not in named]
        return console.model_copy(update={"findings": tuple(found)})

    def green_commits(self, access: Access, job: FailedJob, branch: str) -> Iterator[str]:
        for past in self._history(access.settings, job):
            if past.result == "SUCCESS" and past.number < int(job.build.rpartition("/")[2]):
                yield from dict.fromkeys(each.commit for each in past.checkouts())

    def missed(
        self, settings: Settings, heard: FailedJob, since: datetime
    ) -> Iterator[FailedBuild]:
        for past in self._history(settings, heard):
            if (
                past.result in _FAILED
                and past.timestamp + past.duration >= since.timestamp() * 1000
            ):
                path = f"{heard.build.rpartition('/')[0]}/{past.number}"
                yield _failed_build(JobMark(name=heard.name, url=past.url), path, past.result, None)

    def _history(self, settings: Settings, job: FailedJob) -> tuple[_Build, ...]:
        path = f"{job.build.rpartition('/')[0]}/api/json"
        return self.server(settings).get(_History, path, tree=_HISTORY).builds


def _unwanted(notice: _Notice) -> str | None:
    if notice.phase != "FINALIZED":
        return f"The build is not final ({notice.phase})."
    if notice.status not in _FAILED:
        return f"The build did not fail ({notice.status})."
    if not _BUILD_PATH.fullmatch(notice.url):
        return "The build's url is no path like job/NAME/1/."
    return None


def _failed_build(mark: JobMark, path: str, end: str | None, told: Checkout | None) -> FailedBuild:
    return FailedBuild(
        source="jenkins",
        id=path[-255:],
        name=mark.name,
        url=mark.url,
        build=path,
        cancelled=end == "ABORTED",
        told=told,
    )


def _checkout(commit: str, ref: str, remote: str) -> Checkout | None:
    if not re.fullmatch(r"[0-9a-fA-F]{40}", commit):
        return None
    pull = _PULL_REQUEST.fullmatch(branch := branch_of(ref))
    return Checkout(
        commit=commit,
        repository=repository_of(remote),
        branch=None if pull else branch or None,
        pull_request=int(pull[1]) if pull else None,
    )


def _asked_for(parameters: Mapping[str, object]) -> list[Checkout]:
    """Returns the commits in parameters such as `gitlabCommit` and `ghprbActualCommit`."""
    ref = f"PR-{number}" if (number := parameters.get("ghprbPullId")) else ""
    named = (value for name, value in parameters.items() if _NAMES_A_COMMIT.fullmatch(name[:100]))
    found = filter(None, (_checkout(str(value), ref, "") for value in named))
    return [each.model_copy(update={"asked_for": True}) for each in found]


def _steps(server: Server, build: str) -> dict[str, _Step]:
    actions = server.get(_Build, f"{build}/api/json", tree=_STEPS).actions
    return {node.id: node for action in actions if action for node in action.nodes}


def _reported(
    server: Server, build: str, scan: Scanner, steps: Mapping[str, _Step]
) -> Iterator[Finding]:
    branches = {step.branch for step in steps.values()}
    for suite in server.get(_Report, f"{build}/testReport/api/json").all_suites():
        if any(case.status in _TEST_FAILED for case in suite.cases):
            blocks = sorted(suite.enclosing_block_names, key=lambda name: name not in branches)
            yield from _of_stage(scan([suite.as_junit()]), next(iter(blocks), None))


def _in_steps(
    server: Server, build: str, scan: Scanner, steps: Mapping[str, _Step], *, enough: bool
) -> Iterator[Finding]:
    """Reads the steps that failed, and failing those the ones whose status was ignored."""
    atoms = [step for step in steps.values() if step.kind.endswith("StepAtomNode")]
    for step in sorted(atoms, key=lambda step: not step.failed)[:_MAX_STEP_LOGS]:
        if enough and not step.failed:
            return
        path = f"{build}/execution/node/{step.id}/log/logText/progressiveText"
        # A step that printed nothing has no log.
        with suppress(Absent, Unreadable), closing(server.stream(path)) as chunks:
            for finding in _of_stage(scan(chunks), _branch_around(step, steps)):
                enough |= step.failed and bool(finding.test)
                yield finding


def _branch_around(step: _Step, steps: Mapping[str, _Step]) -> str | None:
    """A step's parent is the one before it. One with several ends a `parallel`."""
    for _ in steps:
        if step.branch or len(step.parents) != 1 or step.parents[0] not in steps:
            break
        step = steps[step.parents[0]]
    return step.branch


def _of_stage(log: LogReading, stage: str | None) -> list[Finding]:
    return [each.model_copy(update={"stage": each.stage or stage}) for each in log.findings]


SYSTEM = _Jenkins()
