"""The fix that undoes the guilty commit, narrowed to the hunks that do the harm."""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.diagnosis.lab import Commit
from oomedic.diagnosis.workload import bears_on_trials, content_of
from oomedic.fixes.proof import Prover
from oomedic.fixes.rules import why_refused
from oomedic.records.commit import short_sha
from oomedic.records.remedy import Diff
from oomedic.sources.definitions import is_same_code
from oomedic.sources.undoing import Splice, spliced, undoing_hunks
from oomedic.tree import split_lines

# The runs that may follow the first.
_MORE_RUNS = 3
_MOST_FILES = 100


@dataclass(frozen=True)
class _Hunk:
    path: str
    splices: tuple[Splice, ...]
    deletes_file: bool = False


class Revert:
    def __init__(self, prover: Prover, commit: Commit) -> None:
        self._prover, self._commit = prover, commit
        self._inquiry, self._frames = prover.inquiry, prover.defect.frames
        self._all = self._read_hunks()
        usable = [hunk for hunk in self._all if self._is_allowed(hunk)]
        self._hunks = sorted(usable, key=self._distance)

    def try_likeliest(self) -> bool:
        """Spends one run at most."""
        return any(self._holds(hunks) for hunks in self._choices()[:1])

    def try_fully(self) -> bool:
        """Looks for hunks that cure the defect, and then for as few of them as will."""
        self.try_likeliest()
        limit = self._prover.runs + _MORE_RUNS
        hunks = next((choice for choice in self._choices() if self._holds(choice)), None)
        if hunks is None:
            if not self._all:
                summary = f"revert {short_sha(self._commit.sha)}"
                self._prover.note("revert", summary, "later commits have rewritten its lines")
            elif not self._hunks:
                # This records the rule that refuses it.
                self._holds(self._all)
            return False
        # A half that fails puts the fault in the other, which is only run once it is small.
        suspects = hunks
        while suspects and self._prover.runs < limit and len(hunks) > 1:
            last_run = self._prover.runs == limit - 1 and suspects != hunks
            part = suspects if last_run else suspects[: max(len(suspects) // 2, 1)]
            if self._holds(part):
                hunks = suspects = part
            else:
                suspects = suspects[len(part) :]
        return True

    def _choices(self) -> list[list[_Hunk]]:
        """Returns the hunks in files that the memory went through, and then all of them."""
        files = {frame.path for frame in self._frames}
        near = [hunk for hunk in self._hunks if hunk.path in files]
        return [hunks for hunks in (near, self._hunks) if hunks]

    def _holds(self, hunks: Sequence[_Hunk]) -> bool:
        return self._prover.holds(self._diff(hunks))

    def _diff(self, hunks: Sequence[_Hunk]) -> Diff:
        tree = self._inquiry.lab.tree()
        for path in dict.fromkeys(hunk.path for hunk in hunks):
            own = [hunk for hunk in hunks if hunk.path == path]
            if own[0].deletes_file:
                tree.delete(path)
            else:
                lines = split_lines(content_of(tree, path) or b"")
                tree.write(path, spliced(lines, (s for hunk in own for s in hunk.splices)))
        sha, part = short_sha(self._commit.sha), len(hunks) < len(self._all)
        share = f"{len(hunks)} of the {len(self._all)} hunks of " if part else ""
        return Diff(
            origin="revert",
            patch=tree.diff().decode(errors="replace"),
            summary=f"revert {share}{sha}",
            may_undo=f"It takes back {'part of ' * part}what {sha} was meant to do.",
        )

    def _read_hunks(self) -> list[_Hunk]:
        inquiry, sha, parent = self._inquiry, self._commit.sha, self._commit.parents[0]
        history, tree = inquiry.history, inquiry.lab.tree()
        moved = dict(history.changes(sha, inquiry.job.commit))
        changes = [
            c for c in history.changes(parent, sha) if bears_on_trials(inquiry.target(), c[1])
        ]
        files = {frame.path for frame in self._frames}
        hunks = []
        for was, became in sorted(changes, key=lambda c: c[1] not in files)[:_MOST_FILES]:
            path = moved.get(became, became)
            old, new, now = (
                history.read(parent, was),
                history.read(sha, became),
                content_of(tree, path),
            )
            if old is None:
                hunks += [_Hunk(path, (), deletes_file=True)] if now and now == new else []
            elif (new is None) == (now is None):
                lines = split_lines(now or b"")
                hunks += [
                    _Hunk(path, splices)
                    for splices in undoing_hunks(old, new or b"", now or b"")
                    if not (path.endswith(".py") and is_same_code(now, spliced(lines, splices)))
                ]
        return hunks

    def _is_allowed(self, hunk: _Hunk) -> bool:
        earlier = self._prover.defect.failing.tests[:-1]
        return why_refused(self._diff([hunk]), self._inquiry.target(), earlier) is None

    def _distance(self, hunk: _Hunk) -> float:
        """Returns how many lines lie between a hunk and a line that the memory went through."""
        lines = [frame.line for frame in self._frames if frame.path == hunk.path]
        gaps = (abs(splice.start + 1 - line) for splice in hunk.splices for line in lines)
        return min(gaps, default=float("inf"))
