import pytest

from oomedic.errors import InputError
from oomedic_service.bugs import actions
from oomedic_service.scheduling import budget
from oomedic_service.store.models import Investigation
from support.intake import OTHER_TEST


def _in_review(watch, verdict="tuning"):
    watch.fail()
    watch.end(verdict, fraction=0.8)
    return watch.publish()


def _merge(watch, pull):
    commit = watch.repo.merge(pull.number)
    watch.settle()
    return commit


def _available(watch):
    with watch.context.session() as session:
        return actions.available(session, watch.bug())


def test_a_merged_tuning_closes_the_bug_and_a_recurrence_reopens_it(any_watch):
    watch = any_watch
    before = watch.repo.tip()
    _merge(watch, _in_review(watch))
    assert (watch.bug().state, watch.bug().times_tuned) == ("fixed", 1)

    assert watch.fail(commit=before).decision == "before_fix"
    assert watch.bug().state == "fixed"

    assert watch.fail().decision == "reopened"
    bug = watch.bug()
    assert (bug.state, bug.count, bug.pr_number, bug.fixed_at) == ("waiting", 3, None, None)
    watch.end("tuning", fraction=0.7)
    assert watch.history() == [
        *("failed", "concluded", "pr_opened", "fixed"),
        *("failed", "reopened", "concluded", "tuned_again"),
    ]
    _merge(watch, watch.publish())
    assert watch.bug().times_tuned == 2


@pytest.mark.parametrize("verdict", ["leak", "regression", "inconclusive"])
def test_a_merged_mitigation_leaves_the_bug_open(watch, verdict):
    _merge(watch, _in_review(watch, verdict))
    bug = watch.bug()
    assert (bug.state, bug.mitigated, bug.times_tuned) == ("needs_fix", True, 0)
    assert watch.fail().decision == "reopened"


def test_a_pull_request_that_a_person_closed_is_respected(watch):
    pull = _in_review(watch)
    watch.repo.close(pull.number)
    watch.repo.push({"later.py": ""})
    assert watch.fail().decision == "held"
    assert (watch.bug().state, watch.bug().count) == ("needs_fix", 2)
    assert not watch.queued()

    watch.act(actions.retry)
    assert watch.bug().pr_number is None
    assert len(watch.queued()) == 1


def test_hooks_out_of_order_end_where_github_is(watch):
    pull = _in_review(watch)
    watch.repo.close(pull.number)
    closed = watch.hub.deliveries[-1]
    watch.settle()
    watch.repo.reopen(pull.number)
    watch.deliver(closed, **{"x-github-delivery": "late"})
    watch.settle()
    assert (watch.bug().state, watch.bug().pr_state) == ("in_review", "open")


def test_a_merge_stops_an_investigation_that_is_no_longer_needed(watch):
    pull = _in_review(watch)
    watch.act(actions.retry)
    _merge(watch, pull)
    assert watch.bug().state == "fixed"
    assert not watch.queued()


def test_a_pull_request_from_before_the_fix_is_told_to_catch_up(watch):
    stale = watch.propose()
    fix = _merge(watch, _in_review(watch))
    watch.fail(pull=stale)
    assert f"in {fix}, which this branch lacks" in watch.replies(stale.number)[0]
    assert watch.bug().state == "fixed"


def test_a_flaky_oom_is_tried_again_only_so_often(watch):
    decisions = []
    for number in range(4):
        watch.repo.push({"a": str(number)})
        decisions.append(watch.fail().decision)
        if watch.queued():
            watch.end(None)
    assert decisions == ["opened", "reopened", "reopened", "counted"]


def test_cancel_and_ignore_hold_until_a_retry(watch):
    watch.fail()
    assert _available(watch) == ("cancel", "ignore")
    with pytest.raises(InputError, match="already under way"):
        watch.act(actions.retry)
    for action, state in ((actions.cancel, "needs_fix"), (actions.ignore, "ignored")):
        watch.act(action)
        watch.repo.push({"a": state})
        assert watch.fail().decision == "held"
        assert (watch.bug().state, watch.queued()) == (state, [])
        with pytest.raises(InputError):
            watch.act(action)
        watch.act(actions.retry)
        assert (watch.bug().state, len(watch.queued())) == ("waiting", 1)


def test_the_budget_is_spent_over_24_hours_and_keeps_back_a_useless_rest(watch):
    def minutes_left():
        with watch.context.session() as session:
            return budget.minutes_left(session, watch.bug().repository)

    watch.runner("gpu")
    watch.fail()
    watch.end("tuning", hours=6, fraction=0.8)
    assert minutes_left() == 120
    watch.act(actions.retry)
    watch.end("tuning", hours=1.5, fraction=0.8)
    assert minutes_left() == 0
    watch.fail(OTHER_TEST)
    assert watch.bug(OTHER_TEST).waiting_for == budget.WAITING_FOR

    with watch.context.transaction() as session:
        first = session.get(Investigation, 1)
        first.finished_at = first.finished_at.replace(year=2020)
    assert minutes_left() == 390


def test_after_a_mitigation_a_pull_requests_oom_is_its_own(watch):
    _merge(watch, _in_review(watch, "leak"))
    pull = watch.propose()
    watch.fail(pull=pull)
    assert [each.pr_number for each in watch.queued()] == [pull.number]
    assert watch.bug().state == "needs_fix"


def test_a_bug_that_was_already_fixed_reopens_if_the_test_runs_out_again(watch):
    watch.fail()
    watch.end("already_fixed")
    assert (watch.bug().state, watch.repo.threads) == ("fixed", [])
    watch.repo.push({"a": "1"})
    assert watch.fail().decision == "reopened"
