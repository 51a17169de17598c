"""A repository's daily budget of GPU time. The day is the last 24 hours."""

from datetime import timedelta

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from oomedic_service.repositories import config_of
from oomedic_service.store.columns import now
from oomedic_service.store.models import Investigation, InvestigationState, Repository

WAITING_FOR = "GPU budget: the last 24 hours have used up service.gpu_hours_per_day."
# With less of the day's budget than this, an investigation would end without an answer.
_LEAST_SHARE = 1 / 8


def spent_seconds(session: Session, repository_id: int) -> float:
    return sum(seconds for _, seconds in _spending(session, repository_id))


def minutes_left(session: Session, repository: Repository) -> float:
    """What an investigation that starts now may use. 0 if it must wait."""
    config = config_of(repository)
    budget = config.service.gpu_hours_per_day * 60
    least = min(budget * _LEAST_SHARE, config.search.max_minutes)
    # One that has only just started holds that much, or a whole fleet would start on the last.
    left = budget - sum(
        max(seconds / 60, least if state == InvestigationState.RUNNING else 0)
        for state, seconds in _spending(session, repository.id)
    )
    return left if left >= least else 0


def can_spare(session: Session, repository: Repository) -> bool:
    """Half of the budget is always left for what fails in CI."""
    half = config_of(repository).service.gpu_hours_per_day * 30
    return minutes_left(session, repository) >= half > 0


def _spending(session: Session, repository_id: int) -> list[Row[InvestigationState, float]]:
    recent = Investigation.finished_at > now() - timedelta(days=1)
    unfinished = Investigation.finished_at.is_(None) & Investigation.started_at.is_not(None)
    spending = select(Investigation.state, Investigation.gpu_seconds).where(
        Investigation.repository_id == repository_id, recent | unfinished
    )
    return list(session.execute(spending))
