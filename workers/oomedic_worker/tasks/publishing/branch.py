"""A bug's branch. It only ever moves forward, so GitHub itself refuses to lose a commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from oomedic_service.github import Refused, Repo
from oomedic_service.queue.work import Later
from oomedic_worker.tasks.publishing.patch import Patch

# A commit of ours names its own tree. That holds after a lost reply or a lost database, and stops
# holding when a person amends or rebases the commit.
_TRAILER = "Oomedic-Tree"


def is_ours(repo: Repo, sha: str) -> bool:
    commit = repo.commit(sha)
    return commit is not None and f"{_TRAILER}: {commit.tree}" in commit.message.splitlines()


def push_patch(repo: Repo, branch: str, head: str | None, patch: Patch, message: str) -> str:
    """Makes the branch, which is at `head` or absent, differ from the tip by the patch alone."""
    tree = repo.create_tree(patch.files, patch.tip_tree)
    parents = [patch.tip]
    if head:
        has_tip = repo.is_ancestor(patch.tip, head)
        if has_tip and (commit := repo.commit(head)) and commit.tree == tree:
            return head
        parents = [head] if has_tip else [head, patch.tip]
    trailers = [f"{_TRAILER}: {tree}"]
    manners = patch.manners
    if manners.sign_off:
        trailers.append(f"Signed-off-by: {manners.sign_off}")
    # A check of sign-offs wants the signer to be the author, unless that is a bot.
    sha = repo.create_commit("\n".join([message, "", *trailers]), tree, parents, manners.signer)
    move_branch(repo, branch, head, sha)
    return sha


def move_branch(repo: Repo, branch: str, head: str | None, sha: str) -> None:
    with _unless_moved(repo, branch, head):
        if head:
            repo.advance_branch(branch, sha)
        else:
            repo.create_branch(branch, sha)


@contextmanager
def _unless_moved(repo: Repo, branch: str, head: str | None) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.status in (409, 422) and repo.branch_tip(branch) != head:
            raise Later(0, f"{branch} moved while it was being written") from error
        raise
