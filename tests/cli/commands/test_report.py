import json
import random
from contextlib import closing
from http.client import HTTPConnection

import pytest

from oomedic_service.ci.events import load_event
from oomedic_service.store.models import Bug, Delivery, Failure
from support.draining import drain
from support.github import commit_files, standin
from support.intake import FILES, OTHER_TEST, TEST, failure_log
from support.processes import Deployment
from support.stacks import REPOSITORY


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with standin(folder) as hub, Deployment(folder, hub) as service:
        service.checkout = commit_files(folder / "source", FILES)
        service.repo = hub.add_repository(REPOSITORY, service.checkout)
        service.serve("--no-worker")
        yield service


def _report(service, *arguments, env=(), **settings):
    blank = dict.fromkeys(("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL"), "")
    where = ("--repo", str(service.checkout))
    process = service.start(
        "report", *map(str, arguments), *where, env=blank | dict(env), url=service.url, **settings
    )
    return process.wait(120), process.output()


def test_one_line_reports_what_the_cis_variables_say(service, tmp_path):
    log = tmp_path / "pytest.log"
    log.write_text(failure_log(), encoding="utf-16")
    env = {"GITLAB_CI": "true", "CI_PROJECT_PATH": REPOSITORY, "CI_JOB_NAME": "models 2/4"}

    status, said = _report(service, log, "--label", "h100", "--json", env=env)
    assert (status, json.loads(said)["status"]) == (0, "accepted")
    assert "Already reported" in _report(service, log, "--label", "h100", env=env)[1]

    drain(service.context, ["triage"])
    [failure] = service.rows(Failure, bug_id=service.rows(Bug, test=TEST)[0].id)
    assert (failure.job_name, failure.tag) == ("models 2/4", "h100")
    assert failure.commit == service.repo.tip()


def test_a_log_too_large_to_send_is_scanned_where_it_is(service, tmp_path):
    log = tmp_path / "pytest.log"
    noise = random.Random(0).randbytes(20 * 2**20).hex("\n", 50)
    log.write_text(f"{noise}\n{failure_log(OTHER_TEST)}")

    status, said = _report(service, log, "--repository", REPOSITORY)

    assert (status, "scanned here" in said) == (0, True)
    with service.context.session() as session:
        sent = load_event(session.get(Delivery, service.rows(Delivery)[-1].id).body)
    assert [finding.test for finding in sent.findings] == [OTHER_TEST]
    drain(service.context, ["triage"])
    assert service.rows(Bug, test=OTHER_TEST)


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ((__file__,), {}, "--repository OWNER/NAME"),
        (("gone.log", "--repository", REPOSITORY), {}, "cannot read gone.log"),
        ((__file__, "--repository", REPOSITORY), {"api_secret": "wrong"}, "OOMEDIC_API_SECRET"),
    ],
    ids=["repository", "log", "secret"],
)
def test_bad_input_is_one_message(service, arguments, settings, cause):
    status, said = _report(service, *arguments, **settings)
    assert (status, cause in said, said.count("\n")) == (2, True, 1)


@pytest.mark.parametrize(("mebibytes", "status"), [(20, 401), (30, 413)])
def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(service, mebibytes, status):
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=120)) as connection:
        body = b" " * (mebibytes * 2**20)
        connection.request("POST", "/api/failures", body, {"Connection": "close"})
        assert connection.getresponse().status == status
