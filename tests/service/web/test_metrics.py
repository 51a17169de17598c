from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from oomedic_service.store.columns import now
from support import reports
from support.dashboard import (
    BEARER,
    add_bug,
    add_delivery,
    add_investigation,
    add_runner,
    client_of,
)
from support.rows import ask


def scrape(client):
    answer = client.get("/metrics")
    assert answer.headers["content-type"].startswith("text/plain")
    return {
        (sample.name.removeprefix("oomedic_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def test_metrics_come_from_the_database(any_context, any_client):
    assert scrape(any_client)["bugs", "acme/engine", "needs_fix"] == 0
    bug = add_bug(any_context, state="needs_fix", mitigated=True)
    add_investigation(any_context, bug, reports.leak())
    add_investigation(any_context, bug, tag="b200", created_at=now() - timedelta(hours=1))
    add_runner(any_context, 'a "box"\n')
    add_runner(any_context, "gone", hours=-1)
    add_delivery(any_context, "1", state="ignored")
    ask(any_context, "publish", delay=-90)

    # An application that has seen none of this happen, as a second web process would be.
    found = scrape(client_of(any_context, headers=BEARER))
    expected = {
        ("bugs", "acme/engine", "needs_fix"): 1,
        ("mitigations", "acme/engine"): 1,
        ("tests_given_back", "acme/engine"): 0,
        ("investigations", "repair", "acme/engine", "done", "leak"): 1,
        ("gpu_seconds_total", "acme/engine"): 360,
        ("gpu_budget_left_seconds", "acme/engine"): 8 * 3600 - 360,
        ("trials_total", "passed"): 3,
        ("runner_up", 'a "box"\n'): 1,
        ("runner_up", "gone"): 0,
        ("queue_length", "worker", "b200"): 1,
        ("queue_runners", "b200"): 0,
        ("deliveries", "github", "ignored"): 1,
        ("work", "publish", "pending"): 1,
        ("repository_ok", "acme/engine"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert 3600 <= found["queue_wait_seconds", "worker", "b200"] < 4000
    assert 89 <= found["work_overdue_seconds", "service"] < 500
