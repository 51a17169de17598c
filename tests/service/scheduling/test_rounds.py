from datetime import timedelta

import pytest

from oomedic.records.remedy import Remedy
from oomedic_service.scheduling import rounds
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, Investigation, RunnerRow
from support.intake import PLATFORMS


def _on_both(watch, *runners):
    watch.configure(PLATFORMS)
    for tag in runners:
        watch.runner(tag)
    watch.fail(labels=("self-hosted", "h100"))
    watch.fail(labels=("self-hosted", "b200"))


def _standing(watch):
    with watch.context.session() as session:
        results = rounds.standing(session, session.get(Bug, watch.bug().id))
    return [(each.platform, each.verdict) for each in results]


def test_platforms_take_turns_and_are_published_together(any_watch):
    watch = any_watch
    _on_both(watch, "h100", "b200")
    assert watch.end("tuning", fraction=0.8).platform == "H100"
    assert not watch.asked("publish")

    second = watch.end("leak", fraction=0.8)

    assert (second.tag, second.job["start"]["settings"]) == ("b200", {"fraction": 0.8})
    assert _standing(watch) == [("B200", "leak"), ("H100", "tuning")]
    assert (watch.bug().verdict, watch.bug().platforms) == ("leak", ["B200", "H100"])
    assert len(watch.asked("publish")) == 1


def test_an_earlier_platform_runs_again_with_what_a_later_one_needs(watch):
    _on_both(watch, "h100", "b200")
    watch.end("tuning", fraction=0.8)
    watch.end("tuning", fraction=0.7)
    again = watch.end("tuning", fraction=0.7)
    assert (again.platform, again.job["start"]["settings"]) == ("H100", {"fraction": 0.7})
    assert _standing(watch) == [("H100", "tuning"), ("B200", "tuning")]


def test_platforms_that_never_agree_stop_and_only_one_is_claimed(watch):
    _on_both(watch, "h100", "b200")
    while watch.queued():
        watch.end("tuning", fraction=0.9 if watch.queued()[0].platform == "H100" else 0.5)
    assert len(watch.rows(Investigation)) == 6
    assert _standing(watch) == [("B200", "tuning")]


def test_a_platform_that_is_too_small_needs_no_second_run(watch):
    _on_both(watch, "h100", "b200")
    watch.end("hardware_floor", remedy=Remedy(too_small_bytes=80 * 2**30))
    watch.end("tuning", fraction=0.7)
    assert not watch.queued()
    assert _standing(watch) == [("H100", "hardware_floor"), ("B200", "tuning")]


def test_a_platform_without_a_runner_holds_up_no_other_and_follows_later(watch):
    _on_both(watch, "b200")
    assert watch.end("tuning", fraction=0.8).platform == "B200"
    assert watch.asked("publish")
    watch.publish()

    watch.runner("h100")
    watch.run("match_runners")

    assert watch.end("tuning", fraction=0.8).platform == "H100"
    assert len(_standing(watch)) == 2
    assert watch.bug().pr_state == "open"


def test_a_runner_that_leaves_does_not_hold_back_the_answer(watch):
    _on_both(watch, "h100", "b200")
    watch.end("tuning", fraction=0.8)
    watch.runner("b200", alive=False)
    watch.run("match_runners")
    assert not watch.queued()
    assert watch.asked("publish")


def test_a_waiting_bug_follows_its_runners_and_a_new_config(watch):
    watch.fail(labels=("self-hosted", "h100", "pool-7"))
    watch.runner("hopper")
    watch.configure('[[platforms]]\nname = "H100"\nlabels = ["h100"]\ntag = "hopper"\n')
    assert [(each.platform, each.tag) for each in watch.queued()] == [("H100", "hopper")]
    assert watch.bug().waiting_for == "Its turn on a runner tagged hopper."
    watch.runner("hopper", alive=False)
    watch.run("match_runners")
    assert "oomedic worker --tag hopper" in watch.bug().waiting_for


def test_an_actions_platform_is_dispatched_to_its_labels(watch):
    entry = 'name = "L4"\nlabels = ["self-hosted", "l4"]\nrunner = "actions"\n'
    watch.configure(f"[[platforms]]\n{entry}")
    watch.fail(labels=("self-hosted", "l4"))
    assert watch.queued()[0].tag == "l4,self-hosted"
    assert watch.asked("dispatch")
    assert not watch.asked("investigate")


def test_a_failed_investigation_says_why_and_does_not_loop(watch):
    watch.fail()
    watch.end(None)
    assert watch.bug().state == "needs_fix"
    assert "the disk is full" in watch.bug().waiting_for
    assert watch.fail().decision == "counted"
    assert not watch.queued()


@pytest.mark.parametrize("rerun", [None, "tuning"])
def test_a_leak_is_never_left_out_for_a_tuning(watch, rerun):
    _on_both(watch, "h100", "b200")
    watch.end("leak", fraction=0.8)
    watch.end("tuning", fraction=0.7)
    watch.end(rerun, fraction=0.7)
    assert (_standing(watch), watch.bug().verdict) == ([("H100", "leak")], "leak")


def test_a_tuning_that_is_merged_after_a_leak_was_found_is_a_mitigation(watch):
    _on_both(watch, "h100")
    watch.end("tuning", fraction=0.8)
    pull = watch.publish()
    watch.runner("b200")
    watch.run("match_runners")
    watch.end("leak", fraction=0.7)
    watch.repo.merge(pull.number)
    watch.settle()
    bug = watch.bug()
    assert (bug.state, bug.verdict, bug.mitigated) == ("needs_fix", "leak", True)


def test_the_last_green_commit_stays_the_one_before_the_first_failure(watch):
    green = watch.repo.finish_job("", conclusion="success").run.head_sha
    watch.repo.push({"engine.py": "larger"})
    watch.fail()
    watch.end(None)
    watch.repo.push({"lucky.txt": ""})
    watch.repo.finish_job("", conclusion="success")
    watch.repo.push({"later.txt": ""})
    watch.fail()
    assert watch.queued()[0].job["good"] == green


def test_a_runner_that_is_lost_while_it_runs_is_waited_for_and_then_passed_over(watch):
    _on_both(watch, "h100", "b200")
    for minutes, state, tags in ((5, "waiting", []), (61, "waiting", ["b200"])):
        with watch.context.transaction() as session:
            first = session.get(Investigation, 1)
            first.state, first.started_at, first.bug.state = "running", now(), "running"
            lost = session.query(RunnerRow).filter_by(name="h100").one()
            lost.alive_until = now() - timedelta(minutes=minutes)
        watch.run("match_runners")
        assert (watch.bug().state, [each.tag for each in watch.queued()]) == (state, tags)
