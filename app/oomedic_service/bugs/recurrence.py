"""What one more failure means for its bug. It only decides."""

from dataclasses import dataclass

from oomedic_service.intake.reasons import Reason

# A flaky OOM that never shows alone must not use up the budget of every other test.
MAX_INVESTIGATIONS_PER_DAY = 3


@dataclass(frozen=True)
class Standing:
    """A bug as a failure on the default branch finds it."""

    ignored: bool = False
    held: bool = False
    # It has failed on the default branch before, and has not been fixed since.
    open: bool = False
    # A fix or a mitigation has been merged, and nothing was investigated since.
    merged: bool = False
    # The failing commit does not contain the last such merge.
    before_fix: bool = False
    # The last investigation failed, or the test passed in it.
    unanswered: bool = False
    new_commit: bool = True
    investigations_today: int = 0


def judge_failure(bug: Standing) -> Reason:
    """OPENED and REOPENED start a round of investigations. COUNTED may add a platform to one."""
    if bug.ignored:
        return Reason.HELD
    if bug.before_fix:
        return Reason.BEFORE_FIX
    if bug.merged:
        return Reason.REOPENED
    if bug.held:
        return Reason.HELD
    if not bug.open:
        return Reason.OPENED
    worth_another = bug.new_commit and bug.investigations_today < MAX_INVESTIGATIONS_PER_DAY
    return Reason.REOPENED if bug.unanswered and worth_another else Reason.COUNTED
