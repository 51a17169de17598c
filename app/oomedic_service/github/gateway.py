"""The way in to GitHub, github.com or Enterprise Server. Making one touches no network."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from oomedic.errors import InputError
from oomedic_service.github.auth import Credentials
from oomedic_service.github.records import AppInfo, Identity, MissedDelivery, NewApp
from oomedic_service.github.repository import Repo
from oomedic_service.github.transport import Transport

_FULL_NAME = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)
_NEXT_PAGE = re.compile(r'<([^>]+)>; rel="next"')
_DELIVERY_PAGES = 200


def web_url(api_url: str) -> str:
    """Where people browse the GitHub whose API is at `api_url`."""
    url = api_url.rstrip("/")
    if url.endswith("/api/v3"):
        return url.removesuffix("/api/v3")
    return url.replace("://api.", "://", 1)


class GitHub:
    def __init__(
        self,
        api_url: str,
        *,
        token: str | None = None,
        app_id: str | int | None = None,
        private_key: str | None = None,
    ) -> None:
        if urlsplit(api_url).scheme not in ("http", "https") or not urlsplit(api_url).hostname:
            raise InputError(f"GitHub's API URL must start with https://, and is {api_url!r}")
        self._transport = Transport(api_url)
        app = str(app_id) if app_id else None
        self._credentials = Credentials(self._transport, token, app, private_key)
        self._identity: Identity | None = None
        self.api_url = self._transport.api_url
        self.web_url = web_url(api_url)

    @property
    def is_app(self) -> bool:
        return self._credentials.is_app

    def repository(self, full_name: str) -> Repo:
        if not _FULL_NAME.fullmatch(full_name):
            raise InputError(f"{full_name!r} is not a repository's name; write it as owner/name")
        return Repo(full_name, self._transport, self._credentials, self.identity, self.web_url)

    def identity(self) -> Identity:
        """The author of what the service writes. An App's `id` is the App's, not its bot user's."""
        if self._identity is None and self.is_app:
            app = self.app()
            self._identity = Identity(login=f"{app.slug}[bot]", id=app.id, is_app=True)
        elif self._identity is None:
            _, user = self._credentials.use(
                None,
                lambda token, scope: self._transport.request(
                    "GET", "/user", token=token, scope=scope
                ),
            )
            self._identity = Identity.model_validate(user)
        return self._identity

    def app(self) -> AppInfo:
        return AppInfo.model_validate(self._credentials.as_app("GET", "/app")[1])

    def missed_deliveries(self, since: datetime) -> list[MissedDelivery]:
        """Those of which no attempt got a 2xx, oldest first. Only an App can ask."""
        missed: dict[str, MissedDelivery] = {}
        arrived = set()
        cursor = None
        for _ in range(_DELIVERY_PAGES if self.is_app else 0):
            headers, page = self._credentials.as_app(
                "GET", "/app/hook/deliveries", params={"per_page": 100, "cursor": cursor}
            )
            recent = [
                attempt
                for attempt in page
                if datetime.fromisoformat(attempt["delivered_at"]).timestamp()
                >= int(since.timestamp())
            ]
            for attempt in recent:
                if 200 <= attempt["status_code"] < 300:
                    arrived.add(attempt["guid"])
                else:
                    missed[attempt["guid"]] = MissedDelivery.model_validate(attempt)
            link = _NEXT_PAGE.search(headers.get("link", ""))
            if not link or len(recent) < len(page):
                break
            cursor = parse_qs(urlsplit(link[1]).query)["cursor"][0]
        return [delivery for guid, delivery in reversed(missed.items()) if guid not in arrived]

    def delivery_payload(self, delivery_id: int) -> dict[str, Any]:
        _, delivery = self._credentials.as_app("GET", f"/app/hook/deliveries/{delivery_id}")
        return dict(delivery["request"]["payload"] or {})

    def new_app_url(self, organization: str | None = None) -> str:
        """Where a browser posts an App's manifest."""
        owner = f"/organizations/{quote(organization, safe='')}" if organization else ""
        return f"{self.web_url}{owner}/settings/apps/new"

    def convert_manifest(self, code: str) -> NewApp:
        path = f"/app-manifests/{quote(code, safe='')}/conversions"
        _, app = self._transport.request("POST", path, token=None, scope="anonymous")
        return NewApp.model_validate(app)

    def pace(self) -> None:
        """Call before a run of writes. Raises `Unavailable` if the last minute had many."""
        self._transport.pace()

    def close(self) -> None:
        self._transport.close()
