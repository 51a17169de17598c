"""What a trace found: knobs that are set, and places that could hold one."""

from dataclasses import dataclass
from typing import Literal

from oomedic.engines import Spec
from oomedic.knobs._source import Site
from oomedic.knobs._trace.values import Instance, Value
from oomedic.knobs.knob import Number


@dataclass(frozen=True)
class Setting:
    spec: Spec
    value: Value
    # None if the test passes None, or if the value is unresolved.
    number: Number | None = None
    # For a number inside a longer string: where it starts in the literal's value.
    offset: int | None = None
    unresolved: tuple[Site, str] | None = None
    # Seen only by its name, or as a keyword of a call that starts no engine.
    incidental: bool = False
    # A flag that its command line has had before.
    is_repeated: bool = False
    # A flag without a value.
    is_bare_flag: bool = False

    @property
    def is_default(self) -> bool:
        """Whether a helper supplies it for a caller that gives none."""
        return any(hop.omitted for hop in self.value.trail)

    @property
    def place(self) -> object:
        return (self.value.trail, self.offset, self.number, self.unresolved)


@dataclass(frozen=True)
class Holder:
    """What an engine is started from: a call's keywords, a config file, or a command line."""

    kind: Literal["call", "data", "flags"]
    value: Value
    site: Site
    engine: str | None = None
    # For a server helper that was given no flags: the keyword that takes them.
    keyword: str | None = None
    # The call of a server helper.
    helper: Instance | None = None
    # The names of the knobs that it is given.
    given: frozenset[str] = frozenset()


class RefusedError(Exception):
    def __init__(self, site: Site, reason: str) -> None:
        super().__init__(f"{site}: {reason}")
        self.site, self.reason = site, reason
