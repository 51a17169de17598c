"""What a commit only points to, and CI's checkout brings: submodules and files in Git LFS."""

import hashlib
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oomedic.errors import InputError
from oomedic_worker.investigation.checkout import GitError, copy_commit, git, git_bytes, git_folder

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})")
_LONGEST_POINTER = 1024
_DEEPEST = 5
_REMOTE = re.compile(r"(https?|ssh|git)://|[\w.@-]+:(?!:|//)")


@dataclass(frozen=True)
class Attachments:
    # Where fetched submodules are kept.
    cache: Path
    # Returns the variables that let git read the repository's server.
    access: Callable[[], Mapping[str, str]]

    def attach(self, repository: Path, copy: Path, depth: int = 0) -> Iterator[str]:
        """Completes a copy of one of the repository's commits, and yields what stays missing."""
        entries = [
            entry.split(None, 4) for entry in git(copy, "ls-tree", "-rlz", "HEAD").split("\0")[:-1]
        ]
        small = [
            path
            for mode, _, _, size, path in entries
            if mode[:3] == "100" and int(size) < _LONGEST_POINTER
        ]
        yield from self._large_files(repository, copy, small)
        links = {path: commit for _, kind, commit, _, path in entries if kind == "commit"}
        for name, path, url in _submodules(copy) if links and depth < _DEEPEST else ():
            if path in links:
                try:
                    store = self._store(repository, name, url, links[path])
                    copy_commit(store, links[path], copy / path)
                except (GitError, InputError) as error:
                    yield f"the submodule {path} is missing: {error}"
                else:
                    yield from self.attach(store, copy / path, depth + 1)

    def _store(self, repository: Path, name: str, url: str, commit: str) -> Path:
        """Returns a repository with the submodule's commit: the user's own, or a fetched one."""
        modules = git_folder(repository).resolve() / "modules"
        if modules in (own := (modules / name).resolve()).parents and _has(own, commit):
            return own
        origin = _origin(repository)
        if url.startswith(("./", "../")):
            start, path = re.findall(
                r"^((?:\w+://[^/]*|[\w.@-]+:)?)(.*)", origin or str(repository)
            )[0]
            url = start + posixpath.normpath(f"{path}/{url}")
        # Else a repository on a server could help itself to any other on this machine.
        if not _REMOTE.match(url) and (_REMOTE.match(origin) or url.startswith("-")):
            raise InputError("its address is not a server's")
        store = self.cache / hashlib.sha256(url.encode()).hexdigest()[:16]
        if not store.exists():
            store.mkdir(parents=True)
            git(store, "init", "--quiet", "--bare", "--template=")
            git(store, "config", "remote.origin.url", url)
        if not _has(store, commit):
            fetch = ("fetch", "--quiet", "--no-tags", "origin")
            try:
                git(store, *fetch, "--depth=1", commit, env=self.access())
            except GitError:
                # Not every server gives a commit by its id.
                git(store, *fetch, "+refs/*:refs/*", env=self.access())
        return store

    def _large_files(self, repository: Path, copy: Path, small: list[str]) -> Iterator[str]:
        store, wanted = git_folder(repository) / "lfs/objects", {}
        for path in small:
            with suppress(OSError):
                if pointer := _POINTER.match((copy / path).read_bytes()):
                    name = pointer[1].decode()
                    wanted[path] = store / name[:2] / name[2:4] / name
        if not all(map(Path.is_file, wanted.values())):
            try:
                commit = git(copy, "rev-parse", "HEAD")
                git(repository, "lfs", "fetch", "origin", commit, env=self.access())
            except GitError as error:
                yield f"files in Git LFS are missing: {error}"
        if found := {path: content for path, content in wanted.items() if content.is_file()}:
            for path, content in found.items():
                shutil.copyfile(content, copy / path)
            # So the tree is clean to a build, and its own `git lfs pull` has nothing to do.
            names = "\0".join(found).encode()
            git_bytes(copy, "update-index", "--assume-unchanged", "-z", "--stdin", given=names)
            git(copy, "config", "lfs.fetchexclude", "*")


def _submodules(copy: Path) -> Iterator[tuple[str, str, str]]:
    """Yields the name, path and address of each that is not marked as unwanted."""
    with suppress(GitError):
        listed = git(copy, "config", "--blob", "HEAD:.gitmodules", "--list", "-z").split("\0")
        values = dict(entry.partition("\n")[::2] for entry in listed)
        for key, path in values.items():
            name = key.removesuffix(".path")
            if name != key and values.get(f"{name}.update") != "none":
                yield name.removeprefix("submodule."), path, values.get(f"{name}.url", "")


def _origin(repository: Path) -> str:
    return git(repository, "config", "--default=", "--get", "remote.origin.url").rstrip("/")


def _has(store: Path, commit: str) -> bool:
    try:
        return (store / "HEAD").exists() and git(store, "cat-file", "-t", commit) == "commit"
    except GitError:
        return False
