"""The API for Apps: their tokens, their deliveries and their making; and for a token's user."""

import re
import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from oomedic_cli.standin import shapes
from oomedic_cli.standin.accounts import App, grants
from oomedic_cli.standin.routing import Routes
from oomedic_cli.standin.server import Rejection, Request, Response, answer, not_found
from oomedic_cli.standin.state import Delivery

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

routes = Routes()


@routes.on("GET", "/user")
def _user(hub: "StandIn", request: Request) -> Response:
    caller = hub.accounts.caller(request)
    if caller is None:
        raise Rejection(401, "Requires authentication")
    if caller.app:
        raise Rejection(403, "Resource not accessible by integration")
    return answer(
        shapes.user(hub, caller.login)
        | dict.fromkeys(("bio", "blog", "company", "email", "hireable", "location", "name"))
        | dict.fromkeys(("followers", "following", "public_gists", "public_repos"), 0)
        | dict.fromkeys(("created_at", "updated_at"), shapes.stamp(hub.started))
    )


@routes.on("GET", "/app")
def _app(hub: "StandIn", request: Request) -> Response:
    return answer(shapes.app(hub, hub.accounts.app(request)))


@routes.on("GET", "/repos/{owner}/{name}/installation")
def _installation(hub: "StandIn", request: Request, owner: str, name: str) -> Response:
    app = hub.accounts.app(request)
    if not app.installed or f"{owner}/{name}".lower() not in hub.repositories:
        raise not_found()
    shape = shapes.app(hub, app)
    kept = ("id", "html_url", "permissions", "events", "created_at", "updated_at")
    return answer(
        {key: shape[key] for key in kept}
        | dict.fromkeys(("single_file_name", "suspended_by", "suspended_at"))
        | {
            "app_id": app.id,
            "app_slug": app.slug,
            "account": None,
            "target_id": shapes.id_of(owner),
            "target_type": "Organization",
            "repository_selection": "all",
            "access_tokens_url": f"{hub.api_url}/app/installations/{app.id}/access_tokens",
            "repositories_url": f"{hub.api_url}/installation/repositories",
        }
    )


@routes.on("POST", "/app/installations/{number#}/access_tokens")
def _mint(hub: "StandIn", request: Request, number: str) -> Response:
    app = hub.accounts.app(request)
    if not app.installed or int(number) != app.id:
        raise not_found()
    permissions = request.json.get("permissions", app.permissions)
    if not all(grants(app.permissions, *asked) for asked in permissions.items()):
        raise Rejection(422, "The permissions requested are not granted to this installation.")
    names = [name.lower() for name in request.json.get("repositories", ())]
    token, caller = hub.accounts.mint(app, permissions | {"metadata": "read"}, names or None)
    expires = shapes.stamp(datetime.fromtimestamp(caller.expires, UTC))
    return answer({"token": token, "expires_at": expires, "permissions": caller.permissions}, 201)


def _attempt(delivery: Delivery) -> dict[str, Any]:
    return {
        "id": delivery.id,
        "guid": delivery.guid,
        "delivered_at": shapes.stamp(delivery.delivered_at),
        "redelivery": delivery.redelivery,
        "duration": 0.0,
        "status": "OK" if 200 <= delivery.status_code < 300 else "failed",
        "status_code": delivery.status_code,
        "event": delivery.event,
        "action": delivery.payload.get("action"),
        "installation_id": delivery.payload.get("installation", {}).get("id"),
        "repository_id": delivery.payload["repository"]["id"],
    }


@routes.on("GET", "/app/hook/deliveries")
def _deliveries(hub: "StandIn", request: Request) -> Response:
    hub.accounts.app(request)
    size = min(int(request.query.get("per_page", 30)), 100)
    end = int(request.query.get("cursor", f"v1_{len(hub.deliveries)}").removeprefix("v1_"))
    start = max(end - size, 0)
    response = answer([_attempt(delivery) for delivery in reversed(hub.deliveries[start:end])])
    if start:
        link = f"{hub.api_url}/app/hook/deliveries?per_page={size}&cursor=v1_{start}"
        response.headers["link"] = f'<{link}>; rel="next"'
    return response


def _find(hub: "StandIn", request: Request, number: str) -> Delivery:
    hub.accounts.app(request)
    for delivery in hub.deliveries:
        if delivery.id == int(number):
            return delivery
    raise not_found()


@routes.on("GET", "/app/hook/deliveries/{number#}")
def _delivery(hub: "StandIn", request: Request, number: str) -> Response:
    delivery = _find(hub, request, number)
    sent = {"headers": {"X-GitHub-Event": delivery.event}, "payload": delivery.payload}
    return answer(
        _attempt(delivery) | {"request": sent, "response": {"headers": {}, "payload": ""}}
    )


@routes.on("POST", "/app-manifests/{code}/conversions")
def _convert(hub: "StandIn", request: Request, code: str) -> Response:
    manifest = hub.manifests.pop(code, None)
    if manifest is None:
        raise not_found()
    slug = re.sub(r"[^a-z0-9]+", "-", manifest.get("name", "app").lower()).strip("-")
    permissions = {"metadata": "read", **manifest.get("default_permissions", {})}
    app = App(hub.next_id(), slug, permissions, manifest.get("default_events", []))
    hub.accounts.apps.append(app)
    hook = manifest.get("hook_attributes", {}).get("url")
    secret = secrets.token_hex(20)
    # The stand-in never calls out of this machine.
    if hook and re.match(r"https?://(127\.0\.0\.1|localhost)(:\d+)?/", hook):
        hub.set_webhook(hook, secret)
    keys = {
        "client_id": f"Iv1.{app.id}",
        "client_secret": secrets.token_hex(20),
        "webhook_secret": secret if hook else None,
        "pem": app.private_key,
    }
    return answer(shapes.app(hub, app) | keys, 201)
