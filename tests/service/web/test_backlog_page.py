"""The Backlog and Runners pages say why nothing is happening."""

import pytest

from oomedic_service.store.columns import now
from oomedic_service.store.models import WaiverRow, Work
from support.dashboard import BEARER, add_waiver
from support.intake import OTHER_TEST, PLATFORMS, TEST


@pytest.fixture
def page(watch):
    return lambda path: watch.client.get(path, headers=BEARER).text


def listed(watch, *names):
    waivers = watch.client.get("/api/backlog", headers=BEARER).json()["waivers"]
    return [tuple(waiver[name] for name in names) for waiver in waivers]


def test_rerun_all_keeps_outcomes_and_says_what_it_skips_and_waits_for(watch, page):
    watch.configure(PLATFORMS)
    add_waiver(watch.context, TEST, outcome="not_reproduced", checked_at=now())
    add_waiver(watch.context, OTHER_TEST, platform="L40")
    watch.client.post("/api/backlog/rerun?repository=acme/engine", headers=BEARER)
    watch.settle()
    assert listed(watch, "outcome", "requested", "can_rerun") == [
        ("not_reproduced", True, True),
        (None, False, False),
    ]
    assert "Cannot be rerun. Add a [[platforms]] entry" in page("/backlog")
    assert "acme/engine: A runner: h100." in page("/backlog")
    assert "Rerunning the waived tests of acme/engine" in page("/runners")

    watch.runner("h100")
    with watch.context.transaction() as session:
        session.query(Work).filter_by(kind="rerun_waiver").one().next_run_at = now()
    watch.settle()
    assert [each.job["test"] for each in watch.queued()] == [TEST]
    assert not watch.rows(WaiverRow, requested=True)
    assert "are waiting" not in page("/backlog")


def test_a_waived_test_links_to_a_bug_that_came_later(watch):
    add_waiver(watch.context, TEST)
    watch.fail()
    watch.end("leak")
    assert listed(watch, "bug_id", "can_rerun") == [(watch.bug().id, False)]


def test_waivers_that_cannot_be_read_are_not_being_read(watch, page):
    watch.fail()
    watch.hub.faults.add("502", "GET", "/repos/", times=100)
    watch.run("tend_backlog")
    watch.settle("sync_waivers", strict=False)
    assert "could not be read" in page("/backlog") and "being read" not in page("/backlog")


def test_a_spent_budget_explains_an_idle_runner_beside_a_queue(watch, page):
    watch.runner("gpu")
    watch.fail()
    assert "budget" not in page("/runners")
    watch.end("leak", hours=9)
    watch.fail(OTHER_TEST)
    assert "The GPU budget of acme/engine is spent" in page("/runners")
