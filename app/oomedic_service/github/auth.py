"""Who the service is to GitHub: an App with short-lived tokens, or the owner of one token."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from oomedic_service.github.errors import NoAccess, NotFound, Refused
from oomedic_service.github.records import Installation
from oomedic_service.github.transport import Transport

APP_EVENTS = ("workflow_job", "issue_comment", "pull_request", "push")
_RENEW_BEFORE = timedelta(minutes=5)

_T = TypeVar("_T")


def app_permissions(dispatch: bool = False) -> dict[str, str]:
    """The least that the App needs. `dispatch` is for runners that are GitHub Actions jobs."""
    return {
        "metadata": "read",
        "actions": "write" if dispatch else "read",
        "contents": "write",
        "pull_requests": "write",
        "issues": "write",
    }


class Credentials:
    def __init__(
        self, transport: Transport, token: str | None, app_id: str | None, private_key: str | None
    ) -> None:
        self._transport = transport
        self._token = token.strip() if token else None
        self._app = (app_id, private_key) if app_id and private_key else None
        self._minted: dict[str, tuple[str, datetime]] = {}

    @property
    def is_app(self) -> bool:
        return self._app is not None

    def as_app(self, verb: str, path: str, **options: Any) -> tuple[dict[str, str], Any]:
        try:
            return self._transport.request(verb, path, token=self._jwt(), scope="app", **options)
        except Refused as error:
            if error.status == 401:
                raise NoAccess(f"check the App's id, its key and this clock: {error}") from error
            raise

    def use(self, repository: str | None, call: Callable[[str, str], _T]) -> _T:
        """Calls `call(token, scope)`. After a 401 nothing was written, so it is safe to repeat."""
        scope = repository.partition("/")[0].lower() if self._app and repository else "token"
        try:
            return call(self._current(repository), scope)
        except Refused as error:
            if error.status == 403:  # a new token will have what a person grants meanwhile
                self._minted.pop(repository or "", None)
            if error.status != 401:
                raise
            if not self._minted.pop(repository or "", None):
                raise NoAccess("GitHub does not accept OOMEDIC_GITHUB_TOKEN") from error
        try:
            return call(self._current(repository), scope)
        except Refused as error:
            if error.status == 401:
                raise NoAccess("GitHub does not accept the App's new token") from error
            raise

    def installation(self, repository: str) -> Installation:
        try:
            _, answer = self.as_app("GET", f"/repos/{repository}/installation")
        except NotFound:
            raise NoAccess(f"the GitHub App is not installed on {repository}") from None
        return Installation.model_validate(answer)

    def git_token(self, repository: str) -> str:
        """New, so that it outlasts a long fetch, and for an App able only to read."""
        if self._app:
            return self._mint(repository, {"contents": "read", "metadata": "read"})[0]
        return self._current(repository)

    def _current(self, repository: str | None) -> str:
        if self._app and repository:
            minted = self._minted.get(repository)
            if not minted or minted[1] - _RENEW_BEFORE < datetime.now(UTC):
                minted = self._minted[repository] = self._mint(repository, app_permissions(True))
            return minted[0]
        if not self._token:
            raise NoAccess("no GitHub credentials: set an App's id and key, or a token")
        return self._token

    def _mint(self, repository: str, wanted: dict[str, str]) -> tuple[str, datetime]:
        installation = self.installation(repository)
        # Asking for more than was granted is an error.
        permissions = {
            name: "read" if installation.permissions[name] == "read" else level
            for name, level in wanted.items()
            if name in installation.permissions
        }
        body = {"repositories": [repository.partition("/")[2]], "permissions": permissions}
        path = f"/app/installations/{installation.id}/access_tokens"
        try:
            _, answer = self.as_app("POST", path, body=body)
        except Refused as error:
            raise NoAccess(f"the GitHub App cannot act on {repository}: {error}") from error
        return answer["token"], datetime.fromisoformat(answer["expires_at"])

    def _jwt(self) -> str:
        from github import Auth
        from jwt import PyJWTError

        if not self._app:
            raise NoAccess("this needs a GitHub App, and only a token is set")
        try:
            return Auth.AppAuth(*self._app).create_jwt()
        except (PyJWTError, ValueError, TypeError, AttributeError):
            raise NoAccess("the GitHub App's private key is not an RSA key in PEM form") from None
