"""A remedy: a patch, said as intent, so that it can be made again on any commit."""

from typing import Literal

from pydantic import Field

from oomedic.knobs.knob import Change, Number
from oomedic.records.model import Model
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
    # They are turned on at run time. In pytest's own process, a variable may be read too early.
    switch_allocator: bool = False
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
    # Other tests with the same cause, whose waivers go too.
    also: tuple[str, ...] = ()

    def changes_like(self, other: "Remedy | None") -> bool:
        """Whether both change the test in the same way, whichever waivers they lift."""
        scope = {"platforms", "bugs", "held_skips", "unverified", "also"}
        return other is not None and self.model_dump(exclude=scope) == other.model_dump(
            exclude=scope
        )


class Applied(Model):
    changes: tuple[Change, ...]
    waivers: Lifted
