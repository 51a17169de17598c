"""Plain pages where GitHub has its own, so that the service's links lead somewhere."""

import json
import secrets
from html import escape
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from markdown_it import MarkdownIt

from oomedic_cli.standin import shapes
from oomedic_cli.standin.bare import GitError
from oomedic_cli.standin.repository import Repository
from oomedic_cli.standin.routing import Routes, permit
from oomedic_cli.standin.server import Rejection, Request, Response, answer, not_found

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

routes = Routes()
_STYLE = """:root { color-scheme: light dark; --line: #8885; --shade: #8882 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 1rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } header { opacity: .7 }
article { border: 1px solid var(--line); border-radius: 6px; padding: 0 1rem; margin: 1rem 0 }
pre { background: var(--shade); padding: .75rem; overflow: auto; font-size: 13px }
table { border-collapse: collapse; display: block; overflow: auto } details { margin: 1rem 0 }
td, th { border: 1px solid var(--line); padding: .25rem .75rem }
ins, del { text-decoration: none } ins, :target { background: #2a44 } del { background: #f444 }"""


def _page(title: str, content: str) -> Response:
    text = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<header>oomedic's local stand-in for GitHub</header><h1>{escape(title)}</h1>{content}"
    )
    headers = {
        "content-type": "text/html; charset=utf-8",
        # GitHub filters the HTML in Markdown. Here it only cannot run or load anything.
        "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
    }
    return Response(200, text.encode(errors="replace"), headers)


def _repository(hub: "StandIn", owner: str, name: str) -> Repository:
    try:
        return hub.repository(f"{owner}/{name}")
    except KeyError:
        raise not_found() from None


def _diff(text: str) -> str:
    def line(row: str) -> str:
        tag = {"+": "ins", "-": "del"}.get(row[:1], "span")
        return f"<{tag}>{escape(row)}</{tag}>"

    return "<pre>" + "\n".join(map(line, text.splitlines())) + "</pre>"


@routes.on("POST", "(/organizations/[^/]+)?/settings/apps/new")
def _review_manifest(hub: "StandIn", request: Request) -> Response:
    manifest = json.loads(dict(parse_qsl(request.body.decode()))["manifest"])
    if "url" not in manifest:
        raise Rejection(422, 'Invalid GitHub App configuration: "url" wasn\'t supplied.')
    code = secrets.token_hex(20)
    hub.manifests[code] = manifest
    state = urlencode({"state": request.query.get("state", "")})
    return _page(
        f"Create the GitHub App {manifest.get('name', '')}",
        f"<pre>{escape(json.dumps(manifest, indent=2))}</pre>"
        f'<form method="post" action="/settings/apps/confirm/{code}?{escape(state)}">'
        "<button>Create GitHub App</button></form>",
    )


@routes.on("POST", "/settings/apps/confirm/{code}")
def _confirm_manifest(hub: "StandIn", request: Request, code: str) -> Response:
    target = hub.manifests[code]["redirect_url"]
    query = urlencode({"code": code, **request.query})
    return Response(302, headers={"location": f"{target}{'&' if '?' in target else '?'}{query}"})


@routes.on("GET", "/apps/{slug}(/installations/new)?")
def _app(hub: "StandIn", request: Request, slug: str) -> Response:
    return _page(
        slug, "<p>Here, an App is installed on every repository as soon as it is made.</p>"
    )


@routes.on("POST", "/{owner}/{name}/jobs")
def _finish_job(hub: "StandIn", request: Request, owner: str, name: str) -> Response:
    """Not GitHub's: lets a shell play CI. The body is the job's log."""
    repo, query = _repository(hub, owner, name), request.query
    permit(hub.accounts.caller(request), repo, ["actions"], "write")
    try:
        job = repo.finish_job(
            request.body,
            query.get("name", "gpu-tests"),
            query.get("labels", "self-hosted,gpu").split(","),
            query.get("conclusion", "failure"),
            commit=query.get("commit"),
            branch=query.get("branch"),
        )
    except GitError:
        raise Rejection(422, f"No ref found for: {query.get('branch')}") from None
    link = shapes.job(repo, job)["html_url"]
    return answer({"job": link, "webhook_status": job.delivery.status_code}, 201)


@routes.on("GET", "/{owner}/{name}(/pulls|/issues)?")
def _index(hub: "StandIn", request: Request, owner: str, name: str) -> Response:
    repo = _repository(hub, owner, name)
    rows = "".join(
        f'<li><a href="{it.html_url}">#{it.number} {escape(it.title)}</a> ({it.state})</li>'
        for it in reversed(repo.threads)
    )
    return _page(repo.full_name, f"<ul>{rows}</ul>" if rows else "<p>No pull requests yet.</p>")


@routes.on("GET", "/{owner}/{name}/(pull|issues)/{number#}")
def _thread(hub: "StandIn", request: Request, owner: str, name: str, number: str) -> Response:
    repo = _repository(hub, owner, name)
    it = repo.issue(int(number))
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    state = "merged" if it.merged else "draft" if it.draft and it.state == "open" else it.state
    facts = [
        state,
        f"by {it.author}",
        *([f"{it.head} into {it.base}"] if it.head else []),
        *it.labels,
    ]
    parts = [f"<p>{escape(' · '.join(facts))}</p><article>{markdown.render(it.body)}</article>"]
    parts += [
        f'<article id="issuecomment-{comment.id}"><p><b>{escape(comment.author)}</b></p>'
        f"{markdown.render(comment.body)}</article>"
        for comment in it.comments
    ]
    if it.head:
        parts.append(f"<h2>Files changed</h2>{_diff(repo.diff(it.number))}")
    return _page(f"{it.title} #{it.number}", "".join(parts))


@routes.on("GET", "/{owner}/{name}/commit/(?P<sha>[0-9a-f]+)")
def _commit(hub: "StandIn", request: Request, owner: str, name: str, sha: str) -> Response:
    try:
        return _page(sha, _diff(_repository(hub, owner, name).git("show", sha, "--")))
    except GitError:
        raise not_found() from None


@routes.on("GET", r"/{owner}/{name}/(?P<view>blob|raw)/(?P<ref>\w[^/]*)/{path*}")
def _file(
    hub: "StandIn", request: Request, owner: str, name: str, view: str, ref: str, path: str
) -> Response:
    try:
        content = _repository(hub, owner, name).read(path, ref)
    except GitError:
        raise not_found() from None
    if path.endswith(".html"):
        # GitHub would show the source, and offer the file. This saves the download.
        policy = "sandbox allow-scripts; default-src 'unsafe-inline' data:"
        headers = {"content-type": "text/html; charset=utf-8", "content-security-policy": policy}
        return Response(200, content, headers)
    if view == "raw" or "raw" in request.query or b"\0" in content:
        return Response(200, content, {"content-type": "application/octet-stream"})
    lines = enumerate(content.decode(errors="replace").split("\n"), 1)
    rows = "\n".join(f'<span id="L{n}">{n:4}  {escape(line)}</span>' for n, line in lines)
    return _page(path, f"<pre>{rows}</pre>")


@routes.on("GET", "/{owner}/{name}/actions/runs/{number#}(/job/{job#})?")
def _run(
    hub: "StandIn", request: Request, owner: str, name: str, number: str, job: str | None
) -> Response:
    run = next((run for run in _repository(hub, owner, name).runs if run.id == int(number)), None)
    if run is None:
        raise not_found()
    parts = [f"<p>{run.conclusion or run.status}</p>"]
    for each in run.jobs:
        if each.log and job in (None, str(each.id)):
            with each.log.open(errors="replace") as log:
                parts.append(f"<h2>{escape(each.name)}</h2><pre>{escape(log.read(2**20))}</pre>")
    return _page(run.title, "".join(parts))
