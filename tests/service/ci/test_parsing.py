import json

import pytest
from pydantic import ValidationError

from oomedic_cli.ci_variables import describe_job
from oomedic_service.ci import github_hooks
from oomedic_service.ci.events import Command, FailedJob, repository_of
from oomedic_service.ci.known import SYSTEMS
from support.ci_server import buildkite_hook, jenkins_hook

SHA = "5" * 40


def parse(system, hook):
    return SYSTEMS[system].parse("", json.dumps(hook).encode())


@pytest.mark.parametrize(
    "remote",
    [
        "acme/engine.js",
        "git@github.example:acme/engine.js.git",
        "https://user:token@github.example/acme/engine.js/",
        "ssh://git@github.example:22/acme/engine.js.git\n",
    ],
)
def test_any_remote_gives_the_repository(remote):
    assert repository_of(remote) == "acme/engine.js"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("/oomedic", ("help", "")),
        ("Thanks.\r\n /OOMedic Verify  a.py::b[x y] \r\nBye", ("verify", "a.py::b[x y]")),
        ("```\n/oomedic retry\n```\n/oomedic ignore", ("ignore", "")),
        ("````\n```\n/oomedic retry\n````", None),
        ("> /oomedic retry", None),
        ("    /oomedic retry", None),
        ("You could say /oomedic retry", None),
        ("/oomedical retry", None),
    ],
)
def test_a_command_starts_a_line_of_the_authors_own(text, words):
    hook = {
        "action": "created",
        "repository": {"full_name": "acme/engine"},
        "issue": {"number": 3},
        "comment": {"id": 9, "body": text, "user": {"login": "someone"}},
    }
    event = github_hooks.parse("issue_comment", json.dumps(hook).encode())
    assert ((event.verb, event.argument) if isinstance(event, Command) else None) == words
    edited = github_hooks.parse("issue_comment", json.dumps(hook | {"action": "edited"}).encode())
    assert not isinstance(edited, Command)


@pytest.mark.parametrize(
    ("branch", "expected"),
    [
        ("origin/main", ("main", None)),
        ("refs/remotes/upstream/release/1.0", ("release/1.0", None)),
        ("PR-7", (None, 7)),
        ("origin/pr/7/merge", (None, 7)),
    ],
)
def test_jenkins_spells_branches_in_many_ways(branch, expected):
    job = parse("jenkins", jenkins_hook(SHA, branch))
    assert (job.branch, job.pull_request) == expected


@pytest.mark.parametrize("url", ["job/../../script/1/", "job/%2e%2e/x/1/", "job/..;/x/1/"])
def test_a_jenkins_path_cannot_climb(url):
    with pytest.raises(ValidationError, match="below Jenkins' address"):
        parse("jenkins", jenkins_hook(SHA, url=url))


def test_only_a_finished_failure_is_one():
    others = [
        parse("jenkins", jenkins_hook(SHA, **build))
        for build in ({"phase": "COMPLETED"}, {"status": "NOT_BUILT"}, {"url": "job/a?b/1/"})
    ] + [
        parse("buildkite", buildkite_hook(SHA, job=job))
        for job in (
            {"state": "finished", "exit_status": 0},
            {"state": "canceled", "started_at": None},
        )
    ]
    assert not any(isinstance(event, FailedJob) for event in others)


def test_a_link_that_is_not_a_web_page_is_dropped():
    hook = jenkins_hook(SHA, full_url="javascript:alert(1)")
    assert parse("jenkins", hook).url is None


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HOME": "/"}, {}),
        (
            {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "x"},
            {"pull_request": "7", "branch": "x"},
        ),
        (
            {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/heads/7", "GITHUB_HEAD_REF": ""},
            {},
        ),
        (
            {"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "false", "BUILDKITE_COMMIT": "HEAD"},
            {},
        ),
        (
            {"JENKINS_URL": "x", "GIT_URL": "git@host:a/b.git", "JOB_NAME": "j", "GIT_COMMIT": SHA},
            {"repository": "a/b", "job": "j", "commit": SHA},
        ),
    ],
)
def test_a_cis_variables_describe_its_job(variables, expected):
    assert describe_job(variables) == expected
