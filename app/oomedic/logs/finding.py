"""A finding: one OOM read from a log."""

from typing import Literal

from oomedic.logs.invocation import Invocation
from oomedic.records.model import Model

Kind = Literal["device", "host", "starved"]


class Finding(Model):
    """A figure is None where the log does not give it."""

    kind: Kind
    # Where the OOM stands in the log, counted from 1.
    line: int
    rule: str
    message: str
    test: str | None = None
    # Why the log cannot tell the test.
    doubt: str | None = None
    # The tests that ran before this one in the same process, oldest first.
    after: tuple[str, ...] = ()
    # Without `-v`, pytest names only their files. The last is this test's own.
    after_files: tuple[str, ...] = ()
    # For a starved cache: the pool that was needed, and (as free) the pool that there was.
    requested_bytes: int | None = None
    capacity_bytes: int | None = None
    free_bytes: int | None = None
    # Reserved by the allocator and not in use.
    stranded_bytes: int | None = None
    others_bytes: int | None = None
    rank: int | None = None
    device: int | None = None
    # The CI stage, where it stood before the test's id.
    stage: str | None = None
    invocation: Invocation | None = None
    # The lines around the OOM, without colour or time stamps.
    excerpt: str = ""


class LogReading(Model):
    """All that one pass over a log yields."""

    findings: tuple[Finding, ...] = ()
    # The commit that CI checked out, and every commit that it checked out, in order.
    commit: str | None = None
    commits: tuple[str, ...] = ()
    # Every test that failed, for whatever reason.
    failed_tests: tuple[str, ...] = ()
    lines: int = 0
    # Parallel stages wrote to it at once, so their own logs tell more.
    interleaved: bool = False
