"""A skip, as it is written in a test's source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from oomedic.knobs._source import Site

# marker: `pytest.mark.skip` and its kin.  call: `pytest.skip()`.  handler: that, in an `except`.
# wrapper: a decorator that swallows an error.  flag: `skip=True` in a table of cases.
# registration: SGLang's `register_*_ci(disabled=...)`.
Form = Literal["marker", "call", "handler", "wrapper", "flag", "registration"]


@dataclass(frozen=True)
class Skip:
    site: Site
    form: Form
    # What it is called where it is written: skipif, skipTest, disabled.
    marker: str
    reason: str
    # The id of the file, class or function that it is on.
    owner: str
    # The source of its condition, and of the errors that it expects. Empty where it has none.
    condition: str = ""
    raises: str = ""
    # What it covers beyond the test that was asked about, if that is too much to run. A phrase.
    extent: str = ""
    # The ids that it stops, if those are not simply its owner's.
    tests: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(self.site.code.split()).encode(errors="replace").decode()


# Tracing a test's parameters is slow, so it is done only for the skips that the caller wants.
Wanted = Callable[[Skip], bool]
