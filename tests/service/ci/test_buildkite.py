from datetime import timedelta

import pytest

from oomedic_service.store.models import Delivery
from support.ci_server import BUILDS, buildkite_builds, buildkite_hook, ci_server, send
from support.intake import TEST, failure_log

ROUTE = "/webhooks/buildkite"
JOB_LOG = f"{BUILDS}/7/jobs/0190-ab/log.txt"


def test_a_buildkite_job_is_placed_by_its_agent_rules(watch, server):
    green = watch.repo.tip()
    half = watch.repo.push({"a": "1"})
    failed = watch.repo.push({"a": "2"})
    passed, broken = ({"id": "1", "name": "Models", "state": each} for each in ("passed", "failed"))
    history = [{"commit": half, "jobs": [passed, broken]}, {"commit": green, "jobs": [passed]}]
    server.pages = {BUILDS: history, JOB_LOG: 503}

    with ci_server() as other:
        hook = buildkite_hook(failed, other.url, job={"state": "finished"}, pull_request={})
        assert send(watch, ROUTE, hook).state == "pending"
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
    delivery = send(watch, ROUTE, buildkite_hook(watch.repo.tip()))
    assert (delivery.state, "check its API token" in delivery.reason) == ("failed", True)


@pytest.mark.parametrize("recovers", [True, False])
def test_a_history_that_is_down_is_waited_for_but_not_for_ever(watch, server, recovers):
    green = watch.repo.tip()
    server.pages = {JOB_LOG: failure_log(), BUILDS: 502}
    delivery = send(watch, ROUTE, buildkite_hook(watch.repo.push({"a": "1"})))
    assert delivery.state == "pending"
    if recovers:
        passed = {"id": "1", "name": "Models", "state": "passed"}
        server.pages[BUILDS] = [{"commit": green, "jobs": [passed]}]
    else:
        with watch.context.transaction() as session:
            session.get(Delivery, delivery.id).log_missing_since -= timedelta(minutes=11)
    watch.settle(skip_waits=1)
    assert watch.queued()[0].job["good"] == (green if recovers else None)


def test_a_nightly_jobs_last_pass_is_found_many_pages_back(watch, server):
    green = watch.repo.tip()
    busy = {"commit": "1" * 40, "jobs": [{"id": "1", "name": "Lint", "state": "passed"}]}
    nightly = {"commit": green, "jobs": [{"id": "2", "name": "Models", "state": "passed"}]}
    server.pages = {JOB_LOG: failure_log(), BUILDS: buildkite_builds([busy] * 160 + [nightly])}
    hook = buildkite_hook(watch.repo.push({"a": "1"}), job={"state": "canceled"})
    assert send(watch, ROUTE, hook).decision == "opened"
    assert watch.queued()[0].job["good"] == green


def test_a_job_whose_webhook_was_lost_is_found_once(watch, server):
    hook = buildkite_hook(watch.repo.tip())
    server.pages = {JOB_LOG: "No OOM here.", JOB_LOG.replace("0190-ab", "lost"): failure_log()}
    send(watch, ROUTE, hook)
    heard, lost, old = (hook["job"] | {"id": name} for name in ("0190-ab", "lost", "old"))
    long_ago = {"jobs": [old], "finished_at": "2020-01-01T00:00:00Z"}
    builds = [hook["build"] | {"jobs": [heard, lost]}, hook["build"] | long_ago]
    server.pages[BUILDS] = buildkite_builds(builds)
    for _ in range(2):
        watch.run("reconcile")
    assert [each.decision for each in watch.rows(Delivery)] == ["no_oom", "opened"]
