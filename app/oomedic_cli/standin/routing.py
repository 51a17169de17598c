"""Routes, each with the access that GitHub asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

from oomedic_cli.standin.accounts import Caller, grants
from oomedic_cli.standin.repository import Repository
from oomedic_cli.standin.server import Rejection, Request, Response, answer, not_found, pattern

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

_T = TypeVar("_T")
Handler = Callable[..., Response]


@dataclass
class Call:
    """What a handler under a repository is given, before the path's parameters."""

    hub: "StandIn"
    request: Request
    repo: Repository
    login: str

    def page(
        self, items: Sequence[_T], shape: Callable[[_T], Any], key: str | None = None
    ) -> Response:
        query = self.request.query
        size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        shown = [shape(item) for item in items[(number - 1) * size : number * size]]
        response = answer({"total_count": len(items), key: shown} if key else shown)
        if number * size < len(items):
            following = urlencode(query | {"page": str(number + 1)})
            link = f"{self.hub.url}{quote(self.request.path)}?{following}"
            response.headers["link"] = f'<{link}>; rel="next"'
        return response


@dataclass
class _Route:
    method: str
    pattern: re.Pattern[str]
    handler: Handler
    # Under a repository: the App permissions, of which any one is enough.
    needs: tuple[str, ...]


class Routes:
    def __init__(self) -> None:
        self.routes: list[_Route] = []

    def on(self, method: str, template: str) -> Callable[[Handler], Handler]:
        """The handler gets the stand-in and the request, and checks access itself."""
        return self._add(method, template, ())

    def repo(self, method: str, template: str, *needs: str) -> Callable[[Handler], Handler]:
        """The handler gets a `Call`."""
        return self._add(method, "/repos/{owner}/{name}" + template, needs)

    def serve(self, hub: "StandIn", request: Request, path: str) -> Response | None:
        for route in self.routes:
            found = route.pattern.fullmatch(path) if route.method == request.method else None
            if not found:
                continue
            parts = found.groupdict()
            if not route.needs:
                return route.handler(hub, request, **parts)
            caller = hub.accounts.caller(request)
            repo = reach(hub, caller, f"{parts.pop('owner')}/{parts.pop('name')}")
            login = permit(
                caller, repo, route.needs, "read" if request.method == "GET" else "write"
            )
            with hub.acting():
                return route.handler(Call(hub, request, repo, login), **parts)
        return None

    def _add(
        self, method: str, template: str, needs: tuple[str, ...]
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.routes.append(_Route(method, pattern(template), handler, needs))
            return handler

        return add


def reach(hub: "StandIn", caller: Caller | None, full_name: str) -> Repository:
    """A private repository does not exist for those who may not see it."""
    repo = hub.repositories.get(full_name.lower())
    if repo is None or (repo.private and not _member(caller, repo)):
        raise not_found()
    return repo


def permit(caller: Caller | None, repo: Repository, needs: Sequence[str], level: str) -> str:
    if caller is None:
        if level == "write":
            raise Rejection(401, "Requires authentication")
        return ""
    if caller.app:
        allowed = any(grants(caller.permissions, name, level) for name in needs)
        if not allowed or (level == "write" and not _member(caller, repo)):
            raise Rejection(403, "Resource not accessible by integration")
    elif level == "write" and repo.permissions.get(caller.login) not in ("admin", "write"):
        raise Rejection(403, "Resource not accessible by personal access token")
    if level == "write" and repo.archived:
        raise Rejection(403, "Repository was archived so is read-only.")
    return caller.login


def _member(caller: Caller | None, repo: Repository) -> bool:
    if caller and caller.app:
        return caller.repositories is None or repo.name.lower() in caller.repositories
    return caller is not None and caller.login in repo.permissions
