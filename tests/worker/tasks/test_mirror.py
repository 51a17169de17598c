import os

import pytest

from oomedic_service.queue.work import Later
from oomedic_worker.investigation.checkout import resolve
from oomedic_worker.tasks.mirror import has_commit, mirror, remove_unused_mirrors
from support.github import commit_files, standin
from support.stacks import REPOSITORY, fields, open_context


@pytest.fixture
def mirrored(tmp_path):
    with standin(tmp_path) as hub:
        source = commit_files(tmp_path / "source", {"a.txt": "a"})
        repo = hub.add_repository(REPOSITORY, source, private=True)
        with open_context(tmp_path / "home", **fields(hub.environment())) as context:
            yield context, repo


def test_it_follows_the_branches_and_fetches_what_is_asked_for(mirrored):
    context, repo = mirrored
    repo.push({"a.txt": "b"}, branch="topic")
    fork = repo.fork("outsider")
    head = fork.push({"a.txt": "c"}, branch="theirs")
    pull = repo.open_pull("theirs", author="outsider", fork=fork)
    with mirror(context, REPOSITORY, refs=["refs/pull/999/head"], commits=["f" * 40]) as path:
        assert has_commit(path, "topic") and not has_commit(path, head)
    repo.git("branch", "-D", "topic")
    tip = repo.push({"a.txt": "d"})
    with mirror(context, REPOSITORY, refs=[f"refs/pull/{pull.number}/head"]) as path:
        assert resolve(path, "main") == tip
        assert has_commit(path, head) and not has_commit(path, "topic")


def test_it_mends_what_a_crash_left(mirrored):
    context, repo = mirrored
    with mirror(context, REPOSITORY) as path:
        (path / "refs/heads/main.lock").touch()
    tip = repo.push({"a.txt": "b"})
    with mirror(context, REPOSITORY) as path:
        assert resolve(path, "main") == tip
        for stored in path.glob("objects/??/*"):
            stored.unlink()
            stored.touch()
    with mirror(context, REPOSITORY) as path:
        assert resolve(path, "main") == tip


def test_it_is_removed_when_old_and_never_while_in_use(mirrored):
    context, _ = mirrored
    with mirror(context, REPOSITORY) as path:
        pass
    remove_unused_mirrors(context.settings)
    assert path.exists()
    with mirror(context, REPOSITORY):
        os.utime(path.with_suffix(".use"), (0, 0))
        remove_unused_mirrors(context.settings)
        assert path.exists()
    remove_unused_mirrors(context.settings)
    assert not path.exists()


def test_an_outage_of_git_is_waited_out(tmp_path):
    with standin(tmp_path) as hub:
        hub.add_repository(REPOSITORY, commit_files(tmp_path / "source", {"a.txt": "a"}))
        hub.faults.add("502", path=r"\.git/")
        with open_context(tmp_path / "home", **fields(hub.environment())) as context:
            with pytest.raises(Later, match="502"), mirror(context, REPOSITORY):
                pass
            with mirror(context, REPOSITORY) as path:
                assert has_commit(path, "main")
