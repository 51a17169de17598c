"""Makes a runner from the service's settings, and finds where its secrets are kept."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl

from oomedic_service.settings import ENV_FILE, Settings
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import why_exposed

_USUAL_PLACES = ("/etc/oomedic", "~/.pgpass", "~/.pg_service.conf", "~/.postgresql")
_KEY_OPTIONS = ("passfile", "sslkey", "ssl_keyfile")


def runner_from(settings: Settings) -> Runner:
    return Runner(
        memory_limit_bytes=settings.memory_limit,
        devices=settings.devices,
        wrapper=settings.wrapper,
        setup=settings.setup,
        pass_env=settings.pass_env,
        fixer=settings.fixer,
        fixer_env=settings.fixer_env,
        fixer_minutes=settings.fixer_minutes,
        idle_wait_seconds=settings.idle_wait_seconds,
        hide_secrets=settings.hide_secrets,
        hidden=_hidden(settings),
        secrets=settings.secrets(),
    )


def guard_local(runner: Runner, settings: Settings) -> Runner:
    """Returns a person's own runner, hiding what it can of a service on the same machine."""
    hiding = "never" if settings.hide_secrets == "never" else "if-possible"
    guards = {"hide_secrets": hiding, "hidden": _hidden(settings), "secrets": settings.secrets()}
    return runner.model_copy(update=guards)


def why_no_trials(settings: Settings) -> str | None:
    """Returns why a worker with these settings would run no trial, or None if it would."""
    return why_exposed(runner_from(settings)) if settings.hide_secrets == "always" else None


def _hidden(settings: Settings) -> tuple[Path, ...]:
    named = (Path(name).expanduser().absolute() for name in _named_files(settings))
    # Such a file may be what the shell read its variables from. A folder is a Python environment.
    beside = filter(Path.is_file, (*Path.cwd().glob("*.env"), *Path.cwd().glob(".env.*")))
    # The settings file may be a link to elsewhere.
    return (settings.home, settings.home / ENV_FILE, *named, *beside)


def _named_files(settings: Settings) -> Iterator[str]:
    yield from (*_USUAL_PLACES, *settings.hidden_paths)
    key = settings.github_app_key and settings.github_app_key.get_secret_value()
    if key and "-----BEGIN" not in key:
        yield key
    for url in (settings.database, settings.broker):
        address, _, options = url.partition("?")
        yield from (value for name, value in parse_qsl(options) if name in _KEY_OPTIONS)
        scheme, _, file = address.partition(":///")
        if "sqlite" in scheme and file:
            yield from (file + ending for ending in ("", "-wal", "-shm", "-journal"))
