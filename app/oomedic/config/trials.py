"""`[tests]`: how a trial runs."""

from typing import Annotated

from pydantic import Field

from oomedic.config.section import RepositoryPath, Section

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
# It becomes a word of the wrapper, where it must not pass for an option.
Image = Annotated[str, Field(pattern=r"^[\w/][^\s]*$")]


class Tests(Section):
    root: RepositoryPath = "."
    command: tuple[str, ...] = Field(("python", "-m", "pytest"), min_length=1)
    # Builds or installs a checked-out commit.
    setup: tuple[str, ...] = ()
    env: dict[Variable, str] = Field(default_factory=dict)
    # For a wrapper's {image}.
    image: Image | None = None
    timeout_minutes: float = Field(60, gt=0)
    setup_timeout_minutes: float = Field(240, gt=0)
    # Off for tests that run memray or record PyTorch's history themselves. Leaks go unchecked.
    stacks: bool = True
