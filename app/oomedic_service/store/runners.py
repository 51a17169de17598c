"""Which runners there are, and what each can take."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic_service.queue.work import split_tags
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import RunnerRow


def live_runners(session: Session) -> list[RunnerRow]:
    alive = select(RunnerRow).where(RunnerRow.alive_until > Clock(0)).order_by(RunnerRow.name)
    return list(session.scalars(alive))


def covers(runner: RunnerRow, tags: str | Iterable[str]) -> bool:
    if runner.refusal:
        return False
    return runner.any_tag or split_tags(tags) <= split_tags(runner.tags)
