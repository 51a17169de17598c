import base64
from datetime import timedelta

import pytest

from oomedic_service.store.models import Bug, Delivery
from support.ci_server import BUILDS, buildkite_hook, ci_server, jenkins_hook
from support.intake import OOM, PLATFORMS, TEST, failure_log, watching
from support.stacks import API_SECRET, REPOSITORY

CONSOLE = "/job/nightly/12/consoleText"
JOB_LOG = f"{BUILDS}/7/jobs/0190-ab/log.txt"


@pytest.fixture
def server():
    with ci_server() as server:
        yield server


@pytest.fixture
def watch(tmp_path, server):
    jenkins = {"jenkins_url": server.url, "jenkins_user": "bot", "jenkins_token": "reads-jenkins"}
    buildkite = {"buildkite_api_url": server.url, "buildkite_token": "reads-buildkite"}
    secrets = {"jenkins_secret": API_SECRET, "buildkite_secret": API_SECRET}
    with watching(tmp_path, **jenkins, **buildkite, **secrets) as watch:
        yield watch


def _send(watch, route, body):
    headers = {"Authorization": f"Bearer {API_SECRET}", "X-Buildkite-Token": API_SECRET}
    assert watch.client.post(route, json=body, headers=headers).status_code == 202
    return watch.last()


def _report(watch, commit, **more):
    body = {"repository": REPOSITORY, "commit": commit, "log": failure_log()}
    return _send(watch, "/api/failures", body | more)


def test_a_jenkins_build_is_read_from_the_configured_address(watch, server):
    green = watch.repo.tip()
    watch.configure('[[platforms]]\nname = "A100"\njob = "night*"\n')
    revisions = [{"lastBuiltRevision": {"SHA1": sha}} for sha in ("7" * 40, green)]
    past = {"number": 10, "result": "SUCCESS", "actions": [None, {}, *revisions]}
    server.pages = {CONSOLE: failure_log(), "/job/nightly/api/json": {"builds": [past]}}

    with ci_server() as other:
        hook = jenkins_hook(watch.repo.tip(), full_url=f"{other.url}/job/nightly/12/")
        assert _send(watch, "/webhooks/jenkins", hook).decision == "opened"
        assert not other.requests

    [queued] = watch.queued()
    assert (queued.platform, queued.tag, queued.job["good"]) == ("A100", "a100", green)
    assert server.requests[0][1] == f"Basic {base64.b64encode(b'bot:reads-jenkins').decode()}"


def test_jenkins_test_report_serves_when_the_console_is_silent(watch, server):
    case = {"className": "test_models", "name": "test_decode", "status": "REGRESSION"}
    child = {"result": {"suites": [{"cases": [case | {"errorDetails": f"\x1b[31m{OOM}"}]}]}}
    report = {"childReports": [child]}
    server.pages = {CONSOLE: "Finished: UNSTABLE", "/job/nightly/12/testReport/api/json": report}
    _send(watch, "/webhooks/jenkins", jenkins_hook(watch.repo.tip()))
    assert watch.bug().test == TEST


def test_a_redirect_is_not_followed(watch, server):
    with ci_server() as other:
        server.pages = {CONSOLE: (302, {"Location": f"{other.url}/log"})}
        delivery = _send(watch, "/webhooks/jenkins", jenkins_hook(watch.repo.tip()))
        assert (delivery.decision, other.requests) == ("no_log", [])
    assert "redirects are not followed" in delivery.reason


def test_a_buildkite_job_is_placed_by_its_agent_rules(watch, server):
    green = watch.repo.tip()
    half = watch.repo.push({"a": "1"})
    failed = watch.repo.push({"a": "2"})
    passed, broken = ({"id": "1", "name": "Models", "state": each} for each in ("passed", "failed"))
    history = [{"commit": half, "jobs": [passed, broken]}, {"commit": green, "jobs": [passed]}]
    server.pages = {BUILDS: history, JOB_LOG: 503}

    with ci_server() as other:
        hook = buildkite_hook(failed, other.url, job={"state": "finished"}, pull_request={})
        assert _send(watch, "/webhooks/buildkite", hook).state == "pending"
        server.pages[JOB_LOG] = "".join(
            f"\x1b_bk;t=1700000000000\x07{line}\r\n" for line in failure_log().splitlines()
        )
        watch.settle(skip_waits=1)
        assert not other.requests

    [queued] = watch.queued()
    assert (queued.job["test"], queued.tag, queued.job["good"]) == (TEST, "queue=gpu_4", green)
    assert {token for _, token in server.requests} == {"Bearer reads-buildkite"}


def test_a_refused_token_is_said_at_once(watch, server):
    server.pages = {JOB_LOG: 401}
    delivery = _send(watch, "/webhooks/buildkite", buildkite_hook(watch.repo.tip()))
    assert (delivery.state, "check its API token" in delivery.reason) == ("failed", True)


def test_a_report_names_its_platform_and_last_green_commit(watch):
    green = watch.repo.tip()
    watch.configure(PLATFORMS)
    _report(watch, watch.repo.tip(), platform="B200", good=green, url="javascript:alert(1)")
    [queued] = watch.queued()
    assert (queued.platform, queued.tag, queued.job["good"]) == ("B200", "b200", green)


def test_what_a_report_says_of_its_origin_is_not_believed(watch):
    pull = watch.propose(fork=True)
    assert _report(watch, "9" * 40, branch="main").decision == "unknown_origin"
    assert not watch.rows(Bug)
    assert _report(watch, pull.head_sha, branch="main").decision == "needs_approval"

    _report(watch, watch.repo.tip(), good=pull.head_sha)
    assert [each.job["good"] for each in watch.queued()] == [None]


def test_a_build_of_githubs_trial_merge_stands_for_the_pull_requests_head(watch, server):
    pull = watch.propose()
    merge = watch.repo.git("rev-parse", f"refs/pull/{pull.number}/merge")
    server.pages = {CONSOLE: failure_log()}
    _send(watch, "/webhooks/jenkins", jenkins_hook(merge, f"PR-{pull.number}"))
    [queued] = watch.queued()
    assert (queued.pr_number, queued.job["commit"]) == (pull.number, pull.head_sha)


def test_a_damaged_gzip_is_named(watch):
    delivery = _report(watch, watch.repo.tip(), log=None, log_gzip="bm90IGd6aXA=")
    assert (delivery.decision, "not gzip" in delivery.reason) == ("no_log", True)


@pytest.mark.parametrize("recovers", [True, False])
def test_a_history_that_is_down_is_waited_for_but_not_for_ever(watch, server, recovers):
    green = watch.repo.tip()
    server.pages = {JOB_LOG: failure_log(), BUILDS: 502}
    delivery = _send(watch, "/webhooks/buildkite", buildkite_hook(watch.repo.push({"a": "1"})))
    assert delivery.state == "pending"
    if recovers:
        passed = {"id": "1", "name": "Models", "state": "passed"}
        server.pages[BUILDS] = [{"commit": green, "jobs": [passed]}]
    else:
        with watch.context.transaction() as session:
            session.get(Delivery, delivery.id).log_missing_since -= timedelta(minutes=11)
    watch.settle(skip_waits=1)
    assert watch.queued()[0].job["good"] == (green if recovers else None)
