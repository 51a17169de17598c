import json
import re

from oomedic.records.result import read_result
from oomedic_cli.demo.sample import GREEDY_TEST, LEAKING_TEST
from oomedic_service.bugs import actions
from oomedic_service.store.evidence import read_evidence
from oomedic_service.store.models import Investigation
from support.github import writes
from support.publishing import TESTS, WAIVES, changes, edit, publishing
from support.stacks import WEBHOOK_SECRET

NO_PATCH = {"pull_request": None, "patch": None, "remedy": None, "changes": ()}
MANNERS = """
[pull_requests]
title = "[{bug}][test] {summary} ({verdict})"
labels = ["oom", "ci"]
sign_off = "Memory Bot <bot@example.invalid>"
"""
TEMPLATE = (
    "## Description\r\n<!-- Why? -->\r\n\r\n## Test Coverage\r\n\r\n- [ ] I read the guide\r\n"
)


def test_a_tuning_becomes_one_ready_pull_request_in_the_repositorys_manner(tmp_path, recorded):
    settings = {"app": True, "public_url": "https://oomedic.example"}
    with publishing(tmp_path, recorded, **settings) as watch:
        repo = watch.repo
        watch.configure(MANNERS)
        waives = b"# Latin-1 and CRLF: caf\xe9\r\n" + repo.read(WAIVES)
        tip = repo.push({".github/PULL_REQUEST_TEMPLATE.md": TEMPLATE, WAIVES: waives})

        pull = watch.repair()

        assert pull.title == (
            "[https://bugs.example/1041][test] "
            "Lower free_gpu_memory_fraction to 0.8 in test_long_context (tuning)"
        )
        assert (pull.draft, pull.labels, pull.author) == (False, ["oom", "ci"], "oomedic[bot]")
        assert changes(repo.diff(1)) == changes(read_result(recorded.result()).patch)
        assert repo.read(WAIVES, pull.head).startswith(waives[:40])
        assert repo.git("rev-parse", f"{pull.head}^@") == tip
        assert repo.git("diff", "--summary", tip, pull.head) == "", "no mode has changed"
        commit = repo.git(
            "log", "-1", "--format=%an <%ae>%n%(trailers:key=Signed-off-by)", pull.head
        )
        assert commit.startswith("oomedic[bot] <") and "Signed-off-by: Memory Bot <" in commit
        assert pull.body.startswith("## Tuning")
        assert "<!-- Why? -->\n\nLower " in pull.body and pull.body.endswith("[ ] I read the guide")
        assert "The branch has moved since the trials" in pull.body
        bug = watch.bug()
        assert f"https://oomedic.example/bugs/{bug.id}" in pull.body
        assert (bug.state, bug.pr_url, bug.pushed_sha) == (
            "in_review",
            pull.html_url,
            pull.head_sha,
        )

        before = len(writes(watch.hub))
        watch.again("publish")
        assert len(writes(watch.hub)) == before


def test_evidence_is_linked_by_commit_and_holds_no_secret(watch):
    result = read_result(watch.recorded.result())
    pull = watch.repair(
        reason=f"It printed {WEBHOOK_SECRET}.", command=f"{result.command} # {watch.hub.token}"
    )

    sha = watch.repo.tip("oomedic/evidence")
    paths = re.findall(rf"/blob/{sha}/([^)\s>]+)", pull.body)
    files = {path.rpartition("/")[2]: watch.repo.read(path, sha) for path in paths}
    assert sorted(files) == ["report.html", "result.json", "snapshot.pickle"]
    assert json.loads(files["result.json"])["reason"] == "It printed REDACTED."
    for content in (*files.values(), pull.body.encode()):
        assert WEBHOOK_SECRET.encode() not in content and watch.hub.token.encode() not in content
    assert watch.repo.git("rev-list", "--count", sha) == "1", "the branch has no product code"


def test_a_leak_is_a_draft_whose_merge_leaves_the_bug_open(watch):
    watch.configure("[pull_requests]\nevidence = false\n")
    pull = watch.repair(LEAKING_TEST, fix=None)

    assert pull.draft and "Mitigation only" in pull.title
    assert "oomedic/evidence" not in watch.repo.bare.branches()
    watch.repo.merge(pull.number)
    watch.settle()
    bug = watch.bug(LEAKING_TEST)
    assert (bug.state, bug.mitigated) == ("needs_fix", True)


def test_without_drafts_the_title_warns(watch):
    watch.repo.drafts = False
    pull = watch.repair(LEAKING_TEST, fix=None)
    assert not pull.draft and "Do not merge yet: Mitigation only" in pull.title


def test_with_mitigations_off_the_evidence_goes_into_one_issue(watch):
    watch.configure("[pull_requests]\nmitigations = false\n")
    issue = watch.repair(LEAKING_TEST, fix=None)
    assert not watch.repo.pulls and issue.title.startswith("test_logprobs leaks memory at")
    assert "sampler.py" in issue.body and watch.bug(LEAKING_TEST).issue_url == issue.html_url

    watch.repo.close(issue.number)
    with watch.context.transaction() as session:
        actions.retry(session, session.merge(watch.bug(LEAKING_TEST)), "maintainer")
    watch.finish(LEAKING_TEST, fix=None)
    watch.again("publish", LEAKING_TEST)
    assert (len(watch.repo.threads), len(issue.comments), issue.state) == (1, 1, "closed")


def test_a_pull_request_closes_the_issue_that_came_before_it(watch):
    issue = watch.repair(verdict="not_reproduced", **NO_PATCH)
    assert issue.title.startswith("test_long_context ran out of memory, and passes")
    assert (watch.bug().state, watch.repo.issues) == ("passing", [issue])
    watch.act(actions.retry)
    watch.finish()
    assert "\nCloses #1.\n" in watch.repo.pulls[0].body


def test_a_repository_without_issues_keeps_the_evidence_on_the_dashboard(watch):
    watch.repo.has_issues = False
    assert watch.repair(verdict="residue", **NO_PATCH) is None
    assert watch.bug().state == "needs_fix" and "no issues" in watch.bug().waiting_for


def test_a_tip_that_changes_the_tested_lines_is_investigated_again(watch):
    watch.fail(GREEDY_TEST)
    edit(watch.repo, TESTS, "=0.95)", "=0.9)")
    watch.finish()
    assert not writes(watch.hub) and len(watch.queued()) == 1


def test_a_patch_that_its_remedy_does_not_make_is_never_published(watch):
    watch.fail(GREEDY_TEST)
    patch = read_result(watch.recorded.result()).patch
    watch.finish(patch=patch.replace("=0.8)", "=0.1)"), settle=False)
    watch.settle(strict=False)
    assert not writes(watch.hub) and not watch.queued()
    assert watch.bug().state == "needs_fix" and "git apply" in watch.bug().waiting_for


def test_the_cap_holds_a_result_back_until_there_is_room(watch):
    watch.configure("[pull_requests]\nmax_open = 1\n")
    first = watch.repair()
    watch.repair(LEAKING_TEST, fix=None)
    waiting = watch.bug(LEAKING_TEST)
    assert len(watch.repo.pulls) == 1
    assert waiting.state == "waiting" and "max_open" in waiting.waiting_for

    watch.repo.merge(first.number)
    watch.settle(skip_waits=1)
    assert len(watch.repo.pulls) == 2 and len(watch.rows(Investigation)) == 2


def test_a_dry_run_writes_nothing_and_loses_nothing(watch):
    watch.configure("[service]\ndry_run = true\n")
    watch.repair()
    watch.settle(skip_waits=2)
    assert not writes(watch.hub) and watch.history().count("dry_run") == 1
    with watch.context.session() as session:
        assert b"# Lower" in read_evidence(session, 1, "dry-run.md")

    edit(watch.repo, ".oomedic.toml", "dry_run = true", "dry_run = false")
    watch.settle(skip_waits=1)
    assert len(watch.repo.pulls) == 1 and len(watch.rows(Investigation)) == 1


def test_two_platforms_share_one_pull_request(watch):
    b200 = f"full:B200/{GREEDY_TEST} SKIP (https://bugs.example/1041)\n"
    watch.repo.push({WAIVES: b200 + watch.repo.read(WAIVES).decode()})
    watch.configure('[[platforms]]\nname = "B200"\nlabels = ["b200"]\n')
    watch.configure('[[platforms]]\nname = "L40"\nlabels = ["l40"]\n')
    watch.runner("gpu", "b200")
    for label in ("gpu", "b200", "l40"):
        watch.fail(GREEDY_TEST, labels=[label])
    result = read_result(watch.recorded.result())
    watch.finish()
    assert not watch.repo.pulls
    watch.finish(
        platform="B200",
        remedy=result.remedy.model_copy(update={"platforms": ("B200",)}),
        patch=result.patch.replace("-full:H100", "-full:B200"),
    )

    [pull] = watch.repo.pulls
    assert changes(watch.repo.diff(1)) == sorted([*changes(result.patch), f"-{b200.strip()}"])
    assert f"-{b200}" in pull.body and "L40" in pull.body
    assert "still applies" not in pull.body


def test_a_graver_verdict_elsewhere_makes_a_tuning_a_draft(watch):
    watch.configure('[[platforms]]\nname = "B200"\nlabels = ["b200"]\n')
    watch.runner("gpu", "b200")
    for label in ("gpu", "b200"):
        watch.fail(GREEDY_TEST, labels=[label])
    watch.finish()
    watch.finish(platform="B200", verdict="leak", **NO_PATCH)

    [pull] = watch.repo.threads
    assert pull.draft and "Mitigation only" in pull.title and watch.bug().pr_verdict == "leak"
    assert pull.body.startswith("## Leak") and "On B200 the verdict is leak" in pull.body


def test_a_failure_on_a_branch_is_answered_there(watch):
    pull = watch.propose()
    watch.fail(GREEDY_TEST, pull=pull)
    watch.finish(commit=pull.head_sha)

    [comment] = watch.replies(pull.number)
    assert comment.startswith("## Tuning") and "Nothing was pushed" in comment
    assert watch.repo.threads == [pull]


def test_a_verification_and_a_failed_one_are_answered(watch):
    pull = watch.propose()
    for verdict, words in (("real_fix", "## A real fix"), (None, "could not investigate")):
        watch.say(pull.number, f"/oomedic verify {GREEDY_TEST}")
        watch.end(verdict)
        assert words in watch.replies(pull.number)[-1]
    assert "the disk is full" not in watch.replies(pull.number)[-1]
