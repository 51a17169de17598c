"""A bug's state follows what people do to the repository. No test here sets one by hand."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from oomedic.errors import InputError
from oomedic_service.bugs import actions, rechecks, states
from oomedic_service.store.evidence import read_evidence
from support.intake import OTHER_TEST, TEST
from support.life import FILE, WAIVES, living

ROOT = Path(__file__).parents[3]


@pytest.fixture
def life(tmp_path):
    with living(tmp_path) as life:
        yield life


def test_one_function_changes_the_state_by_the_table_that_the_docs_draw():
    assigning = re.compile(r"\bbug\.(state|waiting_for)\b[\w., ]* = ")
    sources = [*ROOT.glob("app/**/*.py"), *ROOT.glob("workers/**/*.py")]
    assert [path.name for path in sources if assigning.search(path.read_text())] == ["states.py"]

    drawn = re.findall(
        r"(?m)^\| `(\w+)` \|.*\| (.*) \| `(\w+)` \|$", (ROOT / "docs/dashboard.md").read_text()
    )
    words = {states.ANY: "any", states.OPEN_STATES: "open", states.UNDER_WAY: "waiting, running"}
    assert drawn == [
        (step, words.get(before, "open, fixed"), after)
        for step, (before, after) in states.TABLE.items()
    ]


def test_a_waiver_that_lands_while_the_pull_request_is_open_joins_it(life):
    pull = life.in_review()
    life.waive()
    life.settle()
    assert f"-{TEST} SKIP" in life.repo.diff(pull.number) and WAIVES in pull.body
    with life.watch.context.session() as session:
        assert f"-{TEST} SKIP".encode() in read_evidence(session, 1, "fix.patch")

    life.merge(pull)
    assert (life.bug.state, life.is_waived(), life.watch.queued()) == ("fixed", False, [])


def test_a_waiver_that_the_merge_missed_gets_a_pull_request_of_its_own(life):
    pull = life.in_review()
    life.waive()
    life.merge(pull)
    assert life.is_waived() and life.bug.state == "waiting"

    life.run_trials()
    life.merge(life.repo.pulls[-1])
    assert (life.bug.state, life.is_waived()) == ("fixed", False)


@pytest.mark.parametrize("entry", [TEST, "test_models.py"])
def test_a_bug_is_not_fixed_while_a_later_waiver_stops_its_test(life, entry):
    life.merge(life.in_review())
    life.waive(entry)
    life.settle()
    assert (life.bug.step, life.bug.waived_by, life.watch.queued()) == ("waived", f"{WAIVES}:1", [])
    life.unwaive()
    life.settle()
    assert (life.bug.state, life.bug.given_back) == ("fixed", True)


@pytest.mark.parametrize("heard", [True, False])
def test_a_force_push_that_undoes_the_fix_reopens_the_bug(life, heard):
    before = life.repo.tip()
    life.merge(life.in_review())
    life.repo.move("main", before)
    if heard:
        life.settle()
    else:
        assert life.watch.fail().decision == "reopened"
    assert (life.bug.state, life.bug.given_back) == ("waiting", False)
    life.run_trials()
    assert [pull.state for pull in life.repo.pulls] == ["closed", "open"]


def test_a_persons_own_tuning_closes_the_bug_and_our_pull_request(life):
    pull = life.in_review()
    life.set_fraction(0.7)
    life.settle()
    life.run_trials()
    assert (life.bug.state, life.bug.given_back) == ("fixed", False)
    assert (pull.state, life.repo.issues) == ("closed", [])


def test_a_persons_fix_closes_the_issue_and_a_recurrence_opens_it_again(life):
    watch = life.watch
    watch.fail()
    watch.end("leak")
    life.repo.push({"README.md": "Nothing that the test runs."})
    life.settle()
    assert not watch.queued()

    for judgement, state in (("still_leaking", "needs_fix"), ("real_fix", "fixed")):
        life.repo.push({FILE: life.repo.read(FILE) + b"# Mended?\n"})
        life.settle()
        watch.end(judgement)
        life.settle()
        assert life.bug.state == state
    [issue] = life.repo.issues
    assert issue.state == "closed"

    watch.fail()
    watch.end("leak")
    life.settle()
    assert (life.repo.issues, issue.state) == ([issue], "open")


def test_a_pass_under_a_merged_mitigation_pays_no_debt(life):
    life.watch.fail()
    life.watch.end("regression", fraction=0.8)
    life.merge(life.watch.publish())
    assert not life.watch.queued(), "the mitigation itself is not taken for a fix"
    life.watch.act(actions.retry)
    life.run_trials()
    assert (life.bug.state, life.bug.verdict, life.bug.mitigated) == (
        "needs_fix",
        "regression",
        True,
    )


@pytest.mark.parametrize(
    ("changed", "earlier", "hours", "due"),
    [
        ([], 0, 999, False),
        (["engine.py"], 2, 0, True),
        (["engine.py"], 3, 5, False),
        (["engine.py"], 3, 6, True),
        (["engine.py"], 50, 167, False),
        (["pins.txt"], 0, 167, False),
        (["pins.txt"], 0, 168, True),
    ],
)
def test_rechecks_grow_rarer(changed, earlier, hours, due):
    subject = rechecks.Subject(None, None, "", {"engine.py"}, earlier, timedelta(hours=hours))
    assert rechecks.is_due(subject, changed) == due


def test_an_ignored_bug_is_fixed_when_its_pull_request_is_merged(life):
    pull = life.in_review()
    life.watch.act(actions.ignore)
    life.merge(pull)
    assert life.bug.state == "fixed"
    with pytest.raises(InputError, match="is fixed"):
        life.watch.act(actions.retry)
    assert "retried" not in life.watch.history()


def test_one_of_two_forks_can_be_declined_and_both_come_back(watch):
    fork, pulls = watch.repo.fork("outsider"), []
    for branch in ("one", "two"):
        fork.push({"notes.txt": branch}, branch=branch)
        pulls.append(watch.repo.open_pull(branch, author="outsider", fork=fork))
        watch.fail(pull=pulls[-1])

    def waiting():
        with watch.context.session() as session:
            return [each.pr_number for each in actions.awaiting_approval(session, watch.bug())]

    watch.act(actions.decline, pulls[0].head_sha)
    assert (waiting(), watch.bug().state) == ([2], "needs_approval")
    watch.act(actions.cancel)
    assert (waiting(), watch.bug().step) == ([], "stopped")
    watch.act(actions.retry)
    assert (waiting(), watch.bug().state) == ([1, 2], "needs_approval")

    watch.repo.close(1)
    watch.settle()
    assert (waiting(), watch.history()[-1]) == ([2], "pr_closed")


def test_a_cancelled_first_investigation_is_stopped_and_has_no_verdict(watch):
    watch.fail()
    watch.act(actions.cancel)
    assert (watch.bug().step, watch.bug().verdict) == ("stopped", None)


def test_the_cap_counts_issues(life):
    watch = life.watch
    watch.configure("[pull_requests]\nmax_open = 1\n")
    for test in (TEST, OTHER_TEST):
        watch.fail(test)
        watch.end("residue")
        life.settle()
    assert len(life.repo.issues) == 1 and "max_open" in watch.bug(OTHER_TEST).waiting_for

    life.repo.close(1)
    watch.run("refresh_all", "refresh")
    watch.settle("publish", skip_waits=1)
    assert len(life.repo.issues) == 2
