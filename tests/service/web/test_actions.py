import pytest

from oomedic_service.store.models import Approval, Event, WaiverRow
from support.dashboard import BEARER, add_waiver, sign_in
from support.intake import OTHER_TEST, PLATFORMS, TEST, failure_log, watching


@pytest.fixture
def watch(tmp_path):
    with watching(tmp_path) as watch:
        watch.client.follow_redirects = False
        yield watch


def test_cancel_retry_and_ignore(watch):
    watch.fail()
    key = {"form_key": sign_in(watch.client)}

    refused = watch.client.post("/bugs/1/retry", data=key)
    assert (refused.status_code, "already under way" in refused.text) == (409, True)
    assert watch.client.post("/bugs/1/cancel", data=key).headers["location"] == "/bugs/1"
    assert watch.queued() == []
    page = watch.client.get("/bugs/1").text
    assert "/bugs/1/retry" in page and "/bugs/1/cancel" not in page

    retried = watch.client.post("/api/bugs/1/retry", headers=BEARER).json()
    assert [each["state"] for each in retried["investigations"]] == ["queued", "cancelled"]
    assert watch.client.post("/api/bugs/1/ignore", headers=BEARER).json()["state"] == "ignored"
    assert watch.client.post("/api/bugs/2/ignore", headers=BEARER).status_code == 404
    assert watch.client.post("/api/bugs/1/available", headers=BEARER).status_code == 422
    actors = {event.kind: event.actor for event in watch.rows(Event)}
    assert (actors["cancelled"], actors["retried"]) == ("dashboard", "API")


def test_approval_is_of_the_commit_that_was_shown(watch):
    watch.repo.finish_job(failure_log(), pull=watch.propose(fork=True))
    watch.settle()
    key = {"form_key": sign_in(watch.client)}
    [waiting] = watch.client.get("/api/bugs/1").json()["awaiting_approval"]
    assert f'name="commit" value="{waiting["commit"]}"' in watch.client.get("/bugs/1").text

    for commit in ("", "f" * 40):
        answer = watch.client.post("/bugs/1/approve", data=key | {"commit": commit})
        assert (answer.status_code, watch.queued()) == (409, [])
    watch.client.post("/bugs/1/approve", data=key | {"commit": waiting["commit"]})
    assert [each.id for each in watch.queued()] == [waiting["id"]]
    assert [each.commit for each in watch.rows(Approval)] == [waiting["commit"]]


def test_the_backlog_s_buttons(watch):
    key = {"form_key": sign_in(watch.client)}
    everything = key | {"repository": "acme/engine"}
    assert watch.client.post("/backlog/rerun", data=everything).status_code == 409
    one, _ = add_waiver(watch.context, TEST), add_waiver(watch.context, OTHER_TEST)
    wide = add_waiver(watch.context, "test_models.py", runnable=None)

    assert watch.client.post(f"/backlog/{one.id}/rerun", data=key).headers["location"] == "/bugs/1"
    assert [each.job["test"] for each in watch.queued()] == [TEST]
    assert watch.client.post(f"/backlog/{wide.id}/rerun", data=key).status_code == 409
    assert watch.client.post("/api/backlog/99/rerun", headers=BEARER).status_code == 404
    assert watch.client.post("/backlog/rerun", data=key | {"repository": "a/b"}).status_code == 404
    asked = watch.client.post("/api/backlog/rerun?repository=acme/engine", headers=BEARER)
    assert asked.json() == {"waivers": 1}
    assert [row.requested for row in watch.rows(WaiverRow)] == [False, True, False]

    listed = watch.client.get("/api/backlog").json()["waivers"]
    assert [waiver["can_rerun"] for waiver in listed] == [False, True, False]

    watch.client.post("/backlog/sync", data=key)
    assert "being read" in watch.client.get("/backlog").text
    watch.settle("sync_waivers")
    assert "being read" not in watch.client.get("/backlog").text


def test_a_double_click_acts_once_and_reports_no_fault(watch):
    watch.fail()
    key = {"form_key": sign_in(watch.client)}
    for action in ("cancel", "retry", "ignore", "retry"):
        answers = [watch.client.post(f"/bugs/1/{action}", data=key) for _ in range(2)]
        assert [answer.status_code for answer in answers] == [303, 303]
    assert (watch.history().count("retried"), len(watch.queued())) == (2, 1)


def test_a_press_after_the_session_has_ended_says_that_nothing_was_done(watch):
    watch.fail()
    key = {"form_key": sign_in(watch.client)}
    watch.client.cookies.clear()
    page = watch.client.post("/bugs/1/cancel", data=key).text
    assert "nothing was done" in page and 'name="next" value="/bugs/1"' in page
    assert len(watch.queued()) == 1


def test_a_bug_seen_only_in_a_pull_request_is_found_by_its_number_and_platform(watch):
    watch.configure(PLATFORMS)
    pull = watch.propose(fork=True)
    watch.fail(pull=pull, labels=["h100"])
    [bug] = watch.client.get("/api/bugs", headers=BEARER).json()["bugs"]
    assert bug["platforms"] == ["H100"]
    for query in ({"q": f"#{pull.number}"}, {"q": "h100"}, {"platform": "H100"}):
        assert watch.client.get("/api/bugs", params=query, headers=BEARER).json()["bugs"] == [bug]


def test_a_fork_can_be_declined_and_a_cancelled_bug_reads_stopped(watch):
    watch.fail(pull=watch.propose(fork=True))
    key = {"form_key": sign_in(watch.client)}
    [waiting] = watch.client.get("/api/bugs/1").json()["awaiting_approval"]
    assert "/bugs/1/decline" in watch.client.get("/bugs/1").text
    watch.client.post("/bugs/1/decline", data=key | {"commit": waiting["commit"]})
    assert watch.client.get("/api/bugs/1").json()["awaiting_approval"] == []

    watch.fail(OTHER_TEST)
    watch.client.post("/bugs/2/cancel", data=key)
    page = watch.client.get("/bugs/2").text
    assert ">Stopped<" in page and "real fix" not in page
