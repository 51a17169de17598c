"""The API for a repository itself: its files, trees, commits and refs."""

import base64
import posixpath
import re
from urllib.parse import quote

from oomedic_cli.standin import shapes
from oomedic_cli.standin.bare import NO_OBJECT, Entry, GitError
from oomedic_cli.standin.routing import Call, Routes
from oomedic_cli.standin.server import Rejection, Response, answer, not_found
from oomedic_cli.standin.shapes import Json

routes = Routes()
_KINDS = {"040000": "tree", "160000": "commit"}
_INLINE_LIMIT = 2**20


@routes.repo("GET", "", "metadata")
def _repository(call: Call) -> Response:
    level = call.repo.permissions.get(call.login)
    rights = {"admin": level == "admin", "push": level in ("admin", "write"), "pull": True}
    return answer(shapes.repository(call.repo) | {"permissions": rights})


@routes.repo("GET", "/collaborators/{login}/permission", "metadata")
def _permission(call: Call, login: str) -> Response:
    role = call.repo.permissions.get(login, "none" if call.repo.private else "read")
    permission = {"maintain": "write", "triage": "read"}.get(role, role)
    user = shapes.user(call.hub, login) | {"role_name": role}
    return answer({"permission": permission, "role_name": role, "user": user})


def _resolve(call: Call, rev: str, kind: str = "commit", status: int = 404) -> str:
    # git knows more ways to name an object than GitHub does.
    sha = None if re.search(r"[:^~@]", rev) else call.repo.bare.resolve(rev, kind)
    if sha is None:
        raise Rejection(status, f"No {kind} found for SHA: {rev}" if status == 422 else "Not Found")
    return sha


def _content_entry(call: Call, entry: Entry, size: int = 0) -> Json:
    mode, sha, path = entry
    url = f"{call.repo.api_url}/contents/{quote(path)}"
    return dict.fromkeys(("git_url", "html_url", "download_url")) | {
        "type": "dir" if mode == "040000" else "file",
        "name": posixpath.basename(path),
        "path": path,
        "sha": sha,
        "size": size,
        "url": url,
        "_links": {"self": url, "git": None, "html": None},
    }


@routes.repo("GET", "/contents/{path*}", "contents")
def _contents(call: Call, path: str) -> Response:
    bare = call.repo.bare
    commit = _resolve(call, call.request.query.get("ref", call.repo.default_branch))
    found = bare.entries(commit, path)
    if found and found[0][0] == "120000":  # a link to a file in the repository gives that file
        target = bare.text("cat-file", "blob", found[0][1])
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        found = [] if target.startswith(("/", "..")) else bare.entries(commit, target)
    if not found:
        raise not_found()
    if found[0][0] in _KINDS:
        return answer([_content_entry(call, entry) for entry in bare.entries(commit, f"{path}/")])
    content = bare.raw("cat-file", "blob", found[0][1])
    inline = {"encoding": "base64", "content": base64.encodebytes(content).decode()}
    if len(content) > _INLINE_LIMIT:
        inline = {"encoding": "none", "content": ""}
    return answer(_content_entry(call, found[0], len(content)) | inline)


def _object(call: Call, kind: str, sha: str) -> Json:
    return {"sha": sha, "url": f"{call.repo.api_url}/git/{kind}s/{sha}"}


@routes.repo("GET", "/git/blobs/{sha}", "contents")
def _blob(call: Call, sha: str) -> Response:
    content = call.repo.bare.raw("cat-file", "blob", _resolve(call, sha, "blob"))
    inline = {"encoding": "base64", "content": base64.encodebytes(content).decode()}
    return answer(_object(call, "blob", sha) | inline | {"node_id": sha, "size": len(content)})


@routes.repo("POST", "/git/blobs", "contents")
def _create_blob(call: Call) -> Response:
    body = call.request.json
    encoded = body.get("encoding") == "base64"
    content = base64.b64decode(body["content"]) if encoded else body["content"].encode()
    return answer(_object(call, "blob", call.repo.bare.blob(content)), 201)


@routes.repo("POST", "/git/trees", "contents")
def _create_tree(call: Call) -> Response:
    body, bare = call.request.json, call.repo.bare
    entries: list[Entry] = []
    for item in body["tree"]:
        path = item["path"]
        if {"", ".", "..", ".git"} & set(path.split("/")):
            raise Rejection(422, "tree.path contains a malformed path component")
        if path.startswith(".github/workflows/") and call.login.endswith("[bot]"):
            raise Rejection(403, "Resource not accessible by integration")
        if "content" in item:
            entries.append((item["mode"], bare.blob(item["content"].encode()), path))
        elif item["sha"] is None:
            entries.append(("0", NO_OBJECT, path))
        else:
            entries.append((item["mode"], _resolve(call, item["sha"], "blob", 422), path))
    # Without a base, the tree has these entries and no others.
    base = _resolve(call, body["base_tree"], "tree", 422) if "base_tree" in body else None
    sha = bare.tree(entries, base)
    listing = [
        {"path": path, "mode": mode, "type": _KINDS.get(mode, "blob"), "sha": child}
        for mode, child, path in bare.entries(sha)
    ]
    return answer(_object(call, "tree", sha) | {"tree": listing, "truncated": False}, 201)


def _commits(call: Call, *revs: str) -> list[Json]:
    shown = []
    log = call.repo.bare.text("log", "-z", "--format=%H%n%T%n%P%n%an%n%ae%n%aI%n%B", *revs, "--")
    for record in filter(None, log.split("\0")):
        sha, tree, parents, name, email, date, message = record.split("\n", 6)
        page = {"html_url": f"{call.repo.html_url}/commit/{sha}"}
        unsigned = {"verified": False, "reason": "unsigned"}
        shown.append(
            _object(call, "commit", sha)
            | page
            | {
                role: {"name": name, "email": email, "date": date}
                for role in ("author", "committer")
            }
            | {
                "node_id": sha,
                "tree": _object(call, "tree", tree),
                "message": message.rstrip("\n"),
                "parents": [_object(call, "commit", parent) | page for parent in parents.split()],
                "verification": unsigned | dict.fromkeys(("signature", "payload", "verified_at")),
            }
        )
    return shown


def _wrapped(commit: Json) -> Json:
    """The form that a commit has outside /git."""
    outer = {key: commit[key] for key in ("url", "sha", "node_id", "html_url", "parents")}
    inner = {key: commit[key] for key in ("url", "author", "committer", "message", "tree")}
    return outer | {
        "commit": inner | {"comment_count": 0},
        "comments_url": f"{commit['url']}/comments",
        "author": None,
        "committer": None,
    }


@routes.repo("GET", "/git/commits/{sha}", "contents")
def _git_commit(call: Call, sha: str) -> Response:
    if _resolve(call, sha) != sha:
        raise not_found()
    return answer(_commits(call, "-1", sha)[0])


@routes.repo("POST", "/git/commits", "contents")
def _create_commit(call: Call) -> Response:
    body = call.request.json
    author = body.get("author", {"name": call.login, "email": None})
    parents = [_resolve(call, parent, status=422) for parent in body.get("parents", ())]
    tree = _resolve(call, body["tree"], "tree", 422)
    sha = call.repo.bare.commit(tree, parents, body["message"], author["name"], author["email"])
    return answer(_commits(call, "-1", sha)[0], 201)


@routes.repo("GET", "/rules/branches/{branch*}", "contents")
def _rules(call: Call, branch: str) -> Response:
    return call.page(call.repo.rules, lambda kind: {"type": kind, "ruleset_id": 1})


@routes.repo("GET", "/commits/{sha}/pulls", "pull_requests")
def _pulls_of_commit(call: Call, sha: str) -> Response:
    repo, sha = call.repo, _resolve(call, sha, status=422)

    def brings(head: str, base: str) -> bool:
        return repo.bare.merge_base(sha, head) == sha != repo.bare.merge_base(sha, base)

    # An open pull request from a fork is not listed.
    pulls = [
        pull
        for pull in repo.pulls
        if (pull.merged and pull.merge_sha == sha)
        or (pull.state == "open" and pull.source is repo and brings(pull.head_sha, pull.base_sha))
    ]
    return call.page(pulls, lambda pull: shapes.pull(repo, pull, listed=True))


@routes.repo("GET", "/commits/{ref*}", "contents")
def _commit(call: Call, ref: str) -> Response:
    return answer(_wrapped(_commits(call, "-1", _resolve(call, ref, status=422))[0]))


def _files(call: Call, base: str, head: str) -> list[Json]:
    bare, files = call.repo.bare, []
    fields = bare.text("diff", "--raw", "-z", "--no-abbrev", "--no-renames", base, head).split("\0")
    for facts, path in list(zip(fields[::2], fields[1::2], strict=False))[:300]:
        *_, sha, change = facts.split()
        _, at, hunks = bare.text("--literal-pathspecs", "diff", base, head, "--", path).partition(
            "\n@@"
        )
        added, removed = hunks.count("\n+"), hunks.count("\n-")
        link = f"{call.repo.html_url}/blob/{head}/{quote(path)}"
        files.append(
            dict.fromkeys(("blob_url", "raw_url", "contents_url"), link)
            | {"sha": sha, "filename": path}
            | {"status": {"A": "added", "D": "removed"}.get(change, "modified")}
            | {"additions": added, "deletions": removed, "changes": added + removed}
            | ({"patch": f"@@{hunks}"} if at else {})
        )
    return files


@routes.repo("GET", "/compare/{span*}", "contents")
def _compare(call: Call, span: str) -> Response:
    base, head = (_resolve(call, rev) for rev in span.partition("...")[::2])
    common = call.repo.bare.merge_base(base, head)
    if common is None:
        raise Rejection(404, f"No common ancestor between {base} and {head}.")
    ahead = _commits(call, "--reverse", f"{base}..{head}")
    behind = int(call.repo.bare.text("rev-list", "--count", f"{head}..{base}"))
    link = f"{call.repo.html_url}/compare/{base}...{head}"
    size, page = (
        int(call.request.query.get("per_page", 250)),
        int(call.request.query.get("page", 1)),
    )
    return answer(
        dict.fromkeys(("url", "html_url", "permalink_url", "diff_url", "patch_url"), link)
        | {
            "status": ("identical", "ahead", "behind", "diverged")[bool(ahead) + 2 * bool(behind)],
            "base_commit": _wrapped(_commits(call, "-1", base)[0]),
            "merge_base_commit": _wrapped(_commits(call, "-1", common)[0]),
            "ahead_by": len(ahead),
            "behind_by": behind,
            "total_commits": len(ahead),
            "commits": [*map(_wrapped, ahead[(page - 1) * size : page * size])],
            "files": _files(call, common, head) if page == 1 else [],
        }
    )


def _ref(call: Call, branch: str, sha: str, status: int = 200) -> Response:
    url = f"{call.repo.api_url}/git/refs/heads/{quote(branch)}"
    target = _object(call, "commit", sha) | {"type": "commit"}
    return answer(
        {"ref": f"refs/heads/{branch}", "node_id": sha, "url": url, "object": target}, status
    )


@routes.repo("GET", "/git/ref/heads/{branch*}", "contents")
def _read_ref(call: Call, branch: str) -> Response:
    return _ref(call, branch, _resolve(call, f"refs/heads/{branch}"))


@routes.repo("POST", "/git/refs", "contents")
def _create_ref(call: Call) -> Response:
    ref, sha = call.request.json["ref"], _resolve(call, call.request.json["sha"], status=422)
    if not ref.startswith("refs/heads/"):
        raise Rejection(422, f"{ref} is not a valid ref name.")
    if call.repo.bare.resolve(ref):
        raise Rejection(422, "Reference already exists")
    try:
        call.repo.move(ref.removeprefix("refs/heads/"), sha, call.login)
    except GitError:
        raise Rejection(422, "Reference update failed") from None
    return _ref(call, ref.removeprefix("refs/heads/"), sha, 201)


@routes.repo("PATCH", "/git/refs/heads/{branch*}", "contents")
def _update_ref(call: Call, branch: str) -> Response:
    before = call.repo.bare.resolve(f"refs/heads/{branch}")
    sha = _resolve(call, call.request.json["sha"], status=422)
    if before is None:
        raise Rejection(422, "Reference does not exist")
    if not call.request.json.get("force") and call.repo.bare.merge_base(before, sha) != before:
        raise Rejection(422, "Update is not a fast forward")
    if sha != before:
        call.repo.move(branch, sha, call.login)
    return _ref(call, branch, sha)
