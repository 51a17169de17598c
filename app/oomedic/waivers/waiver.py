"""A waiver: what keeps a test from running."""

from oomedic.records.model import Model


class Waiver(Model):
    # As the waiver names it: a test, or a class, file or directory.
    test: str
    path: str
    line: int
    text: str
    marker: str
    # A CI platform or `sm<N>`. None if the waiver holds everywhere.
    platform: str | None = None
    reason: str | None = None
    bug_url: str | None = None


class KeptWaiver(Model):
    waiver: Waiver
    # Why it stays, as a phrase for the report.
    why: str
    # Whether it still keeps the test from running on a verified platform.
    still_applies: bool = False


class Lifted(Model):
    removed: tuple[Waiver, ...] = ()
    kept: tuple[KeptWaiver, ...] = ()
    # Other cases of the test that run again, because a removed mark was on a part of their id.
    also_unwaived: tuple[str, ...] = ()
