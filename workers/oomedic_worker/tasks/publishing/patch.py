"""The tested patch, made again on the tip of the default branch."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from oomedic.config.pull_requests import PullRequests
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Applied, Remedy
from oomedic.remedies import apply_remedy, merge_remedies
from oomedic.tree import Tree
from oomedic_service.github.manners import template_path
from oomedic_worker.investigation.checkout import checked_out, git, resolve
from oomedic_worker.tasks.mirror import has_commit, mirror
from oomedic_worker.tasks.publishing.case import Case, Tested
from oomedic_worker.tasks.publishing.habits import read_habits

_Lines = Counter[tuple[str, str]]


class Stale(Exception):
    """On the tip, the remedy no longer makes the patch that was tested."""


class StillWaived(Exception):
    """The patch only lifts a waiver, and a platform that was not verified still needs that."""


@dataclass(frozen=True)
class Patch:
    tip: str
    tip_tree: str
    # Each changed file's mode and new content. None deletes it.
    files: dict[str, tuple[str, bytes | None]]
    # The repository's pull request template.
    template: bytes
    diff: bytes
    applied: Applied
    # The config's, completed by the repository's habits.
    manners: PullRequests


def patch_on_tip(case: Case) -> Patch:
    repository = case.bug.repository
    with mirror(case.context, repository.full_name) as bare:
        tip = resolve(bare, f"refs/heads/{repository.default_branch}")
        with checked_out(bare, tip) as checkout:
            for each in case.patched:
                _check_fit(each, bare, checkout, tip)
            merged = merge_remedies([each.remedy for each in case.patched if each.remedy])
            also = [each for each in case.followers if each.patched]
            scope = {
                "unverified": case.unverified,
                "also": tuple(each.test for each in also),
                "bugs": (*merged.bugs, *(each.bug_url for each in also if each.bug_url)),
            }
            merged = merged.model_copy(update=scope)
            tree, applied = _applied(case.patched[0], merged, checkout)
            contents = tree.edits | dict.fromkeys(tree.deleted)
            if not contents and case.unverified:
                raise StillWaived
            if not contents:
                raise Stale(f"At {short_sha(tip)} the patch has nothing left to change.")
            modes = _entries(bare, tip, *contents)
            files = {path: (modes.get(path, "100644"), contents[path]) for path in contents}
            template = template_path([*_entries(bare, tip, ".", ".github/", "docs/")])
            text = tree.read(template) if template and tree.exists(template) else b""
            tip_tree = git(bare, "rev-parse", f"{tip}^{{tree}}")
            manners = read_habits(bare, tip, case.manners, case.context.github.identity())
            return Patch(tip, tip_tree, files, text, tree.diff(), applied, manners)


def _check_fit(tested: Tested, bare: Path, checkout: Path, tip: str) -> None:
    """Raises unless the remedy makes the tested patch on the tip, apart from its waivers."""
    commit, lines = tested.result.commit, _changed_lines(tested.patch)
    why = "its lines have changed"
    try:
        whole, beyond_waivers = _remade(tested, checkout)
        if whole == lines:
            return
        if tip != commit and has_commit(bare, commit):
            with checked_out(bare, commit) as then:
                if _remade(tested, then) == (lines, beyond_waivers):
                    return
    except InputError as error:
        why = str(error)
    if tip == commit:  # more trials would end the same way
        raise InputError(f"the tested patch cannot be made again on its own commit: {why}")
    raise Stale(
        f"The patch that was tested on {short_sha(commit)} does not fit {short_sha(tip)}: {why}."
    )


def _remade(tested: Tested, checkout: Path) -> tuple[_Lines, _Lines]:
    """Returns the lines that the remedy changes, and those of them that are not about waivers."""
    assert tested.remedy
    lifting = Remedy(**tested.remedy.model_dump(include={"platforms", "bugs", "held_skips"}))
    whole, of_waivers = (
        _changed_lines(_applied(tested, remedy, checkout)[0].diff().decode(errors="replace"))
        for remedy in (tested.remedy, lifting)
    )
    return whole, whole - of_waivers


def _changed_lines(diff: str) -> _Lines:
    """Returns each added or removed line with its file, and without its place or context."""
    lines, file = _Lines(), ""
    for line in diff.split("\n"):
        if line.startswith("diff --git "):
            file = line
        elif line.startswith(("+", "-")) and not line.startswith(("+++ b/", "--- a/")):
            lines[file, line] += 1
    return lines


def _applied(tested: Tested, remedy: Remedy, checkout: Path) -> tuple[Tree, Applied]:
    tree = Tree(checkout)
    return tree, apply_remedy(remedy, tree, tested.config, NodeId.parse(tested.result.test))


def _entries(bare: Path, commit: str, *paths: str) -> dict[str, str]:
    """Each path's mode."""
    listing = git(bare, "--literal-pathspecs", "ls-tree", "-z", commit, "--", *paths)
    return {row.partition("\t")[2]: row.split()[0] for row in listing.split("\0") if row}
