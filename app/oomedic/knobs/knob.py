"""A knob: one setting that bears on a test's memory."""

from oomedic.engines import Number, Role, Share
from oomedic.records.model import Model

__all__ = ["Change", "Knob", "Knobs", "Number", "Place", "Refusal"]


class Place(Model):
    """A further place where the same test sets a knob, such as its second server."""

    value: Number
    path: str
    line: int


class Knob(Model):
    # The engine's Python spelling; unique among one test's knobs.
    name: str
    role: Role
    # What the test runs with: the written value, else the default, else None.
    value: Number | None
    # Where the value is written. None if the knob is absent and would be inserted.
    path: str | None = None
    line: int | None = None
    minimum: Number | None = None
    share_of: Share | None = None
    # Named by the repository's config, not by the catalogue.
    declared: bool = False
    # A regular expression. While absent, the knob is worth a trial only if the OOM matches it.
    hint: str | None = None
    # The knob that this one must never exceed.
    at_most: str | None = None
    # For a switch that a search may try: the value that saves memory. On is 1, and off is 0.
    saving: Number | None = None
    # `value` is the largest that is written; these are the rest.
    also: tuple[Place, ...] = ()


class Refusal(Model):
    """A knob that the test sets in a way that cannot be edited."""

    name: str
    path: str
    line: int
    reason: str


class Knobs(Model):
    engine: str | None
    # Those that are written, then those that can be inserted.
    knobs: tuple[Knob, ...]
    refusals: tuple[Refusal, ...] = ()

    @property
    def has_pool(self) -> bool:
        """Whether a fraction sizes a KV pool, which gives way to whatever else grows."""
        return any(knob.role == "fraction" and knob.share_of != "cap" for knob in self.knobs)


class Change(Model):
    """One edit. `line` is in the file as it was."""

    name: str
    old: Number | str | None
    new: Number | str
    path: str
    line: int
    inserted: bool = False
    # Other tests and parameters that read the edited value, as ids that pytest runs.
    readers: tuple[str, ...] = ()
