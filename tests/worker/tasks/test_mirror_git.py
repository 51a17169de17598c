"""The mirror, under gits and configurations that are not ours."""

import pytest

from oomedic.errors import OomedicError
from oomedic_worker.investigation.checkout import checked_out, resolve
from oomedic_worker.tasks.mirror import mirror
from support.github import commit_files, standin
from support.stacks import REPOSITORY, fields, open_context


def test_it_works_where_git_takes_no_bare_repository_unasked(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[safe]\nbareRepository = explicit\n")
    with standin(tmp_path) as hub:
        hub.add_repository(REPOSITORY, commit_files(tmp_path / "source", {"a.txt": "a"}))
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
        with (
            open_context(tmp_path / "home", **fields(hub.environment())) as context,
            mirror(context, REPOSITORY) as path,
            checked_out(path, "main") as copy,
        ):
            assert (copy / "a.txt").read_text() == "a"


def test_a_git_that_is_too_old_is_named(tmp_path, monkeypatch):
    script = '#!/bin/sh\n[ "$1" = --version ] && echo git version 2.25.1 || exit 129'
    (tmp_path / "git").write_text(script)
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OomedicError, match=r"git is 2\.25\.1; oomedic needs 2\.31 or later"):
        resolve(tmp_path, "main")
