"""The tree in which a trial runs: a commit with its patch, as it was just after its own set-up.

Every build stands at the same path, so a link or an editable install never leads to another's code.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from oomedic.config import Config
from oomedic.records.commit import short_sha
from oomedic.redaction import mask_secrets
from oomedic.tree import Tree
from oomedic_worker.investigation.attachments import Attachments
from oomedic_worker.investigation.checkout import copy_commit, copy_history
from oomedic_worker.investigation.copies import Copies
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.tree_state import Stamp, TreeState, stamps
from oomedic_worker.investigation.trial import SetupError, run_setup


@dataclass
class _Build:
    commit: str
    # The patch that was applied before the set-up.
    patch: bytes
    as_source: dict[str, Stamp]
    state: TreeState | None = None


class Builds:
    def __init__(
        self,
        copies: Copies,
        runner: Runner,
        *,
        main: str,
        platform: str | None,
        logs: Path,
        cancelled: Callable[[], bool] | None = None,
    ) -> None:
        """The build of the commit `main` is kept while others are tried."""
        self._copies, self._runner, self._main = copies, runner, main
        self._platform, self._logs, self._cancelled = platform, logs, cancelled
        self._place = copies.folder / "build"
        self._current: _Build | None = None
        self._kept: _Build | None = None
        self._moves = 0
        # How long the set-up commands have run.
        self.seconds = 0.0

    def checkout(
        self, commit: str, tree: Tree, config: Config, *, rebuild: bool, seconds: float
    ) -> Path:
        """Returns the commit with the tree's edits, which with `rebuild` precede the set-up."""
        has_setup = bool(self._runner.setup or config.tests.setup)
        early = tree if rebuild and has_setup else None
        self._prepare(commit, early, config, seconds)
        if not early and has_setup and self._set_up_wrote_to(tree):
            self._prepare(commit, early := tree, config, seconds)
        if not early:
            _apply(tree, self._root)
        return self._root

    @property
    def _root(self) -> Path:
        return self._place / "checkout"

    def _set_up_wrote_to(self, tree: Tree) -> bool:
        source, built = Tree(tree.root), Tree(self._root)
        return any(
            (source.exists(path) and source.read(path)) != (built.exists(path) and built.read(path))
            for path in tree.edits
        )

    def _prepare(self, commit: str, early: Tree | None, config: Config, seconds: float) -> None:
        patch, last, self._current = early.diff() if early else b"", self._current, None
        clean = bool(last and last.state and last.state.restore())
        if last and clean and (last.commit, last.patch) == (commit, patch):
            self._current = last
            return None
        kept = self._copies.folder / "kept"
        if last and clean and (last.commit, last.patch) == (self._main, b""):
            self._place.rename(kept)
            self._kept = last
        self._clear()
        if self._kept and (commit, patch) == (self._main, b""):
            kept.rename(self._place)
            build, self._kept = self._kept, None
            try:
                # Again, because another commit's set-up may have installed over this one's.
                return self._set_up(build, config, seconds)
            except SetupError:
                self._clear()
        return self._set_up(self._copy(commit, early, config), config, seconds)

    def _clear(self) -> None:
        remove_folder(self._place)
        if self._place.exists():
            # A container has left files as another user.
            self._moves += 1
            self._place.rename(self._place.with_name(f"left-{self._moves}"))

    def _copy(self, commit: str, early: Tree | None, config: Config) -> _Build:
        repository, runner = self._copies.repository, self._runner
        copy_commit(repository, commit, self._root)
        build = _Build(commit, early.diff() if early else b"", stamps(self._root))
        if runner.wrapper and (runner.setup or config.tests.setup):
            copy_history(self._root)
        attachments = Attachments(self._copies.folder / "submodules", runner.git_access)
        for missing in attachments.attach(repository, self._root):
            with self._log(commit).open("a") as log:
                print(f"[oomedic] {mask_secrets(missing, runner.secrets)}", file=log)
        if early:
            _apply(early, self._root)
        return build

    def _set_up(self, build: _Build, config: Config, seconds: float) -> None:
        started = time.monotonic()
        try:
            run_setup(
                self._root,
                config,
                runner=self._runner,
                log=self._log(build.commit),
                platform=self._platform,
                cancelled=self._cancelled,
                seconds=seconds,
            )
        finally:
            if self._runner.setup or config.tests.setup:
                self.seconds += time.monotonic() - started
        spares = self._place / "spares"
        remove_folder(spares)
        source = self._copies.path(build.commit)
        build.state = TreeState(self._root, source, build.as_source, spares)
        self._current = build

    def _log(self, commit: str) -> Path:
        return self._logs / f"setup-{short_sha(commit)}.txt"


def _apply(tree: Tree, root: Path) -> None:
    for path in tree.deleted:
        (root / path).unlink(missing_ok=True)
    for path, content in tree.edits.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
