"""The tested patch, made again on the tip of the default branch."""

from dataclasses import dataclass
from pathlib import Path

from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Applied, Remedy
from oomedic.remedies import apply_remedy, merge_remedies
from oomedic.tree import Tree
from oomedic_service.github.manners import template_path
from oomedic_worker.investigation.checkout import checked_out, git, resolve
from oomedic_worker.tasks.mirror import mirror
from oomedic_worker.tasks.publishing.case import Case, Tested


class Stale(Exception):
    """On the tip, the remedy no longer makes the patch that was tested."""


class StillWaived(Exception):
    """The patch only lifts a waiver, and a platform that was not verified still needs that."""


@dataclass(frozen=True)
class Patch:
    tip: str
    tip_tree: str
    # Each changed file's mode and new content.
    files: dict[str, tuple[str, bytes]]
    # The repository's pull request template.
    template: bytes
    diff: bytes
    applied: Applied


def patch_on_tip(case: Case) -> Patch:
    repository = case.bug.repository
    with mirror(case.context, repository.full_name) as bare:
        tip = resolve(bare, f"refs/heads/{repository.default_branch}")
        with checked_out(bare, tip) as checkout:
            (tree, applied), *others = [_remade(each, checkout, tip) for each in case.patched]
            if others or case.unverified:
                remedies = [each.result.remedy for each in case.patched if each.result.remedy]
                merged = merge_remedies(remedies).model_copy(update={"unverified": case.unverified})
                tree, applied = _applied(case.patched[0], merged, checkout)
            if not tree.edits:
                raise StillWaived
            listing = _entries(bare, tip, *tree.edits)
            files = {path: (listing[path], content) for path, content in tree.edits.items()}
            template = template_path([*_entries(bare, tip, ".", ".github/", "docs/")])
            text = tree.read(template) if template and tree.exists(template) else b""
            tip_tree = git(bare, "rev-parse", f"{tip}^{{tree}}")
            return Patch(tip, tip_tree, files, text, tree.diff(), applied)


def changed_lines(diff: bytes) -> list[bytes]:
    """A diff's file names and its added and removed lines, without their places and context."""
    return [line for line in diff.split(b"\n") if line.startswith((b"+", b"-"))]


def _remade(tested: Tested, checkout: Path, tip: str) -> tuple[Tree, Applied]:
    result = tested.result
    assert result.remedy
    try:
        tree, applied = _applied(tested, result.remedy, checkout)
        if changed_lines(tree.diff()) == changed_lines(tested.patch):
            return tree, applied
        why = "its lines have changed"
    except InputError as error:
        why = str(error)
    if tip == result.commit:  # more trials would end the same way
        raise InputError(f"the tested patch cannot be made again on its own commit: {why}")
    raise Stale(
        f"The patch that was tested on {result.commit[:10]} does not fit {tip[:10]}: {why}."
    )


def _applied(tested: Tested, remedy: Remedy, checkout: Path) -> tuple[Tree, Applied]:
    tree = Tree(checkout)
    return tree, apply_remedy(remedy, tree, tested.config, NodeId.parse(tested.result.test))


def _entries(bare: Path, commit: str, *paths: str) -> dict[str, str]:
    """Each path's mode."""
    listing = git(bare, "--literal-pathspecs", "ls-tree", "-z", commit, "--", *paths)
    return {row.partition("\t")[2]: row.split()[0] for row in listing.split("\0") if row}
