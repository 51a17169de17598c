"""Makes a patch from a remedy. Each kind of remedy is one module, with the interface of `Kind`.

Trials, the pull request on a moved branch and the check of a returned result all make their patch
here. To add a kind, give `Remedy` a field with a default, write its module and list it in `_KINDS`.
"""

from collections.abc import Sequence
from typing import Protocol

from oomedic.config import Config
from oomedic.knobs.knob import Change
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Applied, Remedy
from oomedic.remedies import allocator, diff, floor, settings, unwaive
from oomedic.remedies.target import Allowance, Target
from oomedic.tree import Tree

__all__ = [
    "Allowance",
    "apply_remedy",
    "describe_remedy",
    "merge_remedies",
    "needs_rebuild",
    "vet_remedy",
]


class Kind(Protocol):
    """Each function does nothing for a remedy that has no part of this kind."""

    def apply(self, remedy: Remedy, target: Target) -> Sequence[Change]:
        """Edits the target's tree. An edit that cannot be made is an InputError."""

    def merge(self, remedies: Sequence[Remedy]) -> dict[str, object]:
        """Returns this kind's fields of the one remedy that serves several platforms."""

    def vet(self, remedy: Remedy, target: Target, allowance: Allowance) -> None:
        """Raises InputError for what a runner may not propose."""

    def describe(self, remedy: Remedy) -> str | None: ...

    def needs_rebuild(self, remedy: Remedy) -> bool: ...


# In the order in which they are applied. The waivers go last, since marks are found by line.
_KINDS: tuple[Kind, ...] = (diff, settings, allocator, floor)


def apply_remedy(remedy: Remedy, tree: Tree, config: Config, test: NodeId) -> Applied:
    target = Target(tree, config, test)
    changes = tuple(change for kind in _KINDS for change in kind.apply(remedy, target))
    return Applied(changes=changes, waivers=unwaive.apply(remedy, target))


def merge_remedies(remedies: Sequence[Remedy]) -> Remedy:
    """Returns one remedy for platforms that agree on their settings or skip the test."""
    fields = unwaive.merge(remedies)
    for kind in _KINDS:
        fields |= kind.merge(remedies)
    return Remedy.model_validate(fields)


def vet_remedy(
    remedy: Remedy, tree: Tree, config: Config, test: NodeId, allowance: Allowance
) -> None:
    """Raises InputError if the remedy does more than the job allowed. The tree is not edited."""
    unwaive.vet(remedy, allowance)
    for kind in _KINDS:
        kind.vet(remedy, Target(tree, config, test), allowance)


def describe_remedy(remedy: Remedy) -> str:
    return ", ".join(filter(None, (kind.describe(remedy) for kind in _KINDS))) or "as written"


def needs_rebuild(remedy: Remedy) -> bool:
    """Whether the patch must be applied before the set-up command runs."""
    return any(kind.needs_rebuild(remedy) for kind in _KINDS)
