"""`[pool]`: how to tell the memory that a repository's own engine takes by design."""

from typing import Annotated

from pydantic import Field, field_validator

from oomedic.config.logs import compile_pattern
from oomedic.config.section import Section

# `file:function`, with `*` for any text. A file alone stands for all its functions.
_Frame = Annotated[str, Field(pattern=r"^[^:\s]*[^:\s*][^:\s]*(:[^:\s]+)?$", max_length=200)]


class Pool(Section):
    # A regular expression whose group `size` takes the pool's size with its unit.
    line: str | None = Field(None, max_length=2000)
    frames: tuple[_Frame, ...] = ()
    # Frames of caches that grow by design.
    caches: tuple[_Frame, ...] = ()

    @field_validator("line")
    @classmethod
    def _takes_a_size(cls, line: str | None) -> str | None:
        if line is None:
            return None
        groups = set(compile_pattern(line).groupindex)
        if groups not in ({"size"}, {"size", "unit"}):
            raise ValueError("it needs a group (?P<size>...), and may have (?P<unit>...)")
        return line
