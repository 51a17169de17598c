"""A repository's branches, pull requests and issues, by GitHub's rules, whoever is acting."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from oomedic_cli.standin import shapes
from oomedic_cli.standin.accounts import BOT_USER
from oomedic_cli.standin.bare import NO_OBJECT, Bare
from oomedic_cli.standin.server import Rejection, invalid, not_found
from oomedic_cli.standin.state import Comment, Delivery, Issue, Run, now

if TYPE_CHECKING:
    from oomedic_cli.standin.hub import StandIn
    from oomedic_cli.standin.repository import Repository

_BODY_LIMIT = 65_536
_TITLE_LIMIT = 256


def check_sizes(resource: str, title: str = "-", body: str = "") -> None:
    if not title.strip():
        raise invalid(resource, "title can't be blank", "title")
    if len(title) > _TITLE_LIMIT:
        raise invalid(
            resource, f"title is too long (maximum is {_TITLE_LIMIT} characters)", "title"
        )
    if len(body) > _BODY_LIMIT:
        raise invalid(resource, f"body is too long (maximum is {_BODY_LIMIT} characters)", "body")


class Threads:
    def __init__(self, hub: "StandIn", full_name: str, path: Path) -> None:
        self.hub = hub
        self.id = hub.next_id()
        self.full_name = full_name
        self.owner, _, self.name = full_name.partition("/")
        self.path = path
        self.bare = Bare(path)
        self.default_branch = self.bare.text("symbolic-ref", "--short", "HEAD")
        self.html_url = f"{hub.url}/{full_name}"
        self.clone_url = f"{self.html_url}.git"
        self.api_url = f"{hub.api_url}/repos/{full_name}"
        self.private = False
        self.archived = False
        self.has_issues = True
        # The types of the rules that hold for every branch.
        self.rules: list[str] = []
        # Some plans have no draft pull requests in private repositories.
        self.drafts = True
        self.parent: Repository | None = None
        self.permissions = {"maintainer": "admin", BOT_USER: "write"}
        self.threads: list[Issue] = []
        self.runs: list[Run] = []
        self._self = cast("Repository", self)

    @property
    def pulls(self) -> list[Issue]:
        return [thread for thread in self.threads if thread.head]

    @property
    def issues(self) -> list[Issue]:
        return [thread for thread in self.threads if not thread.head]

    def issue(self, number: int) -> Issue:
        if not 0 < number <= len(self.threads):
            raise not_found()
        return self.threads[number - 1]

    def tip(self, branch: str | None = None) -> str:
        return self.bare.text(
            "rev-parse", "--verify", f"refs/heads/{branch or self.default_branch}"
        )

    def emit(self, event: str, by: str, facts: dict[str, Any], send: bool = True) -> Delivery:
        about = {"repository": shapes.repository(self._self), "sender": shapes.user(self.hub, by)}
        # Nobody has put a webhook on a fork.
        return self.hub.emit(event, facts | about, send=send and not self.parent)

    def move(self, branch: str, sha: str | None, by: str = "maintainer") -> None:
        """Sets a branch, or deletes it."""
        with self.hub.acting():
            ref = f"refs/heads/{branch}"
            before = self.bare.resolve(ref)
            self.bare.raw("update-ref", *((ref, sha) if sha else ("-d", ref)))
            self.moved(branch, before, sha, by)

    def moved(self, branch: str, before: str | None, after: str | None, by: str) -> None:
        facts = {
            "ref": f"refs/heads/{branch}",
            "before": before or NO_OBJECT,
            "after": after or NO_OBJECT,
            "created": before is None,
            "deleted": after is None,
            "forced": bool(before and after and self.bare.merge_base(before, after) != before),
            "commits": [],
            "pusher": {"name": by},
        }
        self.emit("push", by, facts)
        for home in filter(None, (self._self, self.parent)):
            for pull in home.pulls:
                is_head = pull.source is self and pull.head == branch
                if pull.state != "open" or not (is_head or (home is self and pull.base == branch)):
                    continue
                if after is None:
                    home.close(pull.number, by)
                    continue
                home._follow(pull)
                if is_head:
                    home._announce(pull, "synchronize", by)

    def open_issue(self, title: str, body: str = "", author: str = "maintainer") -> Issue:
        with self.hub.acting():
            if not self.has_issues:
                raise Rejection(410, "Issues has been disabled in this repository.")
            return self._open("Issue", "issues", title, body, author)

    def open_pull(
        self,
        head: str,
        author: str = "maintainer",
        fork: "Repository | None" = None,
        title: str = "Change some files",
        body: str = "",
        base: str | None = None,
        draft: bool = False,
    ) -> Issue:
        with self.hub.acting():
            source, base = fork or self._self, base or self.default_branch
            self._check_new_pull(source, head, base, draft)
            pull = self._open("PullRequest", "pull", title, body, author)
            pull.head, pull.base, pull.source, pull.draft = head, base, source, draft
            self._follow(pull)
            self._announce(pull, "opened", author)
        return pull

    def comment(self, number: int, body: str, author: str = "maintainer") -> Comment:
        with self.hub.acting():
            check_sizes("IssueComment", body=body)
            thread = self.issue(number)
            comment = Comment(self.hub.next_id(), body, author)
            thread.comments.append(comment)
            facts = {
                "action": "created",
                "issue": shapes.issue(self._self, thread),
                "comment": shapes.comment(self._self, thread, comment),
            }
            comment.delivery = self.emit("issue_comment", author, facts)
        return comment

    def merge(self, number: int, by: str = "maintainer") -> str:
        """Squashes it, a draft too."""
        with self.hub.acting():
            pull = self.issue(number)
            if pull.state != "open" or pull.merge_sha is None:
                raise Rejection(405, "Pull Request is not mergeable")
            tree, message = f"{pull.merge_sha}^{{tree}}", f"{pull.title} (#{number})"
            sha = pull.merge_sha = self.bare.commit(tree, [pull.base_sha], message, by)
            pull.merged_by, pull.draft = by, False
            self.close(number, by)
            self.move(pull.base, sha, by)
        return sha

    def close(self, number: int, by: str = "maintainer") -> None:
        with self.hub.acting():
            thread = self.issue(number)
            if thread.state == "open":
                thread.state, thread.closed_at = "closed", now()
                self._announce(thread, "closed", by)

    def reopen(self, number: int, by: str = "maintainer") -> None:
        with self.hub.acting():
            thread = self.issue(number)
            if thread.merged:
                raise invalid("PullRequest", "state cannot be changed. It has been merged.")
            thread.state, thread.closed_at = "open", None
            if thread.head:
                self._follow(thread)
            self._announce(thread, "reopened", by)

    def _open(self, resource: str, page: str, title: str, body: str, author: str) -> Issue:
        check_sizes(resource, title, body)
        number = len(self.threads) + 1
        link = f"{self.html_url}/{page}/{number}"
        self.threads.append(Issue(self.hub.next_id(), number, title, body, author, link))
        return self.threads[-1]

    def _check_new_pull(self, source: "Repository", head: str, base: str, draft: bool) -> None:
        head_sha = source.bare.resolve(f"refs/heads/{head}")
        base_sha = self.bare.resolve(f"refs/heads/{base}")
        if not head_sha or not base_sha:
            field = "base" if head_sha else "head"
            error = {"resource": "PullRequest", "field": field, "code": "invalid"}
            raise Rejection(422, "Validation Failed", error)
        for pull in self.pulls:
            if (pull.state, pull.source, pull.head, pull.base) == ("open", source, head, base):
                raise invalid(
                    "PullRequest", f"A pull request already exists for {source.owner}:{head}."
                )
        if self.bare.merge_base(head_sha, base_sha) == head_sha:
            raise invalid("PullRequest", f"No commits between {base} and {head}")
        if draft and not self.drafts:
            raise invalid(
                "PullRequest", "Draft pull requests are not supported in this repository."
            )

    def _follow(self, pull: Issue) -> None:
        """Brings refs/pull/N/head and refs/pull/N/merge up to date."""
        if pull.source:
            pull.head_sha = pull.source.tip(pull.head)
            if pull.source is not self:
                self.bare.raw("fetch", "--quiet", "--no-tags", str(pull.source.path), pull.head_sha)
        pull.base_sha = self.tip(pull.base)
        tree = self.bare.merged_tree(pull.base_sha, pull.head_sha)
        message = f"Merge {pull.head_sha} into {pull.base_sha}"
        parents = [pull.base_sha, pull.head_sha]
        pull.merge_sha = tree and self.bare.commit(tree, parents, message, "GitHub")
        updates = f"update refs/pull/{pull.number}/head {pull.head_sha}\n"
        if pull.merge_sha:
            updates += f"update refs/pull/{pull.number}/merge {pull.merge_sha}\n"
        self.bare.raw("update-ref", "--stdin", stdin=updates.encode())

    def _announce(self, thread: Issue, action: str, by: str) -> None:
        if thread.head:
            shape = shapes.pull(self._self, thread)
            facts = {"action": action, "number": thread.number, "pull_request": shape}
            self.emit("pull_request", by, facts)
