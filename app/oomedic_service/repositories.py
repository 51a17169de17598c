"""A watched repository's row, with the config of its default branch."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.config import FILE_NAME, Config, parse_config
from oomedic.errors import InputError
from oomedic_service.context import Context
from oomedic_service.github import NoAccess, NotFound
from oomedic_service.queue.work import Claim, enqueue
from oomedic_service.settings import Settings
from oomedic_service.store.columns import now
from oomedic_service.store.database import upsert
from oomedic_service.store.models import Repository


def config_of(repository: Repository) -> Config:
    """The last config that could be read."""
    return Config.model_validate(repository.config or {})


def dry_run(settings: Settings, repository: Repository) -> bool:
    return settings.dry_run or config_of(repository).service.dry_run


def repository_row(session: Session, name: str) -> Repository:
    named = select(Repository).filter_by(full_name=name)
    if (known := session.scalar(named)) is not None:
        return known
    session.execute(upsert(session, Repository).values(full_name=name).on_conflict_do_nothing())
    return session.scalars(named).one()


def read_repository(context: Context, claim: Claim, name: str, since: datetime) -> Repository:
    """As GitHub had it at `since` or later, so that a burst of deliveries shares one reading."""
    with context.session() as session:
        known = session.scalar(select(Repository).filter_by(full_name=name))
    if known and known.config_read_at and known.config_read_at >= since:
        return known
    started = now()
    repo = context.github.repository(name)
    try:
        info = repo.info()
        content = repo.file(FILE_NAME, info.default_branch)
    except (NoAccess, NotFound) as error:
        with claim.transaction() as session:
            repository_row(session, name).paused = f"GitHub gives no access to it: {error}"
        raise
    with claim.transaction() as session:
        repository = repository_row(session, name)
        session.refresh(repository, with_for_update={"key_share": True})
        if repository.config_read_at and repository.config_read_at > started:
            return repository
        before = repository.config, repository.config_error
        repository.default_branch, repository.html_url = info.default_branch, info.html_url
        repository.config_read_at, repository.paused = started, None
        try:
            # Only what was written is kept, so that a new release's defaults apply.
            config = parse_config(content or b"").model_dump(mode="json", exclude_unset=True)
            repository.config, repository.config_error = config, None
        except InputError as error:
            repository.config_error = str(error)
        if known and before != (repository.config, repository.config_error):
            enqueue(session, "replan", repository.id)
    return repository
