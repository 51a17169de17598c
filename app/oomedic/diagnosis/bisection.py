"""Finds the commit that made a trial worse. Regressions, leaks and residue all use it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from oomedic.diagnosis.lab import BudgetSpent, Commit, Inquiry
from oomedic.diagnosis.past import Past
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.trial import Trial

# How much likelier a commit is to be guilty if it touches a suspect file. It only orders trials.
_SUSPECT = 20


@dataclass(frozen=True)
class Worsening:
    """The test is sound at the commit `good`, in the trial `before`, and not in `after`."""

    good: str
    before: Trial
    after: Trial
    # Whether the second of two trials has the fault that the first has not. None if it cannot tell.
    is_worse: Callable[[Trial, Trial], bool | None]
    # The files through which the memory was allocated, innermost first.
    suspects: Sequence[str] = ()


@dataclass(frozen=True)
class Guilt:
    """Without a commit, `note` says how far the search came."""

    commit: Commit | None = None
    note: str | None = None


def likeliest_commit(inquiry: Inquiry, worsening: Worsening) -> Commit | None:
    """Returns the one commit that touches the innermost changed suspect. That proves nothing."""
    commits = inquiry.history.commits_between(worsening.good, inquiry.job.commit)
    touching = ([each for each in commits if path in each.paths] for path in worsening.suspects)
    likely: list[Commit] = next(filter(None, touching), [])
    return likely[0] if len(commits) > 1 == len(likely) == len(likely[0].parents) else None


def bisect(inquiry: Inquiry, worsening: Worsening) -> Guilt:
    history = inquiry.history
    commits = history.commits_between(worsening.good, inquiry.job.commit)
    guilt = _narrow(inquiry, worsening, commits)
    while (merge := guilt.commit) and len(merge.parents) == 2 and inquiry.job.bisect:
        # A branch is compared with its own start: main may have saved memory since it forked.
        start = history.branch_start(merge, worsening.good)
        branch = history.commits_between(start, merge.parents[1])
        try:
            before = Past(inquiry, worsening.after).run("bisect", start)
        except (InputError, BudgetSpent):
            break
        worsening = replace(worsening, good=start, before=before)
        within = _narrow(inquiry, worsening, [*branch, replace(merge, paths=())])
        # The merge stays guilty if its branch is sound alone, or cannot be tested.
        if within.commit is None or within.commit.sha == merge.sha:
            break
        guilt = within
    return guilt


def _narrow(inquiry: Inquiry, worsening: Worsening, commits: Sequence[Commit]) -> Guilt:
    """The last of `commits` is known to have the fault."""
    past, untestable = Past(inquiry, worsening.after), set[str]()
    while len(commits) > 1:
        if not inquiry.job.bisect:
            return _stopped(commits, "only the approved commit of a fork may run")
        sums = list(accumulate(_weight(commit, worsening) for commit in commits))
        open_ = [i for i, commit in enumerate(commits[:-1]) if commit.sha not in untestable]
        if not open_:
            return _stopped(commits, "the test cannot be compared at the commits between")
        measured = [i for i in open_ if commits[i].sha in inquiry.lab.measured_commits]
        index = min(measured or open_, key=lambda i: abs(sums[i] - sums[-1] / 2))
        try:
            worse = worsening.is_worse(worsening.before, past.run("bisect", commits[index].sha))
        except InputError:
            worse = None
        except BudgetSpent as spent:
            return _stopped(commits, str(spent))
        if worse is None:
            untestable.add(commits[index].sha)
        else:
            commits = commits[: index + 1] if worse else commits[index + 1 :]
    return Guilt(commits[0] if commits else None)


def _weight(commit: Commit, worsening: Worsening) -> int:
    return _SUSPECT if any(path in worsening.suspects for path in commit.paths) else 1


def _stopped(commits: Sequence[Commit], why: str) -> Guilt:
    span = f"{short_sha(commits[0].sha)} to {short_sha(commits[-1].sha)}"
    return Guilt(note=f"Bisection stopped with {len(commits)} commits left, {span}: {why}.")
