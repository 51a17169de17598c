"""What is learnt of a repository's pull requests from its history and its files."""

import subprocess

import pytest

from oomedic.config.pull_requests import PullRequests
from oomedic_service.github.records import Identity
from oomedic_worker.tasks.publishing.habits import read_habits
from support.github import commit_files
from support.publishing import Recorded, publishing

BOT = Identity(login="oomedic[bot]", id=1, is_app=True)
GATE = "if: contains(github.event.pull_request.labels.*.name, 'run-ci')"


def habits(folder, files=None, messages=(), **given):
    commit_files(folder, {"README": "", **(files or {})})
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for message in messages:
        commit = ("commit", "-q", "--no-gpg-sign", "--allow-empty", "-m", message)
        subprocess.run(["git", "-C", folder, *who, *commit], check=True)
    return read_habits(folder, "HEAD", PullRequests(**given), BOT)


@pytest.mark.parametrize(
    ("subjects", "title"),
    [
        (["[None][feat] A", "[ABC-1][fix] B", "Update C"], "[{bug}][fix] {summary}"),
        (["[Bugfix][Core] A", "[CI/Build] B", "[Model] C"], "[CI/Build] {summary}"),
        (["feat(a): A", "fix: B", "Update C"], "fix: {summary}"),
        (["Add A", "Mend B", "Drop C", "[CI] D"], "{summary}"),
    ],
)
def test_the_title_is_like_the_last_ones(tmp_path, subjects, title):
    found = habits(tmp_path / "repo", messages=subjects * 2)
    assert (found.title, found.sign_off, found.before_ci) == (title, None, None)


@pytest.mark.parametrize(
    ("path", "text", "needed"),
    [
        (".github/workflows/gate.yml", GATE, "adds the label run-ci"),
        ("docs/CONTRIBUTING.md", "A reviewer adds the `ready` label.", "adds the label ready"),
        (".github/pull_request_template.md", "Comment `/bot run`.", "comments /bot run"),
        (".github/copy-pr-bot.yaml", "enabled: true", "comments /ok to test with its commit's SHA"),
    ],
)
def test_what_ci_waits_for_is_read_from_the_repositorys_files(tmp_path, path, text, needed):
    assert habits(tmp_path / "repo", {path: text}).before_ci == f"a maintainer {needed}"


def test_commits_are_signed_off_where_that_is_asked_for_or_usual(tmp_path):
    usual = ["A\n\nSigned-off-by: A <a@example.invalid>"] * 6
    for found in (habits(tmp_path / "a", {"DCO": ""}), habits(tmp_path / "b", messages=usual)):
        assert found.signer == ("oomedic[bot]", "oomedic[bot]@users.noreply.github.com")


def test_a_setting_outranks_a_habit(tmp_path):
    files = {"DCO": "", ".github/workflows/gate.yml": GATE, "CONTRIBUTING.md": "[None][fix] Title"}
    assert habits(tmp_path / "a", files).title == "[{bug}][fix] {summary}"
    given = {"title": "OOM: {summary}", "sign_off": "", "before_ci": ""}
    assert habits(tmp_path / "b", files, **given) == PullRequests(**given)


def test_a_pull_request_follows_the_habits_and_says_what_ci_waits_for(tmp_path, tmp_path_factory):
    with publishing(tmp_path, Recorded.shared(tmp_path_factory), app=True) as watch:
        guide = "Start the title with `[CI]`."
        watch.repo.push({"DCO": "", "CONTRIBUTING.md": guide, ".github/workflows/gate.yml": GATE})
        pull = watch.repair()
        assert pull.title.startswith("[CI] Lower ")
        assert "CI runs on this pull request once a maintainer adds the label run" in pull.body
        assert "Signed-off-by: oomedic[bot]" in watch.repo.git("log", "-1", pull.head)
        writes = [it for it in watch.hub.exchanges if it.path.endswith("/git/commits")]
        assert writes and not any(b'"author"' in it.request for it in writes)
