"""`doctor`'s checks of the service's own parts."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from oomedic.config import Config
from oomedic.errors import InputError, OomedicError
from oomedic_cli.onboarding.check_github import check_github
from oomedic_cli.onboarding.checkup import Check
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.context import Context
from oomedic_service.scheduling.placement import place_of
from oomedic_service.settings import ENV_FILE, Settings
from oomedic_service.store.migrate import schema_is_current
from oomedic_service.store.models import Delivery
from oomedic_service.store.runners import covers, live_runners
from oomedic_service.web.views.runners import read_fleet
from oomedic_worker.fleet.broker import check_broker

_SHORTEST_TOKEN = 16
_OF_THE_SERVICE = (
    *("repositories", "webhook_secret", "dashboard_token", "github_token", "github_app_id"),
    *("database_url", "broker_url", "tags"),
)


def has_service(settings: Settings) -> bool:
    """Returns whether anybody has begun to set the service up here."""
    return any(getattr(settings, name) for name in _OF_THE_SERVICE)


def check_service(settings: Settings, *, as_runner: bool) -> Iterator[Check]:
    yield _settings(settings, as_runner)
    try:
        context = Context(settings)
    except InputError as error:
        yield Check("database", "failed", f"{error}.", "Correct it, or unset it to use SQLite.")
        return
    with closing(context):
        configs: dict[str, Config] = {}
        yield from check_github(context, configs)
        database, is_ready = _database(context)
        yield database
        yield _broker(settings)
        if is_ready:
            with context.session() as session:
                yield from _runners(session, configs)
                yield _deliveries(session)
        elif database.state == "ok":
            yield Check(
                "runners", "warning", "The service has not run yet.", "Run `oomedic serve`."
            )
        else:
            yield Check("runners", "skipped", "They are known from the database.")


def _settings(settings: Settings, as_runner: bool) -> Check:
    file = settings.home / ENV_FILE
    try:
        settings.require(
            *(() if as_runner else ("webhook_secret", "dashboard_token", "repositories"))
        )
    except InputError as error:
        mend = f"Run `oomedic connect`, or set them in the environment or in {file}."
        return Check("settings", "failed", f"{error}.", mend)
    for system in SYSTEMS.values():
        if getattr(settings, system.secret_setting) and (lacking := system.lacks(settings)):
            detail = f"{system.name.title()}'s webhooks are taken, but its logs cannot be fetched."
            return Check("settings", "failed", detail, f"Set {' and '.join(lacking)}.")
    token = settings.dashboard_token
    if token and len(token.get_secret_value()) < _SHORTEST_TOKEN:
        mend = "Set OOMEDIC_DASHBOARD_TOKEN to the output of `openssl rand -hex 24`."
        return Check("settings", "warning", "The dashboard token is short enough to guess.", mend)
    home = settings.home
    if home.is_dir() and home.stat().st_mode & 0o011:
        for path in (file, *home.glob("*.pem"), *home.glob("*.db*")):
            if path.exists() and path.stat().st_mode & 0o077:
                mend = f"Run `chmod 700 {home}`, as `serve` and `worker` do if the folder is yours."
                return Check("settings", "failed", f"Others can read {path}.", mend)
    return Check("settings", "ok", f"All that is needed is set. Data is in {settings.home}.")


def _database(context: Context) -> tuple[Check, bool]:
    """Also whether its tables can be read. It makes no file and migrates nothing."""
    database = context.database
    file = Path(database.engine.url.database or "").absolute()
    if database.on_sqlite and not os.access(file, os.W_OK):
        nearest = next(path for path in (file, *file.parents) if os.access(path, os.F_OK))
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            return Check("database", "ok", f"`oomedic serve` will make {file}."), False
        mend = "Set OOMEDIC_HOME to a folder that this user can write in."
        return Check("database", "failed", f"{file} cannot be written.", mend), False
    try:
        is_current = schema_is_current(database)
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        mend = (
            "Check that the server runs, and the host, name and password in OOMEDIC_DATABASE_URL."
        )
        if database.on_sqlite:
            mend = "Restore the file from a back-up, or move it away to start afresh."
        return Check("database", "failed", f"{database}: {cause}.", mend), False
    if not is_current:
        mend = "Run `oomedic serve`, which migrates. If a newer oomedic made it, upgrade this one."
        return Check("database", "warning", f"{database} lacks this version's schema.", mend), False
    return Check("database", "ok", f"{database} answers, and its schema is current."), True


def _broker(settings: Settings) -> Check:
    if not settings.broker_url and not settings.home.is_dir():
        return Check("broker", "ok", f"`oomedic serve` will make it in {settings.home}.")
    try:
        check_broker(settings)
    except OomedicError as error:
        mend = "Start Redis and check OOMEDIC_BROKER_URL, or unset that for a single machine."
        return Check("broker", "failed", f"{str(error).rstrip('.')}.", mend)
    return Check("broker", "ok", "It answers.")


def _runners(session: Session, configs: Mapping[str, Config]) -> Iterator[Check]:
    fleet, live = read_fleet(session), live_runners(session)
    if fleet.stalled:
        mend = "Run `oomedic serve` without --no-worker, or `oomedic worker` without tags."
        yield Check("runners", "failed", "Nobody is doing the service's own work.", mend)
    places = [place_of(platform) for config in configs.values() for platform in config.platforms]
    wanted = {place.tag for place in places if place.runner == "worker"}
    wanted |= {queue.tag for queue in fleet.queues if queue.runners is not None}
    if unserved := [tag for tag in sorted(wanted) if not any(covers(r, tag) for r in live)]:
        flags = " ".join(f"--tag {tag}" for tag in (unserved[0] or "gpu").split(","))
        detail = f"No runner is online for: {'; '.join(tag or 'any tag' for tag in unserved)}."
        yield Check(
            "runners", "warning", detail, f"On each kind of machine: oomedic worker {flags}"
        )
    elif live:
        yield Check("runners", "ok", f"Online: {', '.join(runner.name for runner in live)}.")
    elif places:
        yield Check("runners", "skipped", "GitHub shows its Actions runners only to an admin.")
    else:
        mend = "Run `oomedic serve` on a GPU machine, or `oomedic worker --tag LABEL` on each."
        yield Check("runners", "warning", "No runner is online.", mend)


def _deliveries(session: Session) -> Check:
    newest = session.scalar(select(Delivery).order_by(Delivery.id.desc()).limit(1))
    if newest is None:
        mend = "Push a commit, or let a CI job end. If none arrives, check the webhook's URL."
        return Check("webhooks", "warning", "No delivery is stored yet.", mend)
    return Check("webhooks", "ok", f"The last came at {newest.received_at:%Y-%m-%d %H:%M} UTC.")
