"""The baseline and a test's past, in real git."""

from contextlib import ExitStack

import pytest

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.remedy import Remedy
from oomedic.tree import Tree
from oomedic_worker.investigation.checkout import checked_out, git
from oomedic_worker.investigation.history import GitHistory

FILE, TEST = "tests/test_a.py", "tests/test_a.py::test_it"
BODY = "def test_it():\n    engine = start(size=8)\n    assert engine.run(steps=4, warm=True)\n"
CONFIG = Config.model_validate({"waivers": {"files": ["waives.txt"]}})


class Repository:
    def __init__(self, path, copies):
        self.path, self.copies, self.count = path, copies, 0
        path.mkdir()
        self.git("init", "--initial-branch=main")
        (path / "waives.txt").touch()

    def git(self, *arguments):
        who = ("-c", "user.name=lab", "-c", "user.email=ci@lab.example")
        return git(self.path, *who, "-c", "commit.gpgsign=false", *arguments)

    def commit(self, files=None):
        self.count += 1
        for name, text in (files or {"engine.py": f"BUILD = {self.count}\n"}).items():
            (self.path / name).parent.mkdir(exist_ok=True, parents=True)
            (self.path / name).unlink() if text is None else (self.path / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--message", f"Change {self.count}")
        return self.git("rev-parse", "HEAD")

    def history(self, test=TEST, path=None, **job):
        path = path or self.path
        job = Job(test=test, commit=git(path, "rev-parse", "HEAD"), **job)

        def tree(commit):
            return Tree(self.copies.enter_context(checked_out(path, commit)))

        return GitHistory(path, job, CONFIG, Remedy(held_skips=()), tree)

    def baselines(self, *arguments, **job):
        return [(b.origin, b.commit) for b in self.history(*arguments, **job).baselines()]


@pytest.fixture
def repository(tmp_path):
    with ExitStack() as copies:
        yield Repository(tmp_path / "repo", copies)


@pytest.mark.parametrize(
    "later",
    [
        'import pytest\n\n@pytest.mark.skip(reason="OOM")\n' + BODY,
        BODY.replace(":\n", ':\n    """Runs."""\n    pytest.skip("OOM")  # For now.\n'),
        "@pytest.mark.timeout(60)\n" + BODY + "\ndef test_other():\n    pass\n",
        BODY.replace("\n", "\r\n"),
    ],
)
def test_the_baseline_is_the_last_change_to_what_the_function_does(repository, later):
    repository.commit({FILE: BODY.replace("8", "4")})
    changed = repository.commit({FILE: BODY})
    repository.commit()
    repository.commit({FILE: later})
    assert repository.baselines()[0] == ("last_change", changed)


def test_a_row_for_another_parameter_is_no_change(repository):
    rows = '@pytest.mark.parametrize("kind", [%s])\n' + BODY.replace("()", "(kind)")
    repository.commit({FILE: rows % '"bf16"'})
    added = repository.commit({FILE: rows % '"bf16", "fp8"'})
    last = repository.commit({FILE: rows % '"bf16", "fp8", "fp4"'})
    assert repository.baselines(f"{TEST}[fp8]")[0][1] == added
    assert repository.baselines(TEST)[0][1] == last


@pytest.mark.parametrize(
    ("files", "test"),
    [
        ({FILE: BODY.replace("test_it", "test_new")}, "tests/test_a.py::test_new"),
        ({FILE: None, "tests/deep/test_b.py": BODY}, "tests/deep/test_b.py::test_it"),
        (
            {FILE: "X = 1\n", "tests/test_b.py": BODY.replace("_it", "_b")},
            "tests/test_b.py::test_b",
        ),
    ],
)
def test_a_test_is_followed_through_a_rename_or_a_move(repository, files, test):
    first = repository.commit({FILE: BODY})
    green = repository.commit()
    repository.commit(files)
    assert repository.baselines(test)[0] == ("last_change", first)
    assert repository.baselines(test, good=green) == [("green", green)]
    assert repository.history(test).test_at(green, test) == TEST


def test_a_test_that_was_renamed_and_edited_at_once_keeps_its_green_commit(repository):
    green = repository.commit({FILE: BODY})
    repository.commit({FILE: BODY.replace("test_it", "test_new").replace("8", "16")})
    assert repository.baselines(f"{FILE}::test_new", good=green) == [("green", green)]


def test_a_copy_of_a_test_is_a_new_test(repository):
    green = repository.commit({FILE: BODY})
    added = repository.commit({FILE: BODY + BODY.replace("test_it", "test_new")})
    assert repository.baselines(f"{FILE}::test_new", good=green) == [("last_change", added)]


def test_a_job_that_was_green_with_the_test_waived_is_no_baseline(repository):
    first = repository.commit({FILE: BODY})
    green = repository.commit({"waives.txt": f"{TEST} SKIP (https://bugs.example/1)\n"})
    assert repository.baselines(good=green)[0] == ("last_change", first)


def test_the_second_baseline_is_three_dozen_commits_before_the_waiver(repository):
    first = repository.commit({FILE: BODY})
    builds = [repository.commit() for _ in range(38)]
    repository.commit({"waives.txt": f"{TEST} SKIP (https://bugs.example/1)\n"})
    repository.commit()
    assert repository.baselines() == [("last_change", first), ("before_waiver", builds[-36])]


def test_a_test_from_a_merged_branch_has_its_baseline_there(repository):
    repository.commit()
    repository.git("checkout", "-b", "topic")
    added = repository.commit({FILE: BODY})
    after = repository.commit({"topic.py": "X = 1\n"})
    repository.git("checkout", "main")
    repository.commit()
    repository.git("merge", "--no-ff", "--message", "Merge", "topic")
    history = repository.history()
    assert history.baselines()[0].commit == added
    (merge,) = history.commits_between(added, repository.git("rev-parse", "HEAD"))
    assert history.branch_start(merge, added) == added
    assert [commit.sha for commit in history.commits_between(added, merge.parents[1])] == [after]


def test_commits_that_change_no_code_are_left_out(repository):
    first = repository.commit({FILE: BODY, "engine.py": "X = 1\n"})
    looks = repository.commit({"engine.py": '"""Engine."""\nX = (1)  # One.\n', "README.md": "Hi"})
    real = repository.commit({"engine.py": "X = 2\n"})
    tip = repository.commit({"waives.txt": "a.py::b SKIP\n"})
    history = repository.history()
    assert [commit.sha for commit in history.commits_between(first, tip)] == [real]
    assert (history.same_code(first, looks), history.same_code(first, real)) == (True, False)


def test_a_shallow_clone_does_not_take_its_first_commit_for_the_tests(repository, tmp_path):
    repository.commit({FILE: BODY})
    repository.commit()
    git(tmp_path, "clone", "--depth=1", f"file://{repository.path}", "shallow")
    with pytest.raises(InputError, match="shallow"):
        repository.baselines(path=tmp_path / "shallow")


def test_a_partial_clone_is_read_from_its_remote_or_says_that_it_cannot_be(repository, tmp_path):
    first = repository.commit({FILE: BODY})
    repository.commit({FILE: f"# Moved down.\n{BODY}"})
    repository.git("config", "uploadpack.allowFilter", "true")
    for name in ("near", "cut_off"):
        git(tmp_path, "clone", "--filter=blob:none", f"file://{repository.path}", name)
    assert repository.baselines(path=tmp_path / "near")[0] == ("last_change", first)
    git(tmp_path / "cut_off", "remote", "set-url", "origin", str(tmp_path / "gone"))
    with pytest.raises(InputError, match="partial"):
        repository.baselines(path=tmp_path / "cut_off")


def test_the_older_baseline_is_the_change_before(repository):
    first = repository.commit({FILE: BODY})
    green = repository.commit()
    repository.commit({FILE: BODY.replace("4", "40")})
    for history in (repository.history(), repository.history(good=green)):
        older = history.older_baseline(history.baselines()[0])
        assert (older.commit, history.older_baseline(older)) == (first, None)
