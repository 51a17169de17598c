"""Sends each request to the API, to git or to a page."""

from typing import TYPE_CHECKING

from oomedic_cli.standin import api_actions, api_apps, api_git, api_threads, pages, smart_http
from oomedic_cli.standin.routing import Routes
from oomedic_cli.standin.server import Rejection, Request, Response, answer, not_found
from oomedic_cli.standin.state import Exchange

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

_API = (api_git.routes, api_threads.routes, api_actions.routes, api_apps.routes)
# Enterprise Server has its API under /api/v3, and github.com at the root.
_AT_ROOT = ("repos", "app", "app-manifests", "user", "graphql", "api")


def respond(hub: "StandIn", request: Request) -> Response | None:
    path = request.path.removeprefix("/api/v3")
    if path == request.path and path.split("/")[1] not in _AT_ROOT:
        if ".git/" in path:
            return hub.faults.around(request, lambda: _first(hub, request, path, smart_http.routes))
        return _first(hub, request, path, pages.routes)
    response = hub.faults.around(request, lambda: _first(hub, request, path, *_API))
    status = response.status if response else None
    body = response.body if response and isinstance(response.body, bytes) else b""
    hub.exchanges.append(Exchange(request.method, path, request.query, request.body, status, body))
    return response


def _first(hub: "StandIn", request: Request, path: str, *tables: Routes) -> Response:
    try:
        for routes in tables:
            if response := routes.serve(hub, request, path):
                return response
        raise not_found()
    except Rejection as rejection:
        return answer(rejection.answer, rejection.status)
    except (KeyError, TypeError, ValueError) as error:
        return answer(Rejection(422, f"Invalid request: {error!r}").answer, 422)
