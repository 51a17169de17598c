"""A commit's files, read through GitHub's API, for the few that triage needs."""

import os
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers import runnable_id
from oomedic_service.github import Repo

# A fork's log chooses the paths that are looked for, and must not use up the rate limit.
_MAX_LOOKUPS = 100
_MAX_ID_BYTES = 1900


class RemoteTree(Tree):
    def __init__(self, repo: Repo, commit: str) -> None:
        # It has no folder on this machine, and nothing is below this one.
        self.root = Path(os.devnull)
        self._repo = repo
        self._commit = commit
        self._files: dict[str, bytes | None] = {}

    def exists(self, path: str) -> bool:
        if path not in self._files and _inside(path) and len(self._files) < _MAX_LOOKUPS:
            self._files[path] = self._repo.file(path, self._commit)
        return self._files.get(path) is not None

    def read(self, path: str) -> bytes:
        if not self.exists(path):
            raise InputError(f"{path} is not in {short_sha(self._commit)}")
        return self._files[path] or b""


def name_test(tree: Tree, config: Config, text: str) -> str | None:
    """One spelling for one test, from whichever folder CI ran it. None if it is no test's id."""
    if len(text.encode(errors="replace")) > _MAX_ID_BYTES:
        return None
    try:
        # If its file is not found, the investigation says so where a person will look.
        test = runnable_id(tree, config, text, or_first=True) or NodeId.parse(text)
    except InputError:
        return None
    return str(test) if _inside(config.test_path(test)) else None


def _inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/")
