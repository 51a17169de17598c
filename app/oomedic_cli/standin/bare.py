"""A bare git repository, and the plumbing that GitHub does on one."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# Mode, object id, path. The mode "0" removes the path.
Entry = tuple[str, str, str]
NO_OBJECT = "0" * 40


class GitError(Exception):
    pass


def run_git(*args: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    # The user's own settings, such as signing or line endings, are not GitHub's.
    ours = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    ours |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **(env or {})}
    done = subprocess.run(["git", *args], input=stdin, env=ours, capture_output=True)
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout


class Bare:
    def __init__(self, path: Path) -> None:
        self.path = path

    def raw(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        return run_git("--git-dir", self.path, *args, stdin=stdin, env=env)

    def text(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return self.raw(*args, stdin=stdin, env=env).decode(errors="replace").rstrip("\n")

    def resolve(self, rev: str, kind: str = "commit") -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{rev}^{{{kind}}}")
        except GitError:
            return None

    def branches(self) -> dict[str, str]:
        listing = self.text(
            "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"
        )
        return dict(map(str.split, listing.splitlines()))

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self.text("merge-base", one, other)
        except GitError:
            return None

    def entries(self, tree: str, *paths: str, recursive: bool = False) -> list[Entry]:
        options = ["-r"] if recursive else []
        listing = self.text("--literal-pathspecs", "ls-tree", "-z", *options, tree, "--", *paths)
        rows = [row.partition("\t") for row in listing.split("\0") if row]
        return [(facts.split()[0], facts.split()[2], path) for facts, _, path in rows]

    def blob(self, content: bytes) -> str:
        return self.text("hash-object", "-w", "--stdin", stdin=content)

    def tree(self, entries: Iterable[Entry], base: str | None) -> str:
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            if base:
                self.raw("read-tree", base, env=index)
            return self._write_tree(entries, index)

    def commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        author: str,
        email: str | None = None,
    ) -> str:
        who = {"NAME": author, "EMAIL": email or f"{author}@users.noreply.invalid"}
        env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
        links = [word for parent in parents for word in ("-p", parent)]
        return self.text("commit-tree", tree, *links, stdin=message.encode(), env=env)

    def merged_tree(self, ours: str, theirs: str) -> str | None:
        """None if they conflict. `git merge-tree --write-tree` would need git 2.38."""
        base = self.merge_base(ours, theirs)
        if base in (None, ours):
            return base and self.resolve(theirs, "tree")
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.raw("read-tree", "-i", "-m", "--aggressive", base, ours, theirs, env=index)
            stages: dict[str, list[list[str]]] = {}
            for row in filter(None, self.text("ls-files", "-u", "-z", env=index).split("\0")):
                facts, _, path = row.partition("\t")
                stages.setdefault(path, []).append(facts.split())
            merged = []
            for path, versions in stages.items():
                content = self._merge_file([sha for _, sha, _ in versions], Path(scratch))
                if content is None:
                    return None
                old, our, their = (mode for mode, _, _ in versions)
                merged.append((their if our == old else our, self.blob(content), path))
            return self._write_tree(merged, index)

    def _merge_file(self, blobs: list[str], scratch: Path) -> bytes | None:
        if len(blobs) != 3:
            return None
        for name, sha in zip(("base", "ours", "theirs"), blobs, strict=True):
            (scratch / name).write_bytes(self.raw("cat-file", "blob", sha))
        try:
            return self.raw(
                "merge-file", "-p", *(f"{scratch}/{n}" for n in ("ours", "base", "theirs"))
            )
        except GitError:
            return None

    def _write_tree(self, entries: Iterable[Entry], index: Mapping[str, str]) -> str:
        rows = "".join(f"{mode} {sha}\t{path}\0" for mode, sha, path in entries)
        self.raw("update-index", "-z", "--index-info", stdin=rows.encode(), env=index)
        return self.text("write-tree", env=index)
