"""One line of `doctor`'s answer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    # skipped: it depends on something that failed, or does not apply here.
    state: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    mend: str | None = None
