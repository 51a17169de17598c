"""Finds out which repository and commit a build tested, where its webhook did not say."""

from contextlib import suppress

from oomedic.records.commit import short_sha
from oomedic_service.ci.download import Absent
from oomedic_service.ci.events import Checkout, FailedBuild, FailedJob
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.context import Context
from oomedic_service.github import Repo
from oomedic_service.intake.reasons import Decision, Reason

_MAX_CHECKOUTS = 20


def place_build(context: Context, build: FailedBuild) -> FailedJob | Decision:
    """Raises `NotYet` or `Unreadable`."""
    settings, checkouts = context.settings, [build.told] if build.told else []
    with suppress(*[Absent] if checkouts else []):
        checkouts += SYSTEMS[build.source].checkouts(settings, build)
    checkouts = list(dict.fromkeys(checkouts))[:_MAX_CHECKOUTS]
    named = [settings.watched(each.repository or "") for each in checkouts]
    # CI may clone from a mirror of another name, so GitHub is asked who has the commit.
    for name in dict.fromkeys(filter(None, named)) or settings.repositories:
        repo = context.github.repository(name)
        if ours := [each for each in checkouts if repo.commit(each.commit)]:
            return build.of(name, _tested(repo, ours))
    if not checkouts:
        text = "The build has no git checkout, and no parameter that holds a commit."
        return Decision(Reason.UNKNOWN_ORIGIN, text)
    commits = ", ".join(short_sha(each.commit) for each in checkouts)
    return Decision(Reason.UNWATCHED, f"No repository in OOMEDIC_REPOSITORIES has {commits}.")


def _tested(repo: Repo, checkouts: list[Checkout]) -> Checkout:
    """A pull request's build checks out the default branch too, for its scripts or waivers."""
    checkouts = [each for each in checkouts if each.asked_for] or checkouts
    if len({each.commit for each in checkouts}) == 1:
        return checkouts[0]
    tip = repo.branch_tip(repo.info().default_branch) or ""
    aside = (each for each in checkouts if not repo.is_ancestor(each.commit, tip))
    return next(aside, checkouts[0])
