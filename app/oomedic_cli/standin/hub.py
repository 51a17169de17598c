"""The stand-in as a whole: its repositories, its accounts, its webhook and its two servers."""

import http.client
import itertools
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from oomedic.errors import InputError
from oomedic_cli.standin import site
from oomedic_cli.standin.accounts import Accounts, App
from oomedic_cli.standin.bare import GitError, run_git
from oomedic_cli.standin.faults import Faults
from oomedic_cli.standin.repository import Repository
from oomedic_cli.standin.server import Request, Response, Server
from oomedic_cli.standin.state import Delivery, Exchange, now

_PERMISSIONS = ("actions", "contents", "issues", "pull_requests")
_EVENTS = ("issue_comment", "pull_request", "push", "workflow_job")
_LINK_SECONDS = 60


class StandIn:
    """Serves from the moment it is made. All but the git repositories is kept in memory."""

    def __init__(self, root: Path, port: int = 0) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root.resolve()
        self.started = now()
        self.accounts = Accounts()
        self.token = self.accounts.token
        self.faults = Faults()
        self.repositories: dict[str, Repository] = {}
        self.deliveries: list[Delivery] = []
        self.exchanges: list[Exchange] = []
        # Credentials that reached the storage host, which is not GitHub's.
        self.leaks: list[str] = []
        # Takes the place of the webhook's URL, and returns the status.
        self.on_delivery: Callable[[Delivery], int] | None = None
        # Manifests that wait to be turned into Apps, by their code.
        self.manifests: dict[str, dict[str, Any]] = {}
        self._webhook: tuple[str, str] | None = None
        self._ids = itertools.count(1000)
        self._links: dict[str, tuple[Path, float]] = {}
        self._lock = threading.RLock()
        self._depth = 0
        self._outbox: list[Delivery] = []
        try:
            self._site = Server(port, lambda request: site.respond(self, request))
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
        self._storage = Server(0, self._serve_stored)
        self.url = self._site.url
        self.api_url = f"{self.url}/api/v3"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.faults.clear()
        self._site.stop()
        self._storage.stop()

    @property
    def app(self) -> App:
        with self._lock:
            if not self.accounts.apps:
                permissions = dict.fromkeys(_PERMISSIONS, "write") | {"metadata": "read"}
                self.accounts.apps.append(App(self.next_id(), "oomedic", permissions, [*_EVENTS]))
            return self.accounts.apps[0]

    def environment(self, app: bool = False) -> dict[str, str]:
        """The variables that point the service here."""
        credentials = {"OOMEDIC_GITHUB_TOKEN": self.token}
        if app:
            credentials = {
                "OOMEDIC_GITHUB_APP_ID": str(self.app.id),
                "OOMEDIC_GITHUB_APP_KEY": self.app.private_key,
            }
        return {"OOMEDIC_GITHUB_API_URL": self.api_url, **credentials}

    def expire_tokens(self) -> None:
        self.accounts.expire_tokens()

    def add_repository(
        self, full_name: str, source: Path, private: bool = False, drafts: bool = True
    ) -> Repository:
        """Takes a copy of a local git repository, with all its branches."""
        owner, _, name = full_name.partition("/")
        if not owner or not name or "/" in name or ".." in full_name:
            raise InputError(f"{full_name!r} is not a repository's name; write it as owner/name")
        path = self.root / owner / f"{name}.git"
        try:
            settings = ("-c", "uploadpack.allowAnySHA1InWant=true", "-c", "gc.auto=0")
            run_git("clone", "--quiet", "--bare", "--template=", *settings, "--", source, path)
            repo = Repository(self, full_name, path)
        except GitError as error:
            raise InputError(f"cannot copy the git repository {source}: {error}") from None
        repo.private, repo.drafts = private, drafts
        self.repositories[full_name.lower()] = repo
        return repo

    def repository(self, full_name: str) -> Repository:
        return self.repositories[full_name.lower()]

    def set_webhook(self, url: str, secret: str) -> None:
        self._webhook = (url, secret)

    def send(self, delivery: Delivery) -> int:
        """One attempt, as on GitHub. Sending it again is a redelivery. 0 if nothing answered."""
        if delivery.attempted:
            delivery = replace(delivery, id=self.next_id(), redelivery=True, status_code=0)
            self.deliveries.append(delivery)
        delivery.attempted, delivery.delivered_at = True, now()
        if self.on_delivery:
            delivery.status_code = self.on_delivery(delivery)
        elif self._webhook:
            delivery.status_code = _post(delivery, *self._webhook)
        return delivery.status_code

    def next_id(self) -> int:
        return next(self._ids)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """One act at a time. Its webhooks go out afterwards, so that a receiver can call back."""
        due: list[Delivery] = []
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    due, self._outbox = self._outbox, []
        for delivery in due:
            self.send(delivery)

    def emit(self, event: str, payload: dict[str, Any], send: bool = True) -> Delivery:
        if self.accounts.apps:
            payload |= {"installation": {"id": self.accounts.apps[-1].id}}
        delivery = Delivery(self.next_id(), str(uuid.uuid4()), event, payload)
        self.deliveries.append(delivery)
        if send:
            self.send_afterwards(delivery)
        return delivery

    def send_afterwards(self, delivery: Delivery) -> None:
        self._outbox.append(delivery)

    def redirect_to(self, file: Path) -> Response:
        """Logs and artifacts are on another origin, behind a link that lasts a minute."""
        key = f"/blobs/{secrets.token_hex(16)}"
        self._links[key] = (file, time.time() + _LINK_SECONDS)
        return Response(302, headers={"location": f"{self._storage.url}{key}"})

    def _serve_stored(self, request: Request) -> Response | None:
        sent = [request.headers[n] for n in ("authorization", "cookie") if n in request.headers]
        self.leaks += sent
        file, until = self._links.get(request.path, (self.root, 0))
        if sent or until < time.time():
            return Response(403, b"<Error><Code>AuthenticationFailed</Code></Error>")
        return self.faults.around(request, lambda: Response(200, file))


def _post(delivery: Delivery, url: str, secret: str) -> int:
    # http.client takes no proxy from the environment, and costs nothing to set up.
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(parts.netloc, timeout=30)) as connection:
            connection.request("POST", parts.path, delivery.body, delivery.headers(secret))
            return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return 0
