"""A copy has what CI's checkout has, from whatever kind of clone it is made."""

import hashlib
import shutil

import pytest

from oomedic_worker.investigation.attachments import Attachments
from oomedic_worker.investigation.checkout import GitError, copy_commit, copy_history, git
from support.github import commit_files

WHO = ("-c", "user.name=tests", "-c", "user.email=tests@example.org")


def complete_copy(repository, folder):
    copy_commit(repository, "HEAD", folder / "copy")
    missing = list(Attachments(folder / "cache", dict).attach(repository, folder / "copy"))
    return folder / "copy", missing


def link(repository, name, url, target):
    """Commits a submodule without fetching it."""
    commit = git(target, "rev-parse", "HEAD")
    git(repository, "config", "-f", ".gitmodules", f"submodule.{name}.path", name)
    git(repository, "config", "-f", ".gitmodules", f"submodule.{name}.url", url)
    git(repository, "update-index", "--add", "--cacheinfo", f"160000,{commit},{name}")
    git(repository, "add", ".gitmodules")
    git(repository, *WHO, "commit", "-m", "Add a submodule")


def test_a_partial_clone_gives_an_older_commits_files_or_fails(tmp_path):
    server = commit_files(tmp_path / "server", {"a.txt": "oldest"})
    for text in ("older", "new"):
        (server / "a.txt").write_text(text)
        git(server, *WHO, "commit", "-am", text)
    git(server, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", f"file://{server}", "clone")
    copy_commit(tmp_path / "clone", "HEAD~", tmp_path / "copy")
    assert (tmp_path / "copy/a.txt").read_text() == "older"
    shutil.rmtree(server)
    with pytest.raises(GitError):
        copy_commit(tmp_path / "clone", "HEAD~2", tmp_path / "other")


def test_a_build_can_describe_its_commit_also_without_the_repository(tmp_path):
    repository = commit_files(tmp_path / "repository", {"src/a.txt": "a"})
    git(repository, *WHO, "tag", "-a", "-m", "Release", "v1.0")
    git(repository, *WHO, "commit", "--allow-empty", "-m", "Later")
    copy, _ = complete_copy(repository, tmp_path)
    copy_history(copy)
    shutil.rmtree(repository)
    described = git(copy, "describe", "--dirty")
    assert described.startswith("v1.0-1-g") and "dirty" not in described


def test_submodules_come_from_beside_the_origin(tmp_path):
    inner = commit_files(tmp_path / "server/inner", {"c.h": "inner"})
    kernels = commit_files(tmp_path / "server/kernels", {"b.h": "kernels"})
    engine = commit_files(tmp_path / "server/engine", {"a.txt": "a"})
    link(kernels, "inner", "../inner", inner)
    link(engine, "third/kernels", "../kernels", kernels)
    link(engine, "gone", "../gone", inner)
    git(tmp_path, "clone", str(engine), "clone")
    copy, missing = complete_copy(tmp_path / "clone", tmp_path)
    assert (copy / "third/kernels/inner/c.h").read_text() == "inner"
    assert [words.partition(":")[0] for words in missing] == ["the submodule gone is missing"]
    assert git(copy, "status", "--porcelain") == ""


def test_a_servers_repository_gets_no_submodule_from_this_machine(tmp_path):
    private = commit_files(tmp_path / "private", {"b.txt": "private"})
    engine = commit_files(tmp_path / "engine", {"a.txt": "a"})
    link(engine, "taken", str(private), private)
    git(engine, "config", "remote.origin.url", "http://127.0.0.1:1/acme/engine")
    copy, missing = complete_copy(engine, tmp_path)
    assert not list((copy / "taken").iterdir()) and "not a server's" in missing[0]


def test_a_file_in_git_lfs_has_its_content(tmp_path):
    name = hashlib.sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 7\n"
    repository = commit_files(tmp_path / "repository", {"a model.bin": pointer})
    (stored := repository / ".git/lfs/objects" / name[:2] / name[2:4]).mkdir(parents=True)
    (stored / name).write_text("weights")
    copy, missing = complete_copy(repository, tmp_path)
    assert ((copy / "a model.bin").read_text(), missing) == ("weights", [])
    assert git(copy, "status", "--porcelain") == ""
