"""A job: all that a runner must be told to carry out one investigation."""

from typing import Literal

from oomedic.config import Config
from oomedic.logs.invocation import Invocation
from oomedic.records.model import Model
from oomedic.records.remedy import Remedy


class Job(Model):
    # repair: find the verdict and the patch.  verify: judge a person's fix, `commit`.
    kind: Literal["repair", "verify"] = "repair"
    test: str
    # The tree to patch or to judge: a branch's tip, or a pull request's head.
    commit: str = "HEAD"
    # None: read from `commit`. The service always gives the default branch's.
    config: Config | None = None
    platform: str | None = None
    # The last green commit, and the one on which CI failed.
    good: str | None = None
    failed: str | None = None
    # False for a fork: its head was approved, and the commits before it were not.
    bisect: bool = True
    # For `verify`: the commit without the fix.
    base: str | None = None
    # The tests that ran before this one in the failed job, oldest first.
    after: tuple[str, ...] = ()
    # Links or ids of the bug, by which a skip's reason is known to be about this OOM.
    bugs: tuple[str, ...] = ()
    # What another platform needed. The search starts there, and keeps it if it is safe here.
    start: Remedy | None = None
    # Lowers `search.max_minutes`, to what is left of the repository's daily budget.
    max_minutes: float | None = None
    # How the failed job ran the test, as far as its log tells.
    invocation: Invocation | None = None
