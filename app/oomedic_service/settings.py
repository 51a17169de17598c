"""The service's settings, read from `OOMEDIC_*` environment variables."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import (
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from oomedic.errors import InputError
from oomedic.sizes import parse_size
from oomedic_service.variables import PREFIX, read_variables

# In `home`. It holds variables that the environment does not set.
ENV_FILE = "oomedic.env"
_DEFAULT_HOME = Path("~/.local/share/oomedic")
_REPOSITORY = re.compile(r"[\w-][\w.-]*/(?!\.+$)[\w.-]+", re.ASCII)


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return value


def _split_command(value: Any) -> Any:
    return tuple(shlex.split(value)) if isinstance(value, str) else value


def _read_size(value: Any) -> Any:
    try:
        return parse_size(value) if isinstance(value, str) else value
    except InputError as error:
        raise ValueError(str(error)) from None


def _read_bytes(value: Any) -> Any:
    """The variable's name gives the unit of a bare number."""
    return _read_size(f"{value}B" if isinstance(value, str) and value.isdecimal() else value)


def _read_url(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"https?://[^/\s]+\S*", value.strip()):
        raise ValueError("must be an address that starts with http:// or https://")
    try:
        AnyHttpUrl(value.strip())
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None
    return value.strip().rstrip("/")


_List = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
_Command = Annotated[tuple[str, ...], BeforeValidator(_split_command)]
_Url = Annotated[str, BeforeValidator(_read_url)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True
    )

    home: Path = _DEFAULT_HOME
    # Unset: SQLite files under `home`. Use `database` and `broker` for the address in force.
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    # Lets several installations share one Redis.
    broker_prefix: str = "oomedic:"
    repositories: _List = ()
    # Where people reach the dashboard, for links in pull requests.
    public_url: _Url | None = None
    dry_run: bool = False
    webhook_secret: SecretStr | None = None
    dashboard_token: SecretStr | None = None

    github_api_url: _Url = "https://api.github.com"
    github_token: SecretStr | None = None
    github_app_id: str | None = None
    # The key in PEM form, or the path of its file. Use `github_app_pem()`.
    github_app_key: SecretStr | None = None

    jenkins_secret: SecretStr | None = None
    jenkins_url: _Url | None = None
    jenkins_user: str | None = None
    jenkins_token: SecretStr | None = None
    buildkite_secret: SecretStr | None = None
    buildkite_api_url: _Url = "https://api.buildkite.com"
    buildkite_token: SecretStr | None = None
    # For `POST /api/failures`.
    api_secret: SecretStr | None = None
    # How much of a CI log is read, and how long one that is not there yet is waited for.
    max_log_bytes: Annotated[int, BeforeValidator(_read_bytes)] = 4 * 2**30
    log_wait_seconds: float = Field(600, ge=0)

    # How long a dispatched workflow may wait for one of GitHub Actions' runners.
    actions_wait_seconds: float = Field(6 * 3600, ge=0)

    # A runner's.
    runner_name: str | None = None
    tags: _List = ()
    memory_limit: Annotated[int | None, BeforeValidator(_read_size)] = None
    devices: _List = ()
    wrapper: _Command = ()
    setup: _Command = ()
    pass_env: _List = ()
    fixer: _Command = ()
    fixer_env: _List = ()
    fixer_minutes: float = Field(30, gt=0)
    # "always": a runner that cannot hide the service's secrets from trials runs none.
    hide_secrets: Literal["always", "if-possible", "never"] = "always"
    # More files and folders that trials may not read.
    hidden_paths: _List = ()
    idle_wait_seconds: float = Field(600, ge=0)

    # Work.
    concurrency: int = Field(4, ge=1, le=64)
    lease_seconds: float = Field(60, ge=1)
    max_attempts: int = Field(8, ge=1)
    retry_seconds: float = Field(5, gt=0)
    shutdown_seconds: float = Field(25, ge=0)

    keep_deliveries_days: float = Field(14, gt=0)
    keep_logs_days: float = Field(30, gt=0)
    keep_evidence_days: float = Field(90, gt=0)
    keep_mirrors_days: float = Field(30, gt=0)

    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A secret that was read from a file ends in a newline. A blank one is not set."""
        trimmed = {k: v.strip() if isinstance(v, str) else v for k, v in given.items()}
        return {name: value for name, value in trimmed.items() if value != ""}

    @field_validator("runner_name")
    @classmethod
    def _plain_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
            raise ValueError("a name is up to 100 letters, digits, '.', '_' and '-'")
        return name

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("repositories")
    @classmethod
    def _owner_and_name(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(_REPOSITORY.fullmatch(name) for name in names):
            raise ValueError("write each as owner/name, with commas between them")
        # GitHub ignores letter case.
        return tuple({name.lower(): name for name in names}.values())

    @field_validator("log_format", "log_level", "hide_secrets", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home / 'oomedic.db'}"

    @property
    def broker(self) -> str:
        if self.broker_url:
            return self.broker_url.get_secret_value()
        return f"sqla+sqlite:///{self.home / 'broker.db'}"

    @property
    def on_sqlite(self) -> bool:
        return self.database.startswith("sqlite")

    def watched(self, repository: str) -> str | None:
        """The repository's name as configured, since GitHub ignores case. None if not watched."""
        return next((n for n in self.repositories if n.lower() == repository.lower()), None)

    def github_app_pem(self) -> str | None:
        if self.github_app_key is None:
            return None
        key = self.github_app_key.get_secret_value()
        if "-----BEGIN" in key:
            return key.replace("\\n", "\n")
        try:
            return Path(key).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError):
            raise InputError(
                "OOMEDIC_GITHUB_APP_KEY is neither a PEM key nor the path of a readable file"
            ) from None

    def check_app_key(self) -> None:
        if (pem := self.github_app_pem()) is not None:
            try:
                load_pem_private_key(pem.encode(), None)
            except (ValueError, TypeError, UnsupportedAlgorithm):
                raise InputError(
                    "OOMEDIC_GITHUB_APP_KEY is not a whole, unencrypted private key in PEM form"
                ) from None

    def secrets(self) -> tuple[str, ...]:
        """Every value that must not appear in a log or in evidence."""
        found = [value.get_secret_value() for _, value in self if isinstance(value, SecretStr)]
        # Alone, a short password is too like an ordinary word to be masked.
        passwords = (re.search(r"://[^/@:]*:([^/]{12,})@", value) for value in found)
        return (*found, *(password[1] for password in passwords if password))

    def require(self, *fields: str, github: bool = False) -> None:
        """Raises one error that names every variable that is missing."""
        missing = [PREFIX + name.upper() for name in fields if not getattr(self, name)]
        if github and bool(self.github_app_id) != bool(self.github_app_key):
            missing.append(f"{PREFIX}GITHUB_APP_{'KEY' if self.github_app_id else 'ID'}")
        elif github and not (self.github_app_id or self.github_token):
            missing.append(
                "OOMEDIC_GITHUB_TOKEN (or OOMEDIC_GITHUB_APP_ID and OOMEDIC_GITHUB_APP_KEY)"
            )
        if missing:
            raise InputError(f"not set in the environment: {', '.join(missing)}")


def load_settings(**overrides: Any) -> Settings:
    """The environment's settings. An override that is None leaves the variable in force."""
    given = {name: value for name, value in overrides.items() if value is not None}
    home = given.get("home") or os.environ.get("OOMEDIC_HOME", "").strip() or _DEFAULT_HOME
    fields = {PREFIX + name.upper(): name for name in Settings.model_fields}
    variables = read_variables(Path(home).expanduser() / ENV_FILE, fields)
    try:
        return Settings(**{fields[name]: value for name, value in variables.items()} | given)
    except ValidationError as error:
        faults = (
            f"{PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InputError("; ".join(faults)) from None
