"""Why a delivery was acted on or not. Each reason has a name, which is recorded with it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy.orm import Session

from oomedic_service.store.models import DeliveryState


class Reason(StrEnum):
    OPENED = "opened"
    REOPENED = "reopened"
    COUNTED = "counted"
    ON_PULL_REQUEST = "on_pull_request"
    NEEDS_APPROVAL = "needs_approval"
    COMMAND = "command"
    UPDATED = "updated"

    NOT_USED = "not_used"
    UNWATCHED = "unwatched"
    DUPLICATE = "duplicate"
    OWN_RUN = "own_run"
    UNKNOWN_ORIGIN = "unknown_origin"
    OTHER_BRANCH = "other_branch"
    OUTDATED = "outdated"
    NO_OOM = "no_oom"
    NO_TEST = "no_test"
    BEFORE_FIX = "before_fix"
    HELD = "held"
    NOT_ALLOWED = "not_allowed"
    REFUSED = "refused"

    NO_LOG = "no_log"
    ERROR = "error"

    @property
    def state(self) -> DeliveryState:
        if self in (Reason.NO_LOG, Reason.ERROR):
            return DeliveryState.FAILED
        return DeliveryState.ACTED if self in _ACTED else DeliveryState.IGNORED


_ACTED = {
    Reason.OPENED,
    Reason.REOPENED,
    Reason.COUNTED,
    Reason.ON_PULL_REQUEST,
    Reason.NEEDS_APPROVAL,
    Reason.COMMAND,
    Reason.UPDATED,
}


@dataclass(frozen=True)
class Decision:
    reason: Reason
    text: str


# What is left to do once the network has been asked. It runs in one transaction.
Effect = Callable[[Session], Decision]


def together(decisions: list[Decision], preface: str = "") -> Decision:
    """One log can hold several tests. The first that led to something names the whole."""
    leading = next((each for each in decisions if each.reason in _ACTED), decisions[0])
    return Decision(leading.reason, " ".join([preface, *(each.text for each in decisions)]).strip())
