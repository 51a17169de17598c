"""A remedy: a patch, said as intent, so that it can be made again on any commit.

Trials, the pull request on a moved branch and the check of a returned result all make their
patch here. A patch that a remedy cannot reproduce changes more than knobs, markers and waivers.
"""

from typing import Literal

from pydantic import Field

from oomedic.config import Config
from oomedic.knobs import set_environment, set_knobs, set_memory_floor
from oomedic.knobs.knob import Change, Number
from oomedic.records.model import Model
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers import lift_waivers
from oomedic.waivers.waiver import Lifted

ALLOCATOR_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"
EXPANDABLE_SEGMENTS = "expandable_segments:True"
FixKind = Literal["revert", "teardown", "edit", "fixer"]


class Diff(Model):
    """A change to any code. `base` gives a test back the source that it had before a fix."""

    origin: FixKind | Literal["base"]
    # For `git apply`, without the waivers.
    patch: str
    # What it does, as a phrase: "revert 4f2a9c1e07", "collect garbage after test_stream".
    summary: str = ""
    # One sentence: what a reviewer should check that it does not take away.
    may_undo: str = ""


class Remedy(Model):
    diff: Diff | None = None
    settings: dict[str, Number] = Field(default_factory=dict)
    expandable_segments: bool = False
    # The test is to be skipped on devices of this size and smaller.
    too_small_bytes: int | None = None
    # The scopes whose waivers go, with the unscoped ones: CI platforms and `sm<N>`.
    platforms: tuple[str, ...] = ()
    # Links or ids of the bug, by which a skip's reason is known to be about this OOM.
    bugs: tuple[str, ...] = ()
    # The conditional skips whose condition a trial met; only those go. None: all of them go.
    held_skips: tuple[str, ...] | None = None
    # The platforms that failed in CI and had no trial. With any, unscoped waivers stay.
    unverified: tuple[str, ...] = ()

    def changes_like(self, other: "Remedy | None") -> bool:
        """Whether both change the test in the same way, whichever waivers they lift."""
        scope = {"platforms", "bugs", "held_skips", "unverified"}
        return other is not None and self.model_dump(exclude=scope) == other.model_dump(
            exclude=scope
        )


class Applied(Model):
    changes: tuple[Change, ...]
    waivers: Lifted


def apply_remedy(remedy: Remedy, tree: Tree, config: Config, test: NodeId) -> Applied:
    changes = list(set_knobs(tree, config, test, remedy.settings)) if remedy.settings else []
    if remedy.expandable_segments:
        changes.append(set_environment(tree, config, test, ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS))
    if remedy.too_small_bytes is not None:
        changes.append(set_memory_floor(tree, config, test, remedy.too_small_bytes))
    waivers = lift_waivers(tree, config, test, platforms=remedy.platforms, bugs=remedy.bugs)
    return Applied(changes=tuple(changes), waivers=waivers)
