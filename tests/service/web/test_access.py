import re

import pytest
from fastapi import Request
from fastapi.testclient import TestClient
from starlette.exceptions import HTTPException

from oomedic_service.store.models import Bug
from oomedic_service.web import api, evidence, forms, metrics, pages, sign_in_link
from oomedic_service.web.access import COOKIE, Gate
from oomedic_service.web.throttle import MOST_GUESSES, WINDOW_SECONDS, Throttle
from support.dashboard import BEARER, add_bug, client_of, sign_in
from support.rows import rows
from support.stacks import DASHBOARD_TOKEN, open_context


def routes(*modules):
    for route in (route for module in modules for route in module.router.routes):
        path = re.sub(r"\{[^}]+\}", "1", route.path.replace("{action}", "ignore"))
        yield from ((method, path) for method in route.methods)


def test_every_route_needs_the_token(stranger):
    guarded = list(routes(api, evidence, forms, metrics, pages))
    assert len(guarded) > 25
    for method, path in guarded:
        for header in ("", "Bearer", "Bearer wrong", f"Basic {DASHBOARD_TOKEN}", b"Bearer \xff"):
            answer = stranger.request(method, path, headers={"Authorization": header})
            assert answer.status_code == 401, (method, path, header)
            assert answer.headers["www-authenticate"].startswith("Bearer")
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert stranger.get(path).status_code == 404
    assert stranger.get("/healthz").json() == {"status": "ok"}


def test_signing_in_leads_back_to_the_page_that_was_asked_for(stranger):
    form = stranger.get("/?state=fixed&page=2")
    assert 'name="next" value="/?state=fixed&amp;page=2"' in form.text
    wrong = stranger.post("/sign-in", data={"token": "guess"})
    assert (wrong.status_code, "not the token" in wrong.text) == (401, True)
    assert not stranger.cookies

    right = stranger.post("/sign-in", data={"token": f" {DASHBOARD_TOKEN}\n", "next": "/backlog"})
    assert right.headers["location"] == "/backlog"
    cookie = right.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert DASHBOARD_TOKEN not in cookie
    assert {stranger.get(path).status_code for path in ("/", "/api/bugs", "/metrics")} == {200}


def test_behind_tls_the_cookie_is_secure(stranger):
    headers = {"X-Forwarded-Proto": "https"}
    answer = stranger.post("/sign-in", data={"token": DASHBOARD_TOKEN}, headers=headers)
    assert "Secure" in answer.headers["set-cookie"]


def test_signing_in_never_leads_off_the_site(stranger):
    for target in (
        "//b.example",
        "/\\b.example",
        "https://b.example",
        "/\t/b.example",
        "/\r\nA: b",
    ):
        answer = stranger.post("/sign-in", data={"token": DASHBOARD_TOKEN, "next": target})
        assert answer.headers["location"] == "/"


def test_a_link_signs_in_until_it_expires(stranger):
    for link in (
        sign_in_link("", DASHBOARD_TOKEN, minutes=-1),
        sign_in_link("", "another token"),
        f"/sign-in?link={Gate(DASHBOARD_TOKEN).issue('session', 60)}",
        "/sign-in?link=%ff.%00",
    ):
        answer = stranger.get(link)
        assert (answer.status_code, "expired" in answer.text) == (401, True)
    link = sign_in_link("", DASHBOARD_TOKEN, "/runners")
    assert DASHBOARD_TOKEN not in link
    assert stranger.get(link).headers["location"] == "/runners"
    assert stranger.get("/").status_code == 200


def test_only_a_current_session_of_this_token_is_one(stranger):
    gate = Gate(DASHBOARD_TOKEN)
    for cookie, status in (
        (gate.issue("session", 60), 200),
        (gate.issue("session", -1), 401),
        (gate.issue("link", 60), 401),
        (Gate("the old token").issue("session", 60), 401),
        (DASHBOARD_TOKEN, 401),
    ):
        assert stranger.get("/", headers={"Cookie": f"{COOKIE}={cookie}"}).status_code == status


@pytest.mark.parametrize("token", [None, " "])
def test_without_a_token_nobody_is_let_in(tmp_path, token):
    with open_context(tmp_path, dashboard_token=token) as context:
        client = client_of(context)
        assert client.get("/", headers={"Authorization": "Bearer "}).status_code == 401
        assert client.post("/sign-in", data={"token": ""}).status_code == 401
        assert client.get(sign_in_link("", "")).status_code == 401


def test_a_token_may_have_any_letters(tmp_path):
    with open_context(tmp_path, dashboard_token="clé-à-ключ") as context:
        headers = {"Authorization": "Bearer clé-à-ключ".encode()}
        assert client_of(context).get("/", headers=headers).status_code == 200


def test_forged_requests_change_nothing(context, stranger):
    add_bug(context)
    key, others = sign_in(stranger), sign_in(client_of(context))
    for method, path in (*routes(forms), ("POST", "/sign-out")):
        for form, site in (
            ({}, "same-origin"),
            ({"form_key": others}, "same-origin"),
            ({"form_key": "é"}, "same-origin"),
            ({"form_key": key}, "cross-site"),
            ({"form_key": key}, "same-site"),
        ):
            answer = stranger.request(method, path, data=form, headers={"Sec-Fetch-Site": site})
            assert answer.status_code == 403, (path, form, site)
    for method, path in routes(api):
        assert method == "GET" or stranger.post(path).status_code == 403
    assert stranger.get("/bugs/1/ignore").status_code == 405
    assert rows(context, Bug)[0].state == "waiting"

    assert stranger.post("/bugs/1/ignore", data={"form_key": key}).status_code == 303
    assert rows(context, Bug)[0].state == "ignored"
    assert stranger.post("/sign-out", data={"form_key": key}).status_code == 303
    assert stranger.get("/").status_code == 401


def test_a_form_has_a_size_limit(stranger):
    assert stranger.post("/sign-in", content=b"token=" + b"x" * 70_000).status_code == 413
    assert stranger.post("/sign-in", content=b"\xff\x00&&=%").status_code == 401


def test_pages_forbid_outside_assets_framing_and_caching(stranger):
    for answer in (stranger.get("/"), stranger.get("/", headers=BEARER), stranger.get("/nowhere")):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    "offer",
    [
        lambda client, token: client.post("/sign-in", data={"token": token}),
        lambda client, token: client.get("/api/bugs", headers={"Authorization": f"Bearer {token}"}),
        lambda client, token: client.get(sign_in_link("", token)),
        lambda client, token: client.get(
            "/", headers={"Cookie": f"{COOKIE}={Gate(token).issue('session', 60)}"}
        ),
    ],
    ids=["form", "bearer", "link", "cookie"],
)
def test_guesses_are_throttled_whichever_way_they_come(stranger, offer):
    colleague = TestClient(stranger.app, follow_redirects=False)
    sign_in(colleague)
    answers = [offer(stranger, f"guess-{n}").status_code for n in range(MOST_GUESSES + 1)]
    assert answers == [401] * MOST_GUESSES + [429]
    right = offer(stranger, DASHBOARD_TOKEN)
    assert right.status_code == 429 and int(right.headers["retry-after"]) <= WINDOW_SECONDS
    assert colleague.get("/").status_code == 200
    elsewhere = TestClient(stranger.app, client=("192.0.2.7", 1))
    assert elsewhere.get("/", headers=BEARER).status_code == 200


def test_the_throttle_ends_and_takes_an_ipv6_network_for_one_client():
    now = [0]
    throttle = Throttle(lambda: now[0])

    def from_address(number):
        return Request({"type": "http", "client": (f"2001:db8::{number}", 1)})

    for number in range(MOST_GUESSES):
        assert not throttle.judge(from_address(number), str(number), False)
    with pytest.raises(HTTPException):
        throttle.judge(from_address(99), "right", True)
    now[0] = WINDOW_SECONDS
    assert throttle.judge(from_address(99), "right", True)
