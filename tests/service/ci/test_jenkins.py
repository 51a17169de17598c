import base64
import time

import pytest

from oomedic_cli.demo.sample import GREEDY_TEST, PLATFORM
from oomedic_service.store.models import Bug, Delivery, Failure
from support.ci_server import (
    ci_server,
    ci_settings,
    git_checkout,
    jenkins_hook,
    pipeline_build,
    pipeline_hook,
    send,
)
from support.intake import OOM, OTHER_TEST, PLATFORMS, TEST, failure_log
from support.publishing import Recorded, publishing

ROUTE = "/webhooks/jenkins"
CONSOLE = "/job/nightly/12/consoleText"
LIBRARY = git_checkout("7" * 40, "acme/shared-library")
INNOCENT = failure_log(OTHER_TEST, error="ConnectionRefusedError: Connection refused")


def hung(test):
    """The log of a step that a time limit ended. It leaves no summary and no report."""
    return f"+ pytest -sv --slow\n=== test session starts ===\n{test} \n\n\n{OOM}\nTerminated\n"


def suite(stage, *names, **output):
    cases = [{"className": "test_models", "name": name, "status": "PASSED"} for name in names]
    cases[-1] |= {"status": "FAILED"} | output
    return {"enclosingBlockNames": ["Run pytest", stage, "Test"], "cases": cases}


def test_a_jenkins_build_is_read_from_the_configured_address(watch, server):
    green = watch.repo.tip()
    watch.configure('[[platforms]]\nname = "A100"\njob = "night*"\n')
    revisions = [{"lastBuiltRevision": {"SHA1": sha}} for sha in ("7" * 40, green)]
    past = {"number": 10, "result": "SUCCESS", "actions": [None, {}, *revisions]}
    server.pages = {CONSOLE: failure_log(), "/job/nightly/api/json": {"builds": [past]}}

    with ci_server() as other:
        hook = jenkins_hook(watch.repo.tip(), full_url=f"{other.url}/job/nightly/12/")
        assert send(watch, ROUTE, hook).decision == "opened"
        assert not other.requests

    [queued] = watch.queued()
    assert (queued.platform, queued.tag, queued.job["good"]) == ("A100", "a100", green)
    assert server.requests[0][1] == f"Basic {base64.b64encode(b'bot:reads-jenkins').decode()}"


def test_jenkins_test_report_serves_when_the_console_is_silent(watch, server):
    case = {"className": "test_models", "name": "test_decode", "status": "REGRESSION"}
    child = {"result": {"suites": [{"cases": [case | {"errorDetails": f"\x1b[31m{OOM}"}]}]}}
    report = {"childReports": [child]}
    server.pages = {CONSOLE: "Finished: UNSTABLE", "/job/nightly/12/testReport/api/json": report}
    send(watch, ROUTE, jenkins_hook(watch.repo.tip()))
    assert watch.bug().test == TEST


def test_a_redirect_is_not_followed(watch, server):
    with ci_server() as other:
        server.pages = {CONSOLE: (302, {"Location": f"{other.url}/log"})}
        delivery = send(watch, ROUTE, jenkins_hook(watch.repo.tip()))
        assert (delivery.decision, other.requests) == ("no_log", [])
    assert "redirects are not followed" in delivery.reason


def test_a_build_of_githubs_trial_merge_stands_for_the_pull_requests_head(watch, server):
    pull = watch.propose()
    merge = watch.repo.git("rev-parse", f"refs/pull/{pull.number}/merge")
    server.pages = {CONSOLE: failure_log()}
    send(watch, ROUTE, jenkins_hook(merge, f"PR-{pull.number}"))
    [queued] = watch.queued()
    assert (queued.pr_number, queued.job["commit"]) == (pull.number, pull.head_sha)


def test_a_pipeline_with_parallel_stages_ends_in_a_pull_request(tmp_path, tmp_path_factory, server):
    with publishing(tmp_path, Recorded.shared(tmp_path_factory), **ci_settings(server)) as watch:
        innocent = failure_log("test_generation.py::test_small_model", error="TimeoutError")
        stages = {"A100-PyTorch-1": innocent, f"{PLATFORM}-PyTorch-1": hung(GREEDY_TEST)}
        checkouts = [LIBRARY, git_checkout(watch.repo.tip())]
        server.pages = pipeline_build(checkouts, stages, failed=stages)

        delivery = send(watch, ROUTE, pipeline_hook(status="ABORTED"))
        assert (delivery.repository, delivery.commit) == (watch.repo.full_name, watch.repo.tip())
        [queued] = watch.queued()
        assert (queued.job["test"], queued.platform) == (GREEDY_TEST, PLATFORM)
        assert queued.job["invocation"]["options"] == ["--slow"]
        watch.finish()

        [pull] = watch.repo.pulls
        assert (pull.draft, watch.bug().pr_number) == (False, pull.number)


def test_a_pipelines_report_names_each_platform_that_failed(watch, server):
    watch.configure(PLATFORMS)
    suites = [suite(on, "test_prefill", "test_decode", errorDetails=OOM) for on in ("H100", "B200")]
    logs = {"H100": "done", "B200": "done"}
    server.pages = pipeline_build([git_checkout(watch.repo.tip())], logs, suites=suites)
    send(watch, ROUTE, pipeline_hook())
    seen = {(each.platform, *each.finding["after"]) for each in watch.rows(Failure)}
    assert (watch.bug().test, seen) == (TEST, {("H100", OTHER_TEST), ("B200", OTHER_TEST)})


def test_a_suites_output_is_not_that_of_each_test_that_failed(watch, server):
    shared = suite("H100", "test_decode", errorDetails="assert 1 == 2", stdout=OOM) | {
        "stdout": OOM
    }
    shared["cases"].append(shared["cases"][0] | {"name": "test_prefill"})
    server.pages = pipeline_build([git_checkout(watch.repo.tip())], {"a": ""}, suites=[shared])
    assert (send(watch, ROUTE, pipeline_hook()).decision, watch.rows(Bug)) == ("no_test", [])


def test_a_script_whose_status_is_ignored_is_read_too(watch, server):
    logs = {"a": INNOCENT, "b": hung(TEST)}
    server.pages = pipeline_build([git_checkout(watch.repo.tip())], logs, failed=["a"])
    send(watch, ROUTE, pipeline_hook())
    assert [bug.test for bug in watch.rows(Bug)] == [TEST]


def test_without_the_steps_logs_the_delivery_says_why_no_test_is_named(watch, server):
    pages = pipeline_build([git_checkout(watch.repo.tip())], {"a": INNOCENT, "b": hung(TEST)})
    server.pages = {path: page for path, page in pages.items() if "/execution/" not in path}
    delivery = send(watch, ROUTE, pipeline_hook())
    assert (delivery.decision, "parallel stages" in delivery.reason) == ("no_test", True)


@pytest.mark.parametrize("told_by", ["a parameter", "a mirror's checkout"])
def test_a_pipeline_of_a_pull_request_is_not_the_default_branchs(watch, server, told_by):
    pull, main = watch.propose(), watch.repo.tip()
    given = [{"name": "gitlabCommit", "value": pull.head_sha}, {"name": "baseSha", "value": main}]
    told = {"parameters": given} if told_by == "a parameter" else git_checkout(pull.head_sha, "m/m")
    checkouts = [LIBRARY, git_checkout(main, "m/m"), told]
    server.pages = pipeline_build(checkouts, {"only": failure_log()})
    assert send(watch, ROUTE, pipeline_hook()).decision == "on_pull_request"
    assert [each.job["commit"] for each in watch.queued()] == [pull.head_sha]


@pytest.mark.parametrize(("actions", "reason"), [([], "unknown_origin"), ([LIBRARY], "unwatched")])
def test_a_pipeline_of_no_watched_commit_says_so(watch, server, actions, reason):
    server.pages = pipeline_build(actions, {"only": failure_log()})
    assert send(watch, ROUTE, pipeline_hook()).decision == reason


def test_a_build_whose_webhook_was_lost_is_found_once(watch, server):
    server.pages = pipeline_build([git_checkout(watch.repo.tip())], {"only": "No OOM here."})
    send(watch, ROUTE, pipeline_hook())
    lost = pipeline_build([git_checkout(watch.repo.tip())], {"only": failure_log()})
    server.pages |= {path.replace("/12/", "/13/"): page for path, page in lost.items()}
    ended = {13: time.time() + 1, 12: time.time() + 1, 11: time.time() - 3600}
    builds = [{"number": n, "result": "FAILURE", "timestamp": int(1000 * ended[n])} for n in ended]
    server.pages["/job/nightly/api/json"] = {"builds": builds}
    for _ in range(2):
        watch.run("reconcile")
    assert [each.decision for each in watch.rows(Delivery)] == ["no_oom", "opened"]
