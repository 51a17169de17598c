"""The JSON that GitHub gives for each kind of thing, in answers and in webhooks."""

import zlib
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from oomedic_cli.standin.accounts import App
from oomedic_cli.standin.state import Comment, Issue, Job, Run

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn
    from oomedic_cli.standin.repository import Repository

Json = dict[str, Any]

_USER_LINKS = """avatar events followers following gists organizations received_events repos
starred subscriptions"""
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare
contents contributors deployments downloads events forks git_commits git_refs git_tags hooks
issue_comment issue_events issues keys labels languages merges milestones notifications pulls
releases stargazers statuses subscribers subscription tags teams trees"""
_REPOSITORY_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count
watchers watchers_count network_count subscribers_count"""
_REPOSITORY_FLAGS = "has_downloads has_projects has_wiki has_pages has_discussions disabled"


def stamp(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}" if moment else None


def id_of(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def _links(url: str, names: str) -> Json:
    return {"url": url} | {f"{name}_url": f"{url}/{name}" for name in names.split()}


def _made(number: int, moment: datetime) -> Json:
    times = {"created_at": stamp(moment), "updated_at": stamp(moment)}
    return {"id": number, "node_id": f"N_{number}", **times}


def user(hub: "StandIn", login: str) -> Json:
    return _links(f"{hub.api_url}/users/{quote(login)}", _USER_LINKS) | {
        "login": login,
        "id": id_of(login),
        "node_id": f"U_{id_of(login)}",
        "html_url": f"{hub.url}/{quote(login)}",
        "gravatar_id": "",
        "site_admin": False,
        "type": "Bot" if login.endswith("[bot]") else "User",
    }


def app(hub: "StandIn", it: App) -> Json:
    return _made(it.id, hub.started) | {
        "slug": it.slug,
        "name": it.slug,
        "owner": user(hub, "maintainer"),
        "description": None,
        "external_url": hub.url,
        "html_url": f"{hub.url}/apps/{it.slug}",
        "permissions": it.permissions,
        "events": it.events,
    }


def repository(repo: "Repository") -> Json:
    return (
        _made(repo.id, repo.hub.started)
        | _links(repo.api_url, _REPOSITORY_LINKS)
        | dict.fromkeys(_REPOSITORY_COUNTS.split(), 0)
        | dict.fromkeys(_REPOSITORY_FLAGS.split(), False)
        | dict.fromkeys(("description", "homepage", "language", "license", "mirror_url"))
        | dict.fromkeys(("clone_url", "git_url", "ssh_url", "svn_url"), repo.clone_url)
        | {
            "name": repo.name,
            "full_name": repo.full_name,
            "owner": user(repo.hub, repo.owner),
            "private": repo.private,
            "fork": repo.parent is not None,
            "archived": repo.archived,
            "has_issues": repo.has_issues,
            "html_url": repo.html_url,
            "default_branch": repo.default_branch,
            "pushed_at": stamp(repo.hub.started),
        }
    )


def label(repo: "Repository", name: str) -> Json:
    return {
        "id": id_of(name),
        "node_id": f"L_{id_of(name)}",
        "url": f"{repo.api_url}/labels/{quote(name)}",
        "name": name,
        "description": "",
        "color": "ededed",
        "default": False,
        "archived_at": None,
        "archived_by": None,
    }


def _thread(repo: "Repository", it: Issue) -> Json:
    return _made(it.id, it.created_at) | {
        "number": it.number,
        "title": it.title,
        "body": it.body or None,
        "state": it.state,
        "locked": False,
        "user": user(repo.hub, it.author),
        "labels": [label(repo, name) for name in it.labels],
        "assignee": None,
        "milestone": None,
        "closed_at": stamp(it.closed_at),
        "html_url": it.html_url,
        "author_association": "CONTRIBUTOR",
    }


def issue(repo: "Repository", it: Issue) -> Json:
    shape = _thread(repo, it) | _links(
        f"{repo.api_url}/issues/{it.number}", "comments events labels"
    )
    if it.head:
        links = _links(f"{repo.api_url}/pulls/{it.number}", "diff patch")
        shape["pull_request"] = links | {"html_url": it.html_url}
    return shape | {"comments": len(it.comments), "repository_url": repo.api_url}


def _side(repo: "Repository | None", branch: str, sha: str) -> Json:
    return {
        "label": f"{repo.owner if repo else 'unknown'}:{branch}",
        "ref": branch,
        "sha": sha,
        "repo": repo and repository(repo),
        "user": repo and user(repo.hub, repo.owner),
    }


def pull(repo: "Repository", it: Issue, *, listed: bool = False) -> Json:
    """A listed pull request says less: neither `merged` nor `mergeable`."""
    url = f"{repo.api_url}/pulls/{it.number}"
    names = "comments commits statuses issue review_comments review_comment"
    shape = _thread(repo, it) | _links(url, f"{names} diff patch")
    shape |= {
        "_links": {name: {"href": url} for name in (*names.split(), "html", "self")},
        "head": _side(it.source, it.head, it.head_sha),
        "base": _side(repo, it.base, it.base_sha),
        "draft": it.draft,
        "merge_commit_sha": it.merge_sha,
        "merged_at": stamp(it.closed_at) if it.merged else None,
        "auto_merge": None,
    }
    if listed:
        return shape
    mergeable = it.merge_sha is not None if it.state == "open" else None
    counts = ("additions", "deletions", "changed_files", "commits", "review_comments")
    return (
        shape
        | dict.fromkeys(counts, 0)
        | {
            "comments": len(it.comments),
            "merged": it.merged,
            "merged_by": it.merged_by and user(repo.hub, it.merged_by),
            "mergeable": mergeable,
            "mergeable_state": {True: "clean", False: "dirty", None: "unknown"}[mergeable],
            "maintainer_can_modify": False,
        }
    )


def comment(repo: "Repository", on: Issue, it: Comment) -> Json:
    return _made(it.id, it.created_at) | {
        "body": it.body,
        "user": user(repo.hub, it.author),
        "url": f"{repo.api_url}/issues/comments/{it.id}",
        "html_url": f"{on.html_url}#issuecomment-{it.id}",
        "issue_url": f"{repo.api_url}/issues/{on.number}",
        "author_association": "CONTRIBUTOR",
    }


def _workflow_name(it: Run) -> str:
    return it.workflow.rpartition(".")[0]


def run(repo: "Repository", it: Run) -> Json:
    home = {"id": repo.id, "url": repo.api_url, "name": repo.name}
    pulls = [
        {
            "id": each.id,
            "number": each.number,
            "url": f"{repo.api_url}/pulls/{each.number}",
            "head": {"ref": each.head, "sha": each.head_sha, "repo": home},
            "base": {"ref": each.base, "sha": each.base_sha, "repo": home},
        }
        for each in it.pulls
        # GitHub lists only open ones, and none from a fork.
        if each.source is repo and each.state == "open"
    ]
    names = "jobs logs check_suite cancel rerun artifacts workflow"
    return (
        _made(it.id, it.created_at)
        | _links(f"{repo.api_url}/actions/runs/{it.id}", names)
        | {
            "name": _workflow_name(it),
            "display_title": it.title,
            "updated_at": stamp(it.updated_at),
            "path": f".github/workflows/{it.workflow}",
            "workflow_id": id_of(it.workflow),
            "run_number": repo.runs.index(it) + 1,
            "run_attempt": it.attempt,
            "event": it.event,
            "status": it.status,
            "conclusion": it.conclusion,
            "head_sha": it.head_sha,
            "head_branch": it.head_branch,
            "head_commit": None,
            "head_repository": it.source and repository(it.source),
            "repository": repository(repo),
            "actor": user(repo.hub, it.actor),
            "triggering_actor": user(repo.hub, it.actor),
            "pull_requests": pulls,
            "html_url": f"{repo.html_url}/actions/runs/{it.id}",
        }
    )


def job(repo: "Repository", it: Job) -> Json:
    step = {"name": "Run tests", "number": 1, "status": "completed", "conclusion": it.conclusion}
    times = dict.fromkeys(("started_at", "completed_at"), stamp(it.completed_at))
    return times | {
        "id": it.id,
        "node_id": f"J_{it.id}",
        "created_at": stamp(it.completed_at),
        "name": it.name,
        "run_id": it.run.id,
        "run_attempt": it.attempt,
        "run_url": f"{repo.api_url}/actions/runs/{it.run.id}",
        "url": f"{repo.api_url}/actions/jobs/{it.id}",
        "html_url": f"{repo.html_url}/actions/runs/{it.run.id}/job/{it.id}",
        "check_run_url": f"{repo.api_url}/check-runs/{it.id}",
        "workflow_name": _workflow_name(it.run),
        "head_sha": it.run.head_sha,
        "head_branch": it.run.head_branch,
        "status": "completed",
        "conclusion": it.conclusion,
        "steps": [step | times],
        "labels": list(it.labels),
        "runner_id": 1,
        "runner_name": "runner-1",
        "runner_group_id": 1,
        "runner_group_name": "Default",
    }
