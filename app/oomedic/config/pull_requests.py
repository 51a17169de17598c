"""`[pull_requests]`: the repository's manners."""

import re
from string import Formatter
from typing import Annotated

from pydantic import Field, field_validator

from oomedic.config.section import Section

_TITLE_FIELDS = ("bug", "summary", "test", "verdict")
_SIGNER = re.compile(r"([^<>\n]*[^<>\s]) <([^<>\s@]+@[^<>\s]+)>")


class PullRequests(Section):
    title: str = Field("{summary}", max_length=120)
    # What {bug} becomes where no bug is known.
    no_bug: str = Field("None", max_length=40)
    labels: tuple[Annotated[str, Field(min_length=1, max_length=50)], ...] = ()
    # Unset, these two and `title` follow the repository's habits. "" turns one off.
    sign_off: str | None = None
    # Ends the sentence "CI runs on this pull request once ...".
    before_ci: str | None = Field(None, max_length=300)
    mitigations: bool = True
    max_open: int = Field(5, ge=0)
    # Whether raw evidence is committed to a branch, where a reviewer can reach it.
    evidence: bool = True

    @property
    def signer(self) -> tuple[str, str] | None:
        """The name and the address in `sign_off`."""
        found = _SIGNER.fullmatch(self.sign_off or "")
        return (found[1], found[2]) if found else None

    @field_validator("title")
    @classmethod
    def _known_fields(cls, title: str) -> str:
        fields = [part[1:] for part in Formatter().parse(title) if part[1] is not None]
        for name, form, conversion in fields:
            if name not in _TITLE_FIELDS or form or conversion:
                known = ", ".join(f"{{{field}}}" for field in _TITLE_FIELDS)
                raise ValueError(f"a title's fields are {known}")
        if [name for name, _, _ in fields].count("summary") != 1:
            raise ValueError("a title needs {summary} once, which says when a patch only mitigates")
        return title

    @field_validator("sign_off")
    @classmethod
    def _name_and_address(cls, sign_off: str | None) -> str | None:
        if sign_off and not _SIGNER.fullmatch(sign_off):
            raise ValueError('write it as "Name <address@example.com>"')
        return sign_off
