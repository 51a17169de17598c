"""A job: all that a runner must be told to carry out one investigation."""

from typing import Literal

from oomedic.config import Config
from oomedic.logs.invocation import Invocation
from oomedic.records.model import Model
from oomedic.records.remedy import Remedy
from oomedic.records.result import Verdict


class Shared(Model):
    """A cause that was found for a job's test, and other tests that may have it too."""

    verdict: Verdict
    # The proposed patch, and the tests that it reaches.
    remedy: Remedy | None = None
    reached: tuple[str, ...] = ()
    # The guilty commit, and the tests that began to fail at about that time.
    commit: str | None = None
    suspects: tuple[str, ...] = ()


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
    # Other tests that ran out of memory in CI. Where a patch reaches them, no waiver stops them.
    also_failing: tuple[str, ...] = ()
    # In place of a repair: only find out which other tests share this test's known cause.
    shared: Shared | None = None
    # Lowers `search.max_minutes`, to what is left of the repository's daily budget.
    max_minutes: float | None = None
    # How the failed job ran the test, as far as its log tells.
    invocation: Invocation | None = None
