"""The API for pull requests, issues and comments, and the two GraphQL mutations for drafts."""

from typing import TYPE_CHECKING

from oomedic_cli.standin import shapes
from oomedic_cli.standin.routing import Call, Routes, permit
from oomedic_cli.standin.server import Request, Response, answer, not_found
from oomedic_cli.standin.state import Issue
from oomedic_cli.standin.threads import check_sizes

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn

routes = Routes()
_EITHER = ("issues", "pull_requests")


def _in_state(call: Call, threads: list[Issue]) -> list[Issue]:
    state = call.request.query.get("state", "open")
    return [thread for thread in reversed(threads) if state in ("all", thread.state)]


def _pull(call: Call, number: str) -> Issue:
    pull = call.repo.issue(int(number))
    if not pull.head:
        raise not_found()
    return pull


def _edit(call: Call, thread: Issue) -> None:
    body = call.request.json
    title, text = body.get("title", thread.title), body.get("body", thread.body)
    check_sizes("Issue", title, text)
    thread.title, thread.body = title, text
    if body.get("state", thread.state) != thread.state:
        change = call.repo.close if thread.state == "open" else call.repo.reopen
        change(thread.number, call.login)


@routes.repo("GET", "/pulls", "pull_requests")
def _list_pulls(call: Call) -> Response:
    head, base = call.request.query.get("head", ""), call.request.query.get("base")
    pulls = [
        pull
        for pull in _in_state(call, call.repo.pulls)
        # GitHub ignores a head that names no owner.
        if ":" not in head or (pull.source and head == f"{pull.source.owner}:{pull.head}")
        if base in (None, pull.base)
    ]
    return call.page(pulls, lambda pull: shapes.pull(call.repo, pull, listed=True))


@routes.repo("POST", "/pulls", "pull_requests")
def _create_pull(call: Call) -> Response:
    body = call.request.json
    pull = call.repo.open_pull(
        body["head"].removeprefix(f"{call.repo.owner}:"),
        author=call.login,
        title=body["title"],
        body=body.get("body", ""),
        base=body["base"],
        draft=body.get("draft", False),
    )
    # GitHub works out `mergeable` afterwards.
    unknown = {"mergeable": None, "mergeable_state": "unknown"}
    return answer(shapes.pull(call.repo, pull) | unknown, 201)


@routes.repo("GET", "/pulls/{number#}", "pull_requests")
def _read_pull(call: Call, number: str) -> Response:
    return answer(shapes.pull(call.repo, _pull(call, number)))


@routes.repo("PATCH", "/pulls/{number#}", "pull_requests")
def _edit_pull(call: Call, number: str) -> Response:
    _edit(call, _pull(call, number))
    return answer(shapes.pull(call.repo, _pull(call, number)))


@routes.repo("GET", "/issues", "issues")
def _list_issues(call: Call) -> Response:
    creator = call.request.query.get("creator")
    found = [it for it in _in_state(call, call.repo.threads) if creator in (None, it.author)]
    return call.page(found, lambda thread: shapes.issue(call.repo, thread))


@routes.repo("POST", "/issues", "issues")
def _create_issue(call: Call) -> Response:
    body = call.request.json
    issue = call.repo.open_issue(body["title"], body.get("body", ""), call.login)
    issue.labels = list(body.get("labels", ()))
    return answer(shapes.issue(call.repo, issue), 201)


@routes.repo("GET", "/issues/{number#}", *_EITHER)
def _read_issue(call: Call, number: str) -> Response:
    return answer(shapes.issue(call.repo, call.repo.issue(int(number))))


@routes.repo("PATCH", "/issues/{number#}", *_EITHER)
def _edit_issue(call: Call, number: str) -> Response:
    _edit(call, call.repo.issue(int(number)))
    return answer(shapes.issue(call.repo, call.repo.issue(int(number))))


@routes.repo("POST", "/issues/{number#}/labels", *_EITHER)
def _add_labels(call: Call, number: str) -> Response:
    thread = call.repo.issue(int(number))
    thread.labels = list(dict.fromkeys([*thread.labels, *call.request.json["labels"]]))
    return answer([shapes.label(call.repo, name) for name in thread.labels])


@routes.repo("GET", "/issues/{number#}/comments", *_EITHER)
def _list_comments(call: Call, number: str) -> Response:
    thread = call.repo.issue(int(number))
    return call.page(thread.comments, lambda comment: shapes.comment(call.repo, thread, comment))


@routes.repo("POST", "/issues/{number#}/comments", *_EITHER)
def _create_comment(call: Call, number: str) -> Response:
    comment = call.repo.comment(int(number), call.request.json["body"], call.login)
    return answer(shapes.comment(call.repo, call.repo.issue(int(number)), comment), 201)


@routes.repo("PATCH", "/issues/comments/{number#}", *_EITHER)
def _edit_comment(call: Call, number: str) -> Response:
    check_sizes("IssueComment", body=call.request.json["body"])
    for thread in call.repo.threads:
        for comment in thread.comments:
            if comment.id == int(number):
                comment.body = call.request.json["body"]
                return answer(shapes.comment(call.repo, thread, comment))
    raise not_found()


@routes.on("POST", "(/api)?/graphql")
def _set_draft(hub: "StandIn", request: Request) -> Response:
    """The REST API cannot turn a pull request into a draft, or back. Errors come with a 200."""
    mutations = {"convertPullRequestToDraft": True, "markPullRequestReadyForReview": False}
    name = next((name for name in mutations if name in request.json["query"]), None)
    node = request.json["variables"]["input"]["pullRequestId"]
    for repo in hub.repositories.values():
        for pull in repo.pulls:
            if name and node == f"N_{pull.id}" and (repo.drafts or not mutations[name]):
                permit(hub.accounts.caller(request), repo, ["pull_requests"], "write")
                pull.draft = mutations[name]
                return answer({"data": {name: {"clientMutationId": None}}})
    return answer(
        {"data": None, "errors": [{"type": "UNPROCESSABLE", "message": "Cannot do that"}]}
    )
