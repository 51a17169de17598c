"""A repository's files, commits and branches."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from oomedic_service.github.endpoint import Endpoint
from oomedic_service.github.errors import NotFound, Refused
from oomedic_service.github.records import Commit

_SHA = re.compile(r"[0-9a-f]{40}")
# Text up to this size travels within the tree's request, which saves a write.
_INLINE_BYTES = 512 * 1024


def _segments(name: str) -> str:
    """A name from a log or a webhook must not climb to another part of the API."""
    if {"", ".", ".."} & set(name.split("/")):
        raise NotFound(404, f"{name!r} names nothing in a repository")
    return quote(name, errors="surrogateescape")


class GitApi(Endpoint):
    def file(self, path: str, ref: str) -> bytes | None:
        try:
            entry = self.get(f"contents/{_segments(path)}", ref=ref)
        except NotFound:
            return None
        if not isinstance(entry, dict) or entry["type"] != "file":
            return None
        if entry["encoding"] != "base64":  # over 1 MB, the content is left out
            entry = self.get(f"git/blobs/{entry['sha']}")
        return base64.b64decode(entry["content"])

    def branch_tip(self, branch: str) -> str | None:
        try:
            return str(self.get(f"git/ref/heads/{_segments(branch)}")["object"]["sha"])
        except Refused as error:
            if error.status in (404, 409):  # 409: the repository is empty
                return None
            raise

    def commit(self, rev: str) -> Commit | None:
        try:
            path = f"git/commits/{rev}" if _SHA.fullmatch(rev) else f"commits/{_segments(rev)}"
            return Commit.model_validate(self.get(path))
        except Refused as error:
            if error.status in (404, 409, 422):
                return None
            raise

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        """A commit is its own ancestor."""
        return self._compare(ancestor, descendant).get("status") in ("ahead", "identical")

    def merge_base(self, one: str, other: str) -> str | None:
        comparison = self._compare(one, other)
        return comparison["merge_base_commit"]["sha"] if comparison else None

    def changed_files(self, base: str, head: str) -> dict[str, str | None]:
        """Each file's hunks since the merge base. GitHub lists 300 files, and no large hunks."""
        files = self._compare(base, head, page=1).get("files", ())
        return {file["filename"]: file.get("patch") for file in files}

    def create_tree(self, files: Mapping[str, tuple[str, bytes | None]], base: str | None) -> str:
        """`files` has each path's mode and content; None deletes it. `base` has the others."""
        entries = [
            {"path": path, "mode": mode, "type": "blob", **self._content(content)}
            for path, (mode, content) in files.items()
        ]
        return str(self._write("POST", "git/trees", tree=entries, base_tree=base)["sha"])

    def create_commit(
        self, message: str, tree: str, parents: Sequence[str], author: tuple[str, str] | None = None
    ) -> str:
        """GitHub signs an App's commit only if it names no author, so an App's names none."""
        author = None if self._identity().is_app else author
        named = {"name": author[0], "email": author[1]} if author else None
        commit = self._write(
            "POST", "git/commits", message=message, tree=tree, parents=list(parents), author=named
        )
        return str(commit["sha"])

    def create_branch(self, branch: str, sha: str) -> None:
        self._write("POST", "git/refs", ref=f"refs/heads/{branch}", sha=sha)

    def advance_branch(self, branch: str, sha: str) -> None:
        """GitHub refuses this if it would lose a commit. There is no way here to force it."""
        self._write("PATCH", f"git/refs/heads/{_segments(branch)}", sha=sha, force=False)

    def _content(self, content: bytes | None) -> dict[str, str | None]:
        if content is None:
            return {"sha": None}
        if 0 < len(content) <= _INLINE_BYTES and content.isascii() and b"\0" not in content:
            return {"content": content.decode()}
        encoded = base64.b64encode(content).decode()
        return {"sha": self._write("POST", "git/blobs", content=encoded, encoding="base64")["sha"]}

    def _compare(self, base: str, head: str, page: int = 2) -> dict[str, Any]:
        """Only the first page has the changed files, which are slow to make and large."""
        try:
            span = f"{_segments(base)}...{_segments(head)}"
            return dict(self.get(f"compare/{span}", per_page=1, page=page))
        except NotFound:
            return {}
