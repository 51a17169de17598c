"""What an open pull request should become under new results. It only decides."""

from dataclasses import dataclass

from oomedic.records.result import CURES
from oomedic_service.scheduling.planning import PROVED_FIX


@dataclass(frozen=True)
class Proposal:
    """What the results call for."""

    verdict: str
    has_patch: bool
    ready: bool


@dataclass(frozen=True)
class Existing:
    # No person has pushed to it, or changed its base.
    ours: bool
    draft: bool
    # The verdict behind the patch that it holds.
    verdict: str | None


@dataclass(frozen=True)
class Wanted:
    draft: bool
    # The verdict that a merge would act on.
    verdict: str
    # Why the patch is not pushed. The results are then a comment.
    refusal: str | None = None


def wanted_pull(proposal: Proposal, existing: Existing) -> Wanted:
    # A pull request must never look ready while it holds a patch that is not.
    # A person may make it so, and that holds until the verdict changes.
    news = existing.verdict != proposal.verdict or not proposal.has_patch
    draft = existing.draft or (news and not proposal.ready)
    was_ready = existing.verdict in CURES
    if proposal.has_patch and existing.ours:
        # A draft that was ready is a person's choice.
        return Wanted(draft and (was_ready or not proposal.ready), proposal.verdict)
    refusal = (
        "A person has changed this pull request, so the new patch was not pushed to it."
        if proposal.has_patch
        else "A new investigation does not support the patch in this pull request."
    )
    # A mitigation is still what a merge would bring in.
    kept = None if was_ready or existing.verdict == PROVED_FIX else existing.verdict
    return Wanted(draft, kept or proposal.verdict, refusal)
