import pytest

from oomedic.errors import InputError
from oomedic_service.bugs import backlog
from oomedic_service.store.models import Repository, WaiverRow
from support.intake import OTHER_TEST, PLATFORMS, TEST

WAIVES = "tests/waives.txt"
FIRST = f"{TEST} SKIP (https://bugs.example/1)\n"
SECOND = f"full:B200/{OTHER_TEST} SKIP (https://bugs.example/2)\n"


def _waive(watch, *lines):
    commit = watch.repo.push({WAIVES: "".join(lines)})
    watch.settle("sync_waivers")
    return commit


def _rerun(watch, test=TEST):
    with watch.context.transaction() as session:
        backlog.rerun(session, session.query(WaiverRow).filter_by(test=test).one(), "maintainer")


def _outcomes(watch):
    return [waiver.outcome for waiver in watch.rows(WaiverRow)]


def test_a_waived_test_that_passes_is_shown_and_stays_waived(any_watch):
    watch = any_watch
    added = _waive(watch, FIRST)
    _waive(watch, "test_models.py SKIP (whole file)\n", FIRST)
    _rerun(watch)

    job = watch.end("not_reproduced", outcome="passed").job

    assert (job["commit"], job["failed"]) == ("main", added)
    assert job["bugs"] == ["https://bugs.example/1"]
    assert (watch.bug().state, watch.bug().count) == ("passing", 0)
    assert not watch.asked("publish")
    _waive(watch, SECOND, FIRST)
    kept = [(row.test, row.line, row.outcome) for row in watch.rows(WaiverRow)]
    assert kept == [(TEST, 2, "not_reproduced"), (OTHER_TEST, 1, None)]


@pytest.mark.parametrize("verdict", ["tuning", "already_fixed"])
def test_one_that_ran_out_of_memory_goes_through_the_loop(watch, verdict):
    _waive(watch, FIRST)
    _rerun(watch)
    watch.end(verdict, fraction=0.8)
    assert (len(watch.asked("publish")), _outcomes(watch)) == (1, [verdict])
    with pytest.raises(InputError, match="has an open bug"):
        _rerun(watch)


def test_one_that_fails_for_another_reason_is_set_aside_until_it_does_run_out(watch):
    _waive(watch, FIRST)
    _rerun(watch)
    watch.end("inconclusive", outcome="failed")
    assert (watch.bug().state, _outcomes(watch)) == ("ignored", ["fails_otherwise"])
    assert not watch.asked("publish")
    assert watch.fail().decision == "opened"


def test_a_scoped_waiver_runs_only_on_its_own_platform(watch):
    _waive(watch, SECOND)
    with pytest.raises(InputError, match="entry named 'B200'"):
        _rerun(watch, OTHER_TEST)
    watch.configure(PLATFORMS)
    _rerun(watch, OTHER_TEST)
    assert [(each.platform, each.tag) for each in watch.queued()] == [("B200", "b200")]


def test_all_are_rerun_one_at_a_time(watch):
    watch.configure(PLATFORMS)
    watch.runner("h100", "b200")
    _waive(watch, FIRST, SECOND, "test_gone.py::test_a SKIP\n")
    assert not watch.queued()
    with watch.context.transaction() as session:
        assert backlog.rerun_all(session, session.query(Repository).one(), "maintainer") == 2
    watch.settle()
    assert watch.end("not_reproduced", outcome="passed").job["test"] == TEST
    assert watch.end("not_reproduced", outcome="passed").job["test"] == OTHER_TEST
    assert not watch.queued()


@pytest.mark.parametrize(("per_day", "hours", "second"), [(1, 0, 0), (9, 4.1, 0), (9, 3.9, 1)])
def test_the_schedule_keeps_to_its_count_and_to_half_the_budget(watch, per_day, hours, second):
    watch.configure(f"[service]\nbacklog_per_day = {per_day}\n{PLATFORMS}")
    watch.runner("h100", "b200")
    _waive(watch, FIRST, SECOND)
    watch.end("not_reproduced", outcome="passed", hours=hours)
    watch.run("tend_backlog")
    assert [each.job["test"] for each in watch.queued()] == [OTHER_TEST] * second


def test_the_schedule_starts_with_a_waiver_that_names_an_oom(watch):
    watch.configure("[service]\nbacklog_per_day = 1\n")
    older = f"{TEST} SKIP (arm is not supported)\n"
    _waive(watch, older)
    _waive(watch, older, f"{OTHER_TEST} SKIP (runs out of memory)\n")
    watch.runner("gpu")
    watch.run("tend_backlog")
    assert [each.job["test"] for each in watch.queued()] == [OTHER_TEST]
