from datetime import timedelta
from html import unescape
from urllib.parse import quote

from oomedic.records.result import Verification
from oomedic_service.context import Context
from oomedic_service.store.columns import now
from oomedic_service.store.models import Repository, Work
from support import reports
from support.dashboard import (
    BEARER,
    HOSTILE,
    LISTS,
    PAGES,
    add,
    add_bug,
    add_delivery,
    add_investigation,
    add_runner,
    add_waiver,
    client_of,
    fill_with,
    repository_id,
)
from support.stacks import make_settings


def test_empty_pages_say_what_to_do_next(client):
    for path, advice in {
        "/": "oomedic doctor",
        "/runners": "oomedic worker --tag",
        "/impact?show=given_back": "Merge a pull request",
        "/backlog": "[waivers]",
        "/deliveries": "/webhooks/github",
    }.items():
        assert advice in client.get(path).text


def test_text_from_outside_stays_text(context, client):
    for path in fill_with(context, HOSTILE):
        page = client.get(path).text
        assert "window.owned=1" in unescape(page), path
        for markup in ("<script>window", "<img src=x", 'href="javascript:'):
            assert markup not in page, path
    assert (
        "<script>window" not in client.get(f"/?q={quote(HOSTILE)}&platform={quote(HOSTILE)}").text
    )


def test_marks_that_hide_or_reverse_text_are_shown(context, client):
    add_bug(context, "a.py::test_\u202egnp\x1b.py")
    assert "\ufffdgnp\ufffd.py" in client.get("/").text


def test_no_odd_address_is_a_server_error(any_context, any_client):
    fill_with(any_context, "plain")
    odd = ("", "0", "-1", "9" * 30, "1e3", "nan", "%00", "%ff%fe", "%ed%a0%80", "'%22%25_\\")
    odd += ("+".join(f"w{number}" for number in range(400)), "x" * 5000)
    paths = (*PAGES[:-1], *(f"/api/{name}" for name in LISTS))
    for value in odd:
        addresses = [f"{path}?q={value}&repository={value}&platform={value}" for path in paths]
        addresses += [f"{path}?page={value}&per_page={value}" for path in ("/", "/api/backlog")]
        addresses += [f"/?state={value}&verdict={value}&sort={value}", f"/?{value}={value}&q=a&q=b"]
        addresses += [f"/bugs/{value}", f"/api/investigations/{value}", f"/static/{value}"]
        addresses += [f"/investigations/1/{kind}/{value}" for kind in ("evidence", "log")]
        assert client_of(any_context).get(f"/sign-in?link={value}&next={value}").status_code < 500
        for address in addresses:
            assert any_client.get(address).status_code < 500, address
    refused = any_client.get("/?sort=sideways")
    assert (refused.status_code, "sort: Input should be" in refused.text) == (422, True)
    assert any_client.get("/api/bugs/99").json() == {"detail": "There is no bug 99."}


def test_a_bug_shows_the_evidence_for_its_verdict(context, client):
    bug = add_bug(context, reports.TEST, state="needs_fix", verdict="leak")
    add_investigation(context, bug, reports.leak(checks=()), platform="H100")
    add_investigation(context, bug, reports.tuning(), platform="B200")

    page = client.get(f"/bugs/{bug.id}").text
    # The graver verdict stands, although another platform's came later.
    assert "mitigation" in page.partition('id="verdict"')[2].partition("</h2>")[0]
    assert f"/blob/{reports.TIP}/engine/attention.py#L41" in page
    assert page.count(">not checked<") == 2
    for shown in ("chart-breakdown", "chart-timeline", "chart-sweep", "Capacity: 80.00 GiB"):
        assert shown in page
    assert '<span class="bad">-f = 0.9</span><span class="good">+f = 0.7</span>' in page


def test_trials_show_while_they_run_and_after_a_failure(context, client):
    bug = add_bug(context, state="running")
    add_investigation(context, bug, trials=reports.tuning().trials[:2])
    page = client.get(f"/bugs/{bug.id}").text
    assert "2 trials ended" in page and "free_gpu_memory_fraction=0.7" in page
    assert len(client.get("/api/investigations/1").json()["trials"]) == 2

    other = add_bug(context, "b.py::test_b", state="needs_fix")
    add_investigation(context, other, state="failed", error="The disk is full.")
    assert "The disk is full." in client.get(f"/bugs/{other.id}").text


def test_a_verification_needs_no_bug(context, client):
    shared = reports.tuning().model_dump(exclude={"kind"})
    result = Verification(**shared, judgement="tuning_only", base=reports.GREEN, head_trial=2)
    row = add_investigation(context, add_bug(context), result, bug_id=None, pr_number=5)
    assert f'href="/investigations/{row.id}"' in client.get("/runners").text
    page = client.get(f"/investigations/{row.id}").text
    assert "It moves <span><code>free_gpu_memory_fraction" in page and "/pull/5" in page


def test_runners_and_their_queues(any_context, any_client):
    bug = add_bug(any_context)
    running = add_investigation(any_context, bug, state="running", tag="gpu,h100")
    for tag, kind in (("gpu,h100", "worker"), ("b200", "worker"), ("l4", "actions")):
        add_investigation(any_context, bug, tag=tag, runner_kind=kind)
    add_runner(any_context, "here", ("gpu", "h100"), investigation_id=running.id)
    add_runner(any_context, "away", ("b200",), hours=-1, investigation_id=running.id)
    add_runner(any_context, "idle", ("l4",))

    fleet = any_client.get("/api/runners").json()
    assert [(r["name"], r["online"], bool(r["investigation"])) for r in fleet["runners"]] == [
        ("here", True, True),
        ("idle", True, False),
        ("away", False, False),
    ]
    assert [(q["tag"], q["queued"], q["running"], q["runners"]) for q in fleet["queues"]] == [
        ("b200", 1, 0, []),
        ("gpu,h100", 1, 1, ["here"]),
        ("l4", 1, 0, None),
    ]
    assert "oomedic worker --tag b200" in any_client.get("/runners").text


def test_impact_counts_time_tests_given_back_and_debt(any_context, any_client):
    merged = {"state": "fixed", "pr_state": "merged", "pr_number": 1}
    bug = add_bug(any_context, "tuned", **merged, given_back=True, times_tuned=1)
    add_bug(any_context, "tuned twice", **merged, given_back=True, times_tuned=2)
    add_bug(any_context, "waived again", **merged, given_back=True, waived_by="waives.txt:1")
    add_bug(any_context, "now skipped", **merged, pr_verdict="hardware_floor")
    add_bug(any_context, "hidden", state="needs_fix", pr_state="merged", mitigated=True)
    for days, seconds in ((0, 60), (0, 30), (3, 600), (45, 7200)):
        started = now() - timedelta(days=days)
        add_investigation(any_context, bug, state="done", started_at=started, gpu_seconds=seconds)

    impact = any_client.get("/api/impact").json()
    assert [impact[k] for k in ("gpu_seconds", "given_back", "mitigated", "retuned")] == [
        7890,
        2,
        1,
        1,
    ]
    assert [day["gpu_seconds"] for day in impact["days"]] == [0] * 26 + [600, 0, 0, 90]
    assert {bug["test"] for bug in impact["bugs"]} == {"hidden", "tuned twice"}
    given_back = any_client.get("/api/impact?show=given_back").json()["bugs"]
    assert {bug["test"] for bug in given_back} == {"tuned", "tuned twice"}
    assert "tuned 2 times" in any_client.get("/impact").text


def test_deliveries_and_waivers_can_be_searched(any_context, any_client):
    add_delivery(any_context, "1", state="ignored", reason="The log shows no OOM.")
    add_delivery(any_context, "2", state="acted", reason="It opened bug 1.")
    passing = add_bug(any_context, state="passing")
    add_waiver(any_context, "undated", platform="B200")
    add_waiver(any_context, "new", waived_at=now(), bug_id=passing.id, checked_at=now())
    add_waiver(any_context, "old", waived_at=now() - timedelta(days=90))

    for query, expected in (("", "21"), ("state=ignored", "1"), ("q=opened", "2")):
        found = any_client.get(f"/api/deliveries?{query}").json()["deliveries"]
        assert "".join(each["delivery_id"] for each in found) == expected
    assert 'It opened <a href="/bugs/1">bug 1</a>.' in any_client.get("/deliveries").text
    for query, expected in {
        "": ["old", "new", "undated"],
        "show=not_rerun": ["old", "undated"],
        "show=passing": ["new"],
        "q=b200": ["undated"],
    }.items():
        found = any_client.get(f"/api/backlog?{query}").json()["waivers"]
        assert [each["test"] for each in found] == expected


def test_the_front_page_says_what_stops_the_service(context, client):
    number = repository_id(context)
    with context.transaction() as session:
        session.get(Repository, number).config_error = "unknown key tets"
    long_ago = now() - timedelta(hours=1)
    times = {"next_run_at": long_ago, "created_at": long_ago}
    add(context, Work(kind="publish", key="1", queue="service", last_error="Rate limit.", **times))
    page = client.get("/").text
    assert "unknown key tets" in page and "1 task overdue" in page
    assert "Rate limit." in client.get("/runners").text


def test_without_its_database_it_says_so(tmp_path):
    settings = make_settings(tmp_path, database_url="postgresql://127.0.0.1:1/none")
    client = client_of(Context(settings), headers=BEARER)
    assert {client.get(path).status_code for path in ("/", "/api/bugs", "/metrics")} == {503}
    assert client.get("/healthz").status_code == 200
