"""The watched repositories: their budgets, and what keeps the service from working on them."""

from pydantic import Field, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.config.service import Service
from oomedic_service.scheduling.budget import spent_seconds
from oomedic_service.settings import Settings
from oomedic_service.store.models import Repository
from oomedic_service.web.views.paging import View


class RepositorySummary(View):
    id: int | None = Field(description="Null until the service has first read the repository.")
    name: str
    dry_run: bool
    paused: str | None = Field(description="Why nothing can be done for it at present.")
    config_error: str | None


class Budget(RepositorySummary):
    gpu_seconds_per_day: float
    gpu_seconds_spent: float = Field(description="In the last 24 hours.")


def list_repositories(session: Session, settings: Settings) -> list[RepositorySummary]:
    return [_summary(name, row, settings) for name, row in _watched(session, settings)]


def list_budgets(session: Session, settings: Settings) -> list[Budget]:
    return [
        Budget(
            **dict(_summary(name, row, settings)),
            gpu_seconds_per_day=_service(row).gpu_hours_per_day * 3600,
            gpu_seconds_spent=spent_seconds(session, row.id) if row else 0,
        )
        for name, row in _watched(session, settings)
    ]


def _watched(session: Session, settings: Settings) -> list[tuple[str, Repository | None]]:
    rows = {row.full_name.lower(): row for row in session.scalars(select(Repository))}
    names = {name.lower(): name for name in settings.repositories}
    return [(name, rows.get(key)) for key, name in sorted(names.items())]


def _summary(name: str, row: Repository | None, settings: Settings) -> RepositorySummary:
    return RepositorySummary(
        id=row.id if row else None,
        name=name,
        dry_run=settings.dry_run or _service(row).dry_run,
        paused=row.paused if row else None,
        config_error=row.config_error if row else None,
    )


def _service(row: Repository | None) -> Service:
    try:
        return Service.model_validate((row.config or {}).get("service", {}) if row else {})
    except ValidationError:
        # Stored by a newer version, in the middle of an upgrade.
        return Service()
