"""`[[knobs]]` and `[[markers]]`: what a repository declares beyond the catalogue."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, StrictBool, model_validator

from oomedic.config.section import Section

_DOTTED = r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$"


class DeclaredKnob(Section):
    # An argument, a flag or a constant.
    name: str | None = Field(None, pattern=r"^(--)?[A-Za-z_][\w-]*$")
    env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    # True or false makes it a switch, whose other value saves memory.
    default: StrictBool | PositiveInt | PositiveFloat | None = None
    min: int | float | None = Field(None, gt=0)
    # Else inferred from the name and the default.
    role: Literal["fraction", "batch", "length", "graph_batch", "limit"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.name is None) == (self.env is None):
            raise ValueError("a knob needs either `name` or `env`")
        if isinstance(self.default, bool) and (self.env or self.role or self.min):
            raise ValueError("a switch has only a `name` and a `default`")
        if self.default is not None and self.min is not None and self.min > self.default:
            raise ValueError("`min` is above `default`")
        return self


class DeclaredMarker(Section):
    name: str = Field(pattern=_DOTTED)
    unit: Literal["MiB", "GiB", "GB"] = "MiB"
    # Where to import it from, if it is a function and not a `pytest.mark`.
    module: str | None = Field(None, pattern=_DOTTED)
