import asyncio
import json
import sqlite3
import time
from urllib.parse import urlencode

import httpx
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic_service.ci.reports import MAX_BODY_BYTES
from oomedic_service.ci.signatures import sign
from oomedic_service.store.models import Delivery, Work
from oomedic_service.web import create_app
from support.ci_server import buildkite_hook, jenkins_hook
from support.rows import rows
from support.stacks import API_SECRET, REPOSITORY, WEBHOOK_SECRET, open_context

SHA = "5" * 40
GITHUB, JENKINS, BUILDKITE = "/webhooks/github", "/webhooks/jenkins", "/webhooks/buildkite"
API = "/api/failures"
SECRETS = {GITHUB: WEBHOOK_SECRET, JENKINS: "for-jenkins", BUILDKITE: "for-kite", API: API_SECRET}
JOB = {"id": 1, "run_id": 2, "name": "gpu", "conclusion": "failure", "head_sha": SHA, "labels": []}
NEVER_RAN = {"conclusion": "cancelled", "runner_name": None}
GOOD = {
    GITHUB: {"action": "completed", "workflow_job": JOB, "repository": {"full_name": REPOSITORY}},
    JENKINS: jenkins_hook(SHA),
    BUILDKITE: buildkite_hook(SHA),
    API: {"repository": REPOSITORY, "commit": SHA, "log": "Killed", "job": "gpu", "labels": ["a"]},
}
every_route = pytest.mark.parametrize("route", GOOD)


def _serve(folder, **more):
    secrets = {"jenkins_secret": SECRETS[JENKINS], "buildkite_secret": SECRETS[BUILDKITE]}
    return open_context(folder, **secrets | more)


@pytest.fixture
def client(tmp_path):
    with _serve(tmp_path) as context:
        yield TestClient(create_app(context))


def _stored(client, table=Delivery):
    return rows(client.app.state.context, table)


def _request(route, body=None, secret=None, **headers):
    body = GOOD[route] if body is None else body
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    secret = secret or SECRETS[route]
    proof = {
        GITHUB: {
            "x-hub-signature-256": f"sha256={sign(secret, body)}",
            "x-github-event": "workflow_job",
            "x-github-delivery": "guid-1",
        },
        BUILDKITE: {"x-buildkite-token": secret},
    }.get(route, {"authorization": f"Bearer {secret}"})
    given = proof | {name.replace("_", "-"): value for name, value in headers.items()}
    return {"url": route, "content": body, "headers": {k: v for k, v in given.items() if v}}


def _post(client, *arguments, **options):
    return client.post(**_request(*arguments, **options))


def test_the_signature_is_the_one_that_github_documents():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert sign("It's a Secret to Everybody", b"Hello, World!") == digest


@every_route
def test_a_delivery_is_stored_once_with_its_work(client, route):
    assert [_post(client, route).status_code for _ in range(2)] == [202, 200]
    [delivery], [work] = _stored(client), _stored(client, Work)
    assert (delivery.state, work.kind, work.subject_id) == ("pending", "triage", delivery.id)


@every_route
@pytest.mark.parametrize("form", ["payload", "mislabelled", "bom"])
def test_json_may_come_as_a_form(client, route, form):
    text = json.dumps(GOOD[route])
    body = {"payload": urlencode({"payload": text}), "bom": f"\ufeff{text}"}.get(form, text)
    kind = "application/x-www-form-urlencoded"
    assert _post(client, route, body.encode(), content_type=kind).json()["status"] == "accepted"


def test_a_report_may_be_a_plain_form(client):
    fields = {"repository": REPOSITORY, "commit": SHA, "labels": "a, b", "log": b"caf\xe9"}
    kind = "application/x-www-form-urlencoded"
    assert _post(client, API, urlencode(fields).encode(), content_type=kind).status_code == 202


@every_route
def test_without_its_own_secret_nothing_is_stored(client, route):
    others = [secret for other, secret in SECRETS.items() if other != route]
    answers = [_post(client, route, secret=secret) for secret in others]
    answers.append(client.post(route, json=GOOD[route]))
    for odd in (b"sha256=\xe9\xff", b"Basic \xe9", b"Basic ====", b"timestamp=\xb2,signature"):
        names = ("x_hub_signature_256", "authorization", "x_buildkite_signature")
        answers.append(_post(client, route, **dict.fromkeys(names, odd)))
    assert {answer.status_code for answer in answers} == {401}
    assert not _stored(client)


def test_a_route_without_a_secret_is_off(context):
    answer = _post(TestClient(create_app(context)), JENKINS, authorization="Bearer None")
    assert (answer.status_code, "OOMEDIC_JENKINS_SECRET" in answer.text) == (401, True)


def test_jenkins_sends_its_secret_as_a_password(client):
    assert client.post(JENKINS, json=GOOD[JENKINS], auth=("ci", "wrong")).status_code == 401
    assert client.post(JENKINS, json=GOOD[JENKINS], auth=("ci", SECRETS[JENKINS])).is_success


@pytest.mark.parametrize(("age", "status"), [(0, 202), (3600, 401)])
def test_buildkites_signature_expires(client, age, status):
    body, sent = json.dumps(GOOD[BUILDKITE]).encode(), int(time.time()) - age
    proof = f"timestamp={sent},signature={sign(SECRETS[BUILDKITE], b'%d.%s' % (sent, body))}"
    answer = _post(client, BUILDKITE, body, x_buildkite_signature=proof, x_buildkite_token=None)
    assert answer.status_code == status


@every_route
def test_a_bad_body_is_named(client, route):
    for body in (b"", b"{", b"[]", b"null", b"{}", b"\xff\xfe", b'{"a":' * 50_000, b"a=1&b"):
        for kind in ("application/json", "application/x-www-form-urlencoded"):
            answer = _post(client, route, body, content_type=kind)
            assert (answer.status_code, "body" in answer.json()["detail"]) == (400, True)
    assert not _stored(client)


@every_route
def test_the_size_limit_holds_with_and_without_a_declared_length(client, route):
    largest = json.dumps(GOOD[route]).encode().ljust(MAX_BODY_BYTES)
    request = _request(route, largest + b" ")
    assert client.post(**request).status_code == 413
    assert client.post(**request | {"content": iter([largest, b" "])}).status_code == 413
    assert _post(client, route, largest).status_code == 202


@pytest.mark.parametrize(
    ("event", "change", "reason"),
    [
        ("ping", {}, "The webhook is connected."),
        ("star", {}, "star events are not used."),
        ("workflow_job", {"action": "queued"}, "The job has not finished (queued)."),
        ("workflow_job", {"workflow_job": JOB | {"conclusion": "success"}}, "did not fail"),
        ("workflow_job", {"workflow_job": JOB | NEVER_RAN}, "cancelled before it began"),
        ("workflow_job", {"repository": {"full_name": "a/b"}}, "not in OOMEDIC_REPOSITORIES"),
    ],
)
def test_what_is_ignored_is_stored_with_its_reason_and_no_work(client, event, change, reason):
    assert _post(client, GITHUB, GOOD[GITHUB] | change, x_github_event=event).status_code == 202
    [delivery] = _stored(client)
    assert (delivery.state, reason in delivery.reason) == ("ignored", True)
    assert not _stored(client, Work)


def test_what_cannot_be_stored_gets_503_and_can_be_sent_again(client, tmp_path):
    with sqlite3.connect(tmp_path / "oomedic.db", isolation_level=None) as database:
        # The delivery's own row can be written, and must not stay without its work.
        database.execute("ALTER TABLE work RENAME TO away")
        assert _post(client, GITHUB).status_code == 503
        database.execute("ALTER TABLE away RENAME TO work")
    assert _post(client, GITHUB).status_code == 202


def test_of_deliveries_that_come_at_once_each_id_is_new_once(any_context):
    async def send_all():
        transport = httpx.ASGITransport(create_app(any_context))
        async with httpx.AsyncClient(transport=transport, base_url="http://service") as client:
            requests = [_request(GITHUB, x_github_delivery=f"id-{n % 40}") for n in range(120)]
            return await asyncio.gather(*(client.post(**request) for request in requests))

    answers = asyncio.run(send_all())
    new = [answer.json()["delivery"] for answer in answers if answer.status_code == 202]
    assert sorted(new) == sorted(f"id-{n}" for n in range(40))
    assert {answer.status_code for answer in answers} == {200, 202}
    assert len(rows(any_context, Work)) == 40


_ODD_TEXT = ["\0", "\ud800", "a/b\0", "x" * 3000, "job/../1", "PR-0", "https://\ud83d", SHA]
_ODD = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.sampled_from(_ODD_TEXT)
    | st.integers() | st.sampled_from([-1, 2**31, 2**63, 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)  # fmt: skip
_MORE = {
    "issue": {"number": 1, "pull_request": {}},
    "comment": {"id": 1, "body": "/oomedic help", "user": {"login": "a"}},
    "pull_request": {"number": 1},
    "ref": "refs/heads/main",
}


def _spoil(data, value):
    if isinstance(value, dict) and value and data.draw(st.integers(0, 9)):
        key = data.draw(st.sampled_from(sorted(value)))
        return value | {key: _spoil(data, value[key])}
    return data.draw(_ODD)


def test_no_odd_delivery_gets_a_500(tmp_path, stack):
    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.data(), st.sampled_from([*GOOD]), st.uuids())
    def send(data, route, guid):
        body, event = GOOD[route], "workflow_job"
        if route == GITHUB:
            event, action = data.draw(st.sampled_from(_EVENTS))
            body = body | _MORE | {"action": action}
        headers = {"x_github_event": event, "x_github_delivery": str(guid)}
        assert _post(client, route, _spoil(data, body), **headers).status_code in (200, 202, 400)

    with _serve(tmp_path, **stack) as context, TestClient(create_app(context)) as client:
        send()


_EVENTS = [
    ("workflow_job", "completed"),
    ("issue_comment", "created"),
    ("pull_request", "closed"),
    ("push", None),
    ("label", None),
]


@pytest.mark.parametrize(
    ("event", "body"),
    [
        ("workflow_job", {"action": "queued"}),
        ("workflow_job", {"action": "completed", "workflow_job": {"conclusion": "success"}}),
        ("push", {}),
        ("pull_request", {"action": "opened"}),
        ("star", {"repository": 7}),
    ],
)
def test_an_event_that_is_ignored_need_not_be_complete(client, event, body):
    assert _post(client, GITHUB, body, x_github_event=event).json()["status"] == "ignored"
