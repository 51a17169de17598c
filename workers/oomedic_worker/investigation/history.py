"""Reads a test's past from git: where it came from, and which commits to compare it with."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

from oomedic.config import FILE_NAME, Config
from oomedic.diagnosis.lab import Baseline, Commit
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.remedies import apply_remedy
from oomedic.sources import definitions
from oomedic.sources.definitions import PROSE, UNREADABLE, fingerprint
from oomedic.tree import Tree
from oomedic.waivers import waiver_files
from oomedic.waivers.waiver import Waiver
from oomedic_worker.investigation.checkout import GitError, git_bytes, is_ancestor

# How far before the waiver the second baseline lies.
_BEFORE_WAIVER = 36
# Beyond these, reading the files to see whether only their looks changed is not worth the time.
_MOST_COMMITS_READ = 64
_MOST_FILES_READ = 20
# How alike a function that went and one that came must be for one to be the other, edited.
_ALIKE = 0.8
# git's own words can hold a remote's address, and a verdict's sentences are published.
_NO_HISTORY = "git cannot read the history; the clone may be partial"


@dataclass(frozen=True)
class _Version:
    """The test as one commit left it."""

    commit: str
    test: NodeId
    # Whether that commit added the function or changed what it does.
    changed: bool


class GitHistory:
    def __init__(
        self,
        repository: Path,
        job: Job,
        config: Config,
        unwaive: Remedy,
        tree: Callable[[str], Tree],
    ) -> None:
        self._repository = repository
        self._job = job
        self._config = config
        self._unwaive = unwaive
        self._tree = tree
        self._inert = {FILE_NAME, *waiver_files(tree(job.commit), config)}
        # Commits never change, and a diagnosis asks the same things again and again.
        self.baselines = cache(self._baselines)
        self.test_at = cache(self._test_at)
        self.same_code = cache(self._same_code)
        self.commits_between = cache(self._commits_between)

    def _baselines(self) -> list[Baseline]:
        job = self._job
        # A job can be green because the test was waived, or not written yet.
        if job.good and self.test_at(job.good, job.test) and not self._waivers(job.good, job.test):
            return [Baseline(job.good, "green")]
        last = next(each for each in self._versions(job.test) if each.changed).commit
        shallow = self._is_cut_off(last)
        found = [] if shallow else [Baseline(last, "last_change")]
        since = self._git("rev-list", "--first-parent", f"{last}..{self._failure()}").split()
        if len(since) > (_BEFORE_WAIVER if shallow else 1):
            found.append(Baseline(since[: _BEFORE_WAIVER + 1][-1], "before_waiver"))
        if not found:
            raise InputError("the clone is shallow; run git fetch --unshallow")
        return [replace(each, may_run=self._may_run(each.commit)) for each in found]

    def older_baseline(self, baseline: Baseline) -> Baseline | None:
        for version in self._versions(self._job.test):
            commit = version.commit
            older = commit != baseline.commit and is_ancestor(
                self._repository, commit, baseline.commit
            )
            if version.changed and older:
                return Baseline(commit, "earlier_change", self._may_run(commit))
        return None

    def _may_run(self, commit: str) -> bool:
        good = self._job.good
        return self._job.bisect or bool(good and is_ancestor(self._repository, commit, good))

    def _test_at(self, commit: str, test: str) -> str | None:
        node = NodeId.parse(test)
        if commit == self._job.commit or self._fingerprint(commit, node) is not None:
            return test
        for version in self._versions(test):
            if version.test != node:
                node = version.test
                if self._fingerprint(commit, node) is not None:
                    return str(node)
        return None

    def is_waived(self, test: str) -> bool:
        return bool(self._waivers(self._job.commit, test))

    def _same_code(self, older: str, newer: str) -> bool:
        listing = self._git("diff-tree", "-r", "-z", "--name-only", older, newer)
        paths = [path for path in listing.split("\0") if path and not self._is_inert(path)]
        if len(paths) > _MOST_FILES_READ or not all(path.endswith(".py") for path in paths):
            return False
        return all(
            definitions.is_same_code(self.read(older, path), self.read(newer, path))
            for path in paths
        )

    def _commits_between(self, older: str, newer: str) -> list[Commit]:
        listing = self._git(
            *("-c", "core.quotePath=false", "log", "--first-parent", "--reverse", "--name-only"),
            *("--no-renames", "--diff-merges=first-parent", "--format=%x00%H %P%n:%s"),
            f"{older}..{newer}",
        )
        # If `older` is on a merged branch, main's commits from before the merge do not follow it.
        later = set(self._git("rev-list", "--ancestry-path", f"{older}..{newer}").split())
        commits = []
        for entry in listing.split("\0")[1:]:
            head, subject, *paths = filter(None, entry.split("\n"))
            sha, *parents = head.split()
            commits.append(Commit(sha, subject.removeprefix(":"), tuple(paths), tuple(parents)))
        commits = [commit for commit in commits if commit.sha in later]
        if len(commits) > _MOST_COMMITS_READ:
            return [commit for commit in commits if not all(map(self._is_inert, commit.paths))]
        before = [older, *(commit.sha for commit in commits)]
        return [
            c for c, was in zip(commits, before, strict=False) if not self.same_code(was, c.sha)
        ]

    def branch_start(self, merge: Commit, good: str) -> str:
        if not is_ancestor(self._repository, good, merge.parents[0]):
            return good
        return self._git("merge-base", *merge.parents).strip()

    def changes(self, older: str, newer: str) -> list[tuple[str, str]]:
        fields = iter(
            self._git("diff-tree", "-r", "-z", "-M", "--name-status", older, newer).split("\0")[:-1]
        )
        pairs = []
        for status in fields:
            old = next(fields)
            pairs.append((old, next(fields) if status.startswith("R") else old))
        return pairs

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--format=%s", commit).strip()

    def read(self, commit: str, path: str) -> bytes | None:
        entry = self._git("--literal-pathspecs", "ls-tree", "-z", commit, "--", path).split()
        # Neither a link nor a submodule is a file.
        if not entry or not entry[0].startswith("100"):
            return None
        return self._bytes("cat-file", "blob", entry[2])

    def _versions(self, test: str) -> Iterator[_Version]:
        """Yields the commits that wrote the test's file, newest first, down to the test's first.

        At a merge it follows the parent that the test came from, as `git blame` does.
        """
        commit, node = self._job.commit, NodeId.parse(test)
        while True:
            path = self._config.test_path(node)
            listed = self._git("--literal-pathspecs", "rev-list", "-1", commit, "--", path)
            commit = listed.strip() or commit
            now = self._fingerprint(commit, node)
            earlier = [
                (parent, was)
                for parent in self._git("rev-parse", f"{commit}^@").split()
                if now is not None and (was := self._predecessor(parent, commit, node))
            ]
            same = [pair for pair in earlier if _is_same(self._fingerprint(*pair), now)]
            yield _Version(commit, node, changed=not same)
            if not earlier:
                return
            commit, node = (same or earlier)[0]

    def _predecessor(self, parent: str, commit: str, node: NodeId) -> NodeId | None:
        """Returns the test's id before a commit that may have renamed or moved it."""
        if self._fingerprint(parent, node) is not None:
            return node
        now = self._fingerprint(commit, node) or ""
        scored = []
        for old_path, new_path in self.changes(parent, commit):
            if not old_path.endswith(".py") or "test" not in old_path.lower():
                continue
            moved = replace(node, path=posixpath.relpath(old_path, self._config.tests.root))
            if (
                new_path == self._config.test_path(node)
                and self._fingerprint(parent, moved) is not None
            ):
                return moved
            for classes, function in self._removed(parent, commit, old_path):
                was = definitions.function_fingerprint(function, node.parameters)
                likeness = SequenceMatcher(None, was.split(), now.split()).ratio()
                score = likeness + (function.name == node.function) / 2
                scored.append((score, replace(moved, classes=classes, function=function.name)))
        score, best = max(scored, key=lambda pair: pair[0], default=(0.0, None))
        return best if score >= _ALIKE else None

    def _removed(
        self, parent: str, commit: str, path: str
    ) -> list[tuple[tuple[str, ...], definitions.Function]]:
        old, new = (definitions.parse(self.read(each, path)) for each in (parent, commit))
        kept = {(c, function.name) for c, function in definitions.functions(new)} if new else set()
        return [
            (classes, function)
            for classes, function in (definitions.functions(old) if old else ())
            if function.name.startswith("test") and (classes, function.name) not in kept
        ]

    def _fingerprint(self, commit: str, node: NodeId) -> str | None:
        return fingerprint(self.read(commit, self._config.test_path(node)), node)

    def _waivers(self, commit: str, name: str) -> list[Waiver]:
        """Returns what kept a test from running at a commit, on the job's platform."""
        test = NodeId.parse(self.test_at(commit, name) or name)
        try:
            lifted = apply_remedy(self._unwaive, self._tree(commit), self._config, test).waivers
        except InputError:
            raise InputError(_NO_HISTORY) from None
        return [*lifted.removed, *(kept.waiver for kept in lifted.kept if kept.still_applies)]

    def _failure(self) -> str:
        """Returns the commit that waived the test, or else the one on which it failed."""
        job = self._job
        for waiver in self._waivers(job.commit, job.test)[:1]:
            line = f"-L{waiver.line},{waiver.line}"
            return self._git(
                "blame", "--porcelain", "-M", "-w", line, job.commit, "--", waiver.path
            ).split()[0]
        failed = job.failed or job.commit
        return failed if is_ancestor(self._repository, failed, job.commit) else job.commit

    def _is_cut_off(self, commit: str) -> bool:
        """A shallow clone hides the parents that a commit's own text names."""
        header = self._git("cat-file", "commit", commit).partition("\n\n")[0]
        return "\nparent " in header and not self._git("rev-parse", f"{commit}^@").strip()

    def _is_inert(self, path: str) -> bool:
        return path in self._inert or path.endswith(PROSE)

    def _git(self, *arguments: str) -> str:
        return self._bytes(*arguments).decode(errors="replace")

    def _bytes(self, *arguments: str) -> bytes:
        try:
            return git_bytes(self._repository, *arguments)
        except GitError:
            raise InputError(_NO_HISTORY) from None


def _is_same(old: str | None, new: str | None) -> bool:
    return old == new or UNREADABLE in (old, new)
