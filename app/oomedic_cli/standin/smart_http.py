"""git over HTTP: clone, fetch and push, with the same credentials as the API."""

from typing import TYPE_CHECKING

from oomedic_cli.standin.bare import GitError, run_git
from oomedic_cli.standin.routing import Routes, permit, reach
from oomedic_cli.standin.server import Rejection, Request, Response, not_found

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

routes = Routes()
_LEVELS = {"git-upload-pack": "read", "git-receive-pack": "write"}


@routes.on("GET", r"/{owner}/{name}\.git/info/refs")
@routes.on("POST", r"/{owner}/{name}\.git/{service}")
def _git(hub: "StandIn", request: Request, owner: str, name: str, service: str = "") -> Response:
    advertise = not service
    service = service or request.query.get("service", "")
    if service not in _LEVELS:
        raise not_found()
    try:
        caller = hub.accounts.caller(request)
        repo = reach(hub, caller, f"{owner}/{name}")
        login = permit(caller, repo, ["contents"], _LEVELS[service])
    except Rejection as rejection:
        if rejection.status == 401 or "authorization" not in request.headers:
            return Response(401, headers={"www-authenticate": 'Basic realm="GitHub"'})
        raise
    protocol = request.headers.get("git-protocol", "")

    def serve(*options: str) -> bytes:
        command = (service.removeprefix("git-"), "--stateless-rpc", *options, str(repo.path))
        try:
            return run_git(*command, stdin=request.body, env={"GIT_PROTOCOL": protocol})
        except GitError as error:
            return _packet(f"ERR {error}"[:1000])

    if advertise:
        second_version = "version=2" in protocol and service == "git-upload-pack"
        body = b"" if second_version else _packet(f"# service={service}\n") + b"0000"
        body += serve("--advertise-refs")
    elif service == "git-upload-pack":
        body = serve()
    else:
        with hub.acting():
            before = repo.bare.branches()
            body = serve()
            after = repo.bare.branches()
            for branch in sorted(before.keys() | after.keys()):
                if before.get(branch) != after.get(branch):
                    repo.moved(branch, before.get(branch), after.get(branch), login)
    kind = f"application/x-{service}-{'advertisement' if advertise else 'result'}"
    return Response(200, body, {"content-type": kind, "cache-control": "no-cache"})


def _packet(text: str) -> bytes:
    return b"%04x%s" % (len(text.encode()) + 4, text.encode())
