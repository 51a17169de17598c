"""Whose code a failed job ran, and so what may be done about it. It only decides."""

from dataclasses import dataclass

from oomedic.records.commit import short_sha
from oomedic_service.github import BRANCH_PREFIX
from oomedic_service.github.records import Pull
from oomedic_service.intake.reasons import Decision, Reason


@dataclass(frozen=True)
class Provenance:
    """What GitHub says of a job's commit. The job's own words are not evidence."""

    commit: str
    branch: str | None
    own_workflow: bool = False
    on_default_branch: bool = False
    # Reachable from a branch, which only people with write access can move.
    in_repository: bool = False
    pull: Pull | None = None
    # The commit is the queue's merge of the pull request's head.
    in_merge_queue: bool = False


@dataclass(frozen=True)
class Origin:
    """A failure that may be investigated: on the default branch, or at a pull request's head."""

    pull: Pull | None = None

    @property
    def from_fork(self) -> bool:
        return self.pull is not None and self.pull.from_fork


def judge(found: Provenance) -> Origin | Decision:
    pull, commit = found.pull, short_sha(found.commit)
    branch = pull.head_branch if pull else found.branch or ""
    if found.own_workflow or branch.startswith(BRANCH_PREFIX):
        return Decision(Reason.OWN_RUN, "The run is oomedic's own.")
    if found.on_default_branch:
        return Origin()
    if pull and pull.state != "open":
        return Decision(Reason.OUTDATED, f"Pull request #{pull.number} is closed.")
    # Some CIs name GitHub's trial merge, which stands for the head that went into it.
    if (
        pull
        and not found.in_merge_queue
        and found.commit not in (pull.head_sha, pull.merge_commit_sha)
    ):
        return Decision(Reason.OUTDATED, f"{commit} is not the head of #{pull.number}.")
    if pull and pull.head_repository:
        return Origin(pull)
    if found.in_repository:
        text = f"{branch} is not the default branch, and has no open pull request."
        return Decision(Reason.OTHER_BRANCH, text)
    text = f"{commit} is on no branch or open pull request of the repository that GitHub knows."
    return Decision(Reason.UNKNOWN_ORIGIN, text)
