from datetime import timedelta

from sqlalchemy import event

from oomedic_service.store.columns import now
from support import reports
from support.dashboard import add_bug, add_delivery, add_investigation


def names(client, query=""):
    answer = client.get(f"/api/bugs?{query}")
    assert answer.status_code == 200, answer.text
    return [bug["test"] for bug in answer.json()["bugs"]]


def test_filters_search_and_order(any_context, any_client):
    def bug(test, days, **columns):
        seen = now() - timedelta(days=days)
        add_bug(any_context, test, first_seen=seen, last_seen=seen, **columns)

    bug("leaky", 1, state="needs_fix", verdict="leak", platforms=["DGX_H100"], pr_number=41)
    bug("old_100%", 9, state="waiting", platforms=["H100", "B200"], count=1)
    bug("new-one", 2, state="waiting", repository="acme/other", count=1)
    bug("often", 5, state="waiting", count=8, bug_url="https://bugs.example/6597570")
    bug("gone", 0, state="fixed", verdict="tuning")

    for query, expected in {
        "": ["new-one", "often", "old_100%", "leaky"],
        "q=&verdict=&platform=&repository=&state=&page=": ["new-one", "often", "old_100%", "leaky"],
        "state=waiting&sort=oldest": ["old_100%", "often", "new-one"],
        "sort=frequent&per_page=1": ["often"],
        "per_page=3&page=2": ["leaky"],
        "page=9": [],
        "state=fixed": ["gone"],
        "state=all&verdict=tuning": ["gone"],
        "platform=H100": ["old_100%"],
        "repository=ACME/other": ["new-one"],
        "q=OLD+b200": ["old_100%"],
        "q=%25": ["old_100%"],
        "q=new_one": [],
        "q=%2341": ["leaky"],
        "q=%234": [],
        "q=6597570": ["often"],
    }.items():
        assert names(any_client, query) == expected, query
    listing = any_client.get("/api/bugs?state=waiting&per_page=2&repository=acme/engine").json()
    assert (listing["total"], listing["pages"]) == (2, 1)
    assert {state: n for state, n in listing["states"].items() if n} == {
        "waiting": 2,
        "needs_fix": 1,
        "fixed": 1,
    }


def test_the_page_groups_bugs_by_what_they_wait_for(context, client):
    url = "https://github.example/acme/engine/pull/12"
    columns = {"verdict": "tuning", "platforms": ["H100"], "count": 3, "pr_state": "open"}
    first_seen = now() - timedelta(days=2, hours=1)
    columns |= {"first_seen": first_seen, "pr_number": 12, "pr_url": url}
    add_investigation(
        context, add_bug(context, "a.py::test_a", state="in_review", **columns), reports.tuning()
    )
    add_bug(context, "b.py::test_b", waiting_for="A runner tagged b200.")

    text = client.get("/").text
    review = text.partition('id="in_review"')[2]
    assert "A runner tagged b200." in text.partition('id="in_review"')[0]
    for shown in ("a.py", "H100", "tuning", ">2 d<", '"Failures">3<', '"Trials">4<', url):
        assert shown in review


def test_pages_keep_the_filters(context, client):
    for number in range(3):
        add_bug(context, f"a.py::test_{number}")
    assert 'href="/?q=a.py&amp;per_page=2&amp;page=2"' in client.get("/?q=a.py&per_page=2").text
    beyond = client.get("/?q=a.py&per_page=2&page=70")
    assert beyond.headers["location"] == "/?q=a.py&per_page=2&page=2"
    assert "No open bug matches" in client.get("/?q=nothing").text


def test_more_bugs_take_no_more_queries(context, client):
    statements = []
    event.listen(context.database.engine, "before_cursor_execute", lambda *a: statements.append(a))

    def count_with(bugs):
        for number in bugs:
            bug = add_bug(context, f"a.py::test_{number}", f"acme/engine-{number}")
            add_investigation(context, bug, trials=reports.tuning().trials)
        statements.clear()
        assert client.get("/").status_code == 200
        return len(statements)

    assert count_with(range(1)) == count_with(range(1, 12))


def test_an_empty_list_is_no_good_news_while_deliveries_are_in_trouble(any_context, any_client):
    old = now() - timedelta(days=2)
    add_delivery(any_context, "1", state="failed", reason="It was long ago.", received_at=old)
    add_delivery(any_context, "2", state="pending")
    assert "Bugs may be missing" not in any_client.get("/").text
    for state, reason in (("pending", "Waiting: cannot reach GitHub"), ("failed", "No log came")):
        add_delivery(any_context, state, state=state, reason=reason)
        assert reason in any_client.get("/").text


def test_a_test_is_found_by_its_path_from_the_repository_s_root(context, client):
    add_bug(context, "accuracy/test_a.py::test_a[x/y]")
    add_bug(context, "speed/test_a.py::test_a[x/y]")
    for pasted in ("tests/defs/accuracy/test_a.py", "./tests/accuracy/test_a.py::test_a[x/y]"):
        assert names(client, f"q={pasted}") == ["accuracy/test_a.py::test_a[x/y]"]


def test_a_search_says_that_closed_bugs_match(context, client):
    add_bug(context, "a.py::test_gone", state="fixed")
    assert 'href="/?q=gone&amp;state=all">1 closed bug</a>' in client.get("/?q=gone").text
    assert "closed bug" not in client.get("/?q=other").text


def test_a_pull_request_s_result_never_passes_for_the_default_branch_s(context, client):
    bug = add_bug(context, verdict="leak")
    add_investigation(context, bug, reports.leak(reason="The fork's."), pr_number=3)
    page = client.get("/bugs/1").text
    assert "The fork" in page and "not on the default branch" in page
    ours = add_investigation(context, bug, reports.tuning())
    add_investigation(context, bug, reports.leak(reason="The fork's."), pr_number=3)
    page = client.get("/bugs/1").text
    assert "The fork" not in page and f"/investigations/{ours.id}/evidence/report.md" in page


def test_a_fork_that_waits_beside_a_mitigation_is_under_needs_approval(context, client):
    bug = add_bug(context, state="needs_fix", mitigated=True)
    add_investigation(context, bug, state="needs_approval", pr_number=3)
    add_bug(context, "b.py::test_b", state="needs_fix")
    assert names(client, "state=needs_approval") == [bug.test]
    section = client.get("/").text.partition('id="needs_approval"')[2].partition("</section>")[0]
    assert ('href="/bugs/1"' in section, 'href="/bugs/2"' in section) == (True, False)


def test_the_bugs_of_one_cause_stand_together(any_context, any_client):
    def bug(test, days, **columns):
        return add_bug(any_context, test, last_seen=now() - timedelta(days=days), **columns)

    lead = bug("lead", 9)
    bug("other", 5)
    bug("joined late", 1, lead_id=lead.id)
    assert names(any_client) == ["lead", "joined late", "other"]
    assert any_client.get("/").text.count('class="follows"') == 1
    for bug_id, others in ((1, ["joined late"]), (2, []), (3, ["lead"])):
        sharing = any_client.get(f"/api/bugs/{bug_id}").json()["same_cause"]
        assert [each["test"] for each in sharing] == others
    assert "The evidence is on" in any_client.get("/bugs/3").text
