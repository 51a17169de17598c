"""What becomes of a pull request once people, and later results, have had their say."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.config import parse_config
from oomedic.config.pull_requests import PullRequests
from oomedic.errors import InputError
from oomedic.records.result import read_result
from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.bugs import actions
from oomedic_service.github import manners, wording
from support.github import writes
from support.publishing import TESTS, Publisher, changes, conflict, edit
from support.stacks import fields, open_context

LEAK = {"verdict": "leak", "pull_request": "draft"}
quickly = settings(derandomize=True, deadline=None, max_examples=60)


def test_a_moved_base_is_left_alone_until_it_conflicts(watch):
    pull = watch.repair()
    first = pull.head_sha
    watch.repo.push({"README.md": "News.\n"})
    watch.settle()
    assert pull.head_sha == first

    tip = conflict(watch.repo)
    assert pull.merge_sha is None
    watch.settle()
    assert pull.merge_sha and watch.repo.git("rev-parse", f"{pull.head}^@").split() == [first, tip]
    assert changes(watch.repo.diff(1)) == changes(read_result(watch.recorded.result()).patch)
    assert watch.bug().pushed_sha == pull.head_sha


def test_a_conflict_in_the_tested_lines_is_investigated_again(watch):
    pull = watch.repair()
    first = pull.head_sha
    edit(watch.repo, TESTS, "=0.95)", "=0.9)")
    watch.settle()
    assert pull.head_sha == first and len(watch.queued()) == 1


@pytest.mark.parametrize("amended", [False, True])
def test_a_persons_commit_is_never_built_on_or_overwritten(watch, amended):
    repo, pull = watch.repo, watch.repair()
    ours = pull.head_sha
    theirs = edit(repo, TESTS, "=0.8)", "=0.75)", branch=pull.head)
    if amended:
        message = repo.git("log", "-1", "--format=%B", ours)
        theirs = repo.bare.commit(f"{theirs}^{{tree}}", [f"{ours}^"], message, "maintainer")
        repo.move(pull.head, theirs)
    conflict(repo)
    watch.settle()
    watch.again("refresh")
    assert len(pull.comments) == 1 and "git switch" in pull.comments[0].body

    body = pull.body
    watch.act(actions.retry)
    watch.finish()
    assert (pull.head_sha, pull.body, len(repo.pulls)) == (theirs, body, 1)
    assert "the new patch was not pushed" in pull.comments[1].body


def test_a_mitigation_that_could_not_be_replaced_closes_no_bug(watch):
    pull = watch.repair(verdict="regression", pull_request="draft")
    watch.repo.push({"NOTES.md": "Mine.\n"}, branch=pull.head)
    watch.act(actions.retry)
    watch.finish()
    assert (watch.bug().verdict, watch.bug().state) == ("tuning", "needs_fix")
    watch.repo.merge(pull.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().mitigated) == ("needs_fix", True)


def test_a_closed_pull_request_stays_closed_until_a_person_asks_again(watch):
    pull = watch.repair()
    deliver, watch.hub.on_delivery = watch.hub.on_delivery, None
    watch.repo.close(pull.number)  # its webhook is lost
    watch.hub.on_delivery = deliver
    before = len(writes(watch.hub))
    watch.again("publish")
    watch.fail(GREEDY_TEST)
    assert (watch.bug().pr_state, len(writes(watch.hub)), watch.queued()) == ("closed", before, [])

    watch.act(actions.retry)
    watch.finish()
    assert [(it.state, it.head) for it in watch.repo.pulls] == [
        ("closed", pull.head),
        ("open", f"{pull.head}-2"),
    ]


@pytest.mark.parametrize("state", ["open", "closed"])
def test_a_new_database_finds_the_pull_request_of_the_old(watch, tmp_path, state):
    pull = watch.repair()
    if state == "closed":
        watch.repo.close(pull.number)
    with open_context(tmp_path / "new", **fields(watch.hub.environment())) as context:
        anew = Publisher(watch.hub, watch.repo, context, watch.recorded)
        anew.repair()
        assert (anew.bug().pr_number, anew.bug().pr_state) == (1, state)
    assert watch.repo.threads == [pull]


def test_a_missed_merge_is_noticed_and_a_second_tuning_is_flagged(watch):
    repo, pull = watch.repo, watch.repair()
    deliver, watch.hub.on_delivery = watch.hub.on_delivery, None
    merged = repo.merge(pull.number)
    watch.hub.on_delivery = deliver
    watch.run("refresh_all")
    assert (watch.bug().state, watch.bug().fix_commit) == ("fixed", merged)

    before = repo.git("rev-parse", f"{merged}^")
    repo.push({path: repo.read(path, before) for path in (TESTS, "tests/waives.txt")})
    second = watch.repair()
    assert second.number == 2 and "This is tuning number 2 of this test" in second.body


def test_a_real_fix_withdraws_the_mitigation(watch):
    ours, theirs = watch.repair(**LEAK), watch.propose()
    watch.say(theirs.number, f"/oomedic verify {GREEDY_TEST}")
    watch.end("real_fix")
    watch.repo.merge(theirs.number)
    watch.settle()
    assert (ours.state, watch.bug().state, watch.bug().pr_state) == ("closed", "fixed", "closed")
    assert [comment.body.split()[0] for comment in ours.comments] == [f"#{theirs.number},"]


def test_a_changed_verdict_changes_the_pull_request_and_keeps_peoples_text(watch):
    pull = watch.repair()
    pull.body += "\r\n\r\nA reviewer's note."
    watch.act(actions.retry)
    watch.finish(**LEAK)
    assert pull.draft and "Mitigation only" in pull.title and pull.body.startswith("## Leak")
    assert pull.body.endswith("A reviewer's note.") and "has changed" in pull.comments[0].body
    assert (watch.bug().state, watch.bug().pr_verdict) == ("needs_fix", "leak")

    watch.act(actions.retry)
    watch.finish()
    assert not pull.draft and watch.bug().state == "in_review"

    watch.act(actions.retry)
    watch.finish(verdict="residue", pull_request=None, patch=None, remedy=None)
    assert pull.draft and "does not support the patch" in pull.comments[-1].body
    assert watch.repo.threads == [pull] and watch.bug().pr_verdict == "residue"


@quickly
@given(st.lists(st.text("ab_😀", min_size=1, max_size=40), min_size=1, max_size=40))
def test_a_title_keeps_its_form_and_whole_words(words):
    template = PullRequests(title="[{bug}][fix] {summary} [skip docs]")
    title = manners.title(template, " ".join(words), bug=None, test="test_x", verdict="tuning")
    kept = re.fullmatch(r"\[None\]\[fix\] (.*?)( …)? \[skip docs\]", title)
    assert wording.units(title) <= 256
    assert kept[1].split() == (words[: len(kept[1].split())] if kept[2] else words)


def test_a_title_names_its_bug():
    home = "https://github.com/acme/engine"
    assert manners.bug_reference(f"{home}/issues/12", home) == "#12"
    assert manners.bug_reference(f"{home}2/issues/12", home) == f"{home}2/issues/12"
    unnamed = manners.title(
        PullRequests(title="[{bug}][fix] {summary}", no_bug=""),
        "Tune",
        bug=None,
        test="t",
        verdict="tuning",
    )
    assert unnamed == "[fix] Tune"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('title = "{summary} {ticket}"', "fields are {bug}"),
        ('title = "{summary.__class__}"', "fields are {bug}"),
        ('title = "{summary"', "pull_requests.title"),
        ('title = "Fix {test}"', "needs {summary}"),
        ('sign_off = "me"', "Name <address"),
    ],
)
def test_bad_manners_are_named_when_the_config_is_read(line, words):
    with pytest.raises(InputError, match=re.escape(words)):
        parse_config(f"[pull_requests]\n{line}\n".encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_template_is_answered_under_its_own_headings(encoding, end):
    template = (
        "<!--\n## Summary\n-->\n## Purpose\n<!-- Say why. -->\n## Test Plan\n## Test Result\n"
    )
    filled = manners.fill_template(template.replace("\n", end).encode(encoding), "WHAT", "TESTS")
    assert filled == (
        "<!--\n## Summary\n-->\n## Purpose\n<!-- Say why. -->\n\nWHAT\n\n"
        "## Test Plan\n\nTESTS\n\n## Test Result"
    )


def test_templates_are_looked_for_in_githubs_order():
    paths = ["docs/pull_request_template.md", "PULL_REQUEST_TEMPLATE", "README.md"]
    assert manners.template_path(paths) == "PULL_REQUEST_TEMPLATE"
    assert manners.template_path([*paths, ".github/pull_request_template.md"]).startswith(".github")
    assert manners.template_path(["README.md"]) is None


@quickly
@given(st.integers(60, 400), st.sampled_from(["```", "````", "~~~"]))
def test_a_cut_never_leaves_a_code_block_open(limit, fence):
    text = f"Before.\n{fence}text\n" + "@someone 😀\n" * 60 + f"{fence}\nAfter."
    cut = wording.clip(text, limit)
    assert wording.units(cut) <= limit and cut.splitlines().count(fence) == 1


@quickly
@given(st.text(min_size=1), st.text(min_size=1))
def test_each_test_has_a_branch_name_of_its_own(one, other):
    assert re.fullmatch(r"\w[\w-]{0,70}", wording.slug(one), re.ASCII)
    assert (wording.slug(one) == wording.slug(other)) == (one == other)
