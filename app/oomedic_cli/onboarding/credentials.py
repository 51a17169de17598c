"""Keeps a new App's credentials where the service reads them, for this user's eyes only."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from dotenv import set_key

from oomedic.errors import InputError
from oomedic_service.github.records import NewApp
from oomedic_service.home import make_private_home
from oomedic_service.settings import ENV_FILE, Settings
from oomedic_service.variables import read_file, read_text


def check_writable(home: Path) -> None:
    """GitHub hands the key over once, so this is found out before it is asked."""
    make_private_home(home)
    try:
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise InputError(f"cannot write in OOMEDIC_HOME, {home}: {error.strerror}") from None


def backup_of(home: Path, app: NewApp) -> Path:
    return home / f"{ENV_FILE}.before-app-{app.id}"


def save_app(settings: Settings, app: NewApp) -> list[str]:
    """Returns the saved variables that this environment overrides with something else."""
    # Named by the App, so that no other App's key is replaced.
    key = settings.home / f"github-app-{app.id}.pem"
    token = settings.dashboard_token
    file = settings.home / ENV_FILE
    # The environment may hide the file's list, whose repositories stay all the same.
    saved = {name.upper(): value for name, value in read_file(file).items()}
    listed = (name.strip() for name in saved.get("OOMEDIC_REPOSITORIES", "").split(","))
    unseen = [name for name in listed if name and not settings.watched(name)]
    variables = {
        "OOMEDIC_GITHUB_API_URL": settings.github_api_url,
        "OOMEDIC_GITHUB_APP_ID": str(app.id),
        "OOMEDIC_GITHUB_APP_KEY": str(key),
        "OOMEDIC_WEBHOOK_SECRET": app.webhook_secret or secrets.token_hex(20),
        "OOMEDIC_DASHBOARD_TOKEN": token.get_secret_value() if token else secrets.token_urlsafe(32),
        "OOMEDIC_REPOSITORIES": ",".join([*settings.repositories, *unseen]),
        "OOMEDIC_PUBLIC_URL": settings.public_url or "",
    }
    _replace(key, app.pem, {})
    if text := read_text(file):
        _replace(backup_of(settings.home, app), text, {})
    _replace(file, text, variables)
    return [name for name, value in variables.items() if (os.environ.get(name) or value) != value]


def _replace(path: Path, text: str, variables: Mapping[str, str]) -> None:
    # The folder is private, so the draft is unreadable to others whatever its own mode.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8", errors="replace")
        for name, value in variables.items():
            set_key(draft, name, value)
        draft.chmod(0o600)
        draft.replace(path)
