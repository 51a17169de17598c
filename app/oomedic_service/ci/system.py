"""What the service needs of a CI system. One is a file in `systems/` that defines `SYSTEM`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import SecretStr

from oomedic.logs.finding import LogReading
from oomedic_service.ci import signatures
from oomedic_service.ci.download import Server, Unreadable
from oomedic_service.ci.events import Checkout, Event, FailedBuild, FailedJob, Skipped
from oomedic_service.github import Repo
from oomedic_service.settings import Settings

Headers = Mapping[str, str]
# Scans one log, within the limits of size and with the repository's rules.
Scanner = Callable[[Iterable[bytes]], LogReading]


class BadDelivery(Exception):
    """The sender knows the secret, and what it sent cannot be used. The text says why."""


@dataclass(frozen=True)
class Access:
    """What a system's methods may reach. Payloads give paths below these, and never a host."""

    settings: Settings
    repo: Repo


class CiSystem:
    """A system called NAME has the settings OOMEDIC_NAME_SECRET, _URL, _USER and _TOKEN."""

    name: str
    # What Deliveries calls its webhooks.
    event = "job"
    # The headers that can prove knowledge of the secret.
    proofs: tuple[str, ...] = ("authorization",)
    # The settings without which no log can be fetched.
    needs: tuple[str, ...] = ()

    @property
    def route(self) -> str:
        return f"/webhooks/{self.name}"

    @property
    def secret_setting(self) -> str:
        return f"{self.name}_secret"

    def verify(self, secret: str, headers: Headers, body: bytes) -> bool:
        return signatures.token_shown(secret, headers)

    def identify(self, headers: Headers) -> tuple[str, str | None]:
        """Returns the event's name, and the delivery's id if the sender gives one."""
        return self.event, None

    def parse(self, event: str, body: bytes) -> Event | Skipped:
        """Raises ValidationError if the body lacks what is needed of it."""
        raise NotImplementedError

    def read(self, access: Access, job: FailedJob, scan: Scanner) -> LogReading:
        """Scans the job's log. Raises `NotYet` or `Unreadable`."""
        raise NotImplementedError

    def green_commits(self, access: Access, job: FailedJob, branch: str) -> Iterable[str]:
        """Returns the commits on which the same job passed, newest first."""
        return ()

    def checkouts(self, settings: Settings, build: FailedBuild) -> Sequence[Checkout]:
        """Returns what a build may have tested, for a system whose webhook does not say."""
        return ()

    def missed(
        self, settings: Settings, heard: FailedJob, since: datetime
    ) -> Iterable[FailedJob | FailedBuild]:
        """Returns the failures since then in the pipeline of a job that was heard of."""
        return ()

    def lacks(self, settings: Settings) -> list[str]:
        """Returns the variables in `needs` that are not set."""
        return [f"OOMEDIC_{name.upper()}" for name in self.needs if not getattr(settings, name)]

    def server(self, settings: Settings, usual_url: str = "") -> Server:
        """Returns the system's API. Its token is a user's password, or else a bearer token."""
        if lacking := self.lacks(settings):
            raise Unreadable(f"{lacking[0]} is not set")
        url, user = (getattr(settings, f"{self.name}_{key}", None) for key in ("url", "user"))
        token: SecretStr | None = getattr(settings, f"{self.name}_token")
        return Server(self.name.title(), url or usual_url, user, token)
