"""A repository's pull requests, issues and comments."""

from collections.abc import Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

from oomedic_service.github.endpoint import Endpoint
from oomedic_service.github.errors import Refused
from oomedic_service.github.records import Issue, Pull
from oomedic_service.github.wording import is_marked, marked

# A push moves a pull request to the front, and CI ends within hours of it.
_LATEST = 500


class PullsApi(Endpoint):
    def pull(self, number: int) -> Pull:
        return Pull.model_validate(self.get(f"pulls/{number}"))

    def pulls(self, head: str | None = None, state: str = "all") -> list[Pull]:
        """Newest first. `head` is "owner:branch", or a branch of this repository."""
        if head and ":" not in head:  # without an owner, GitHub ignores the filter
            head = f"{self.full_name.partition('/')[0]}:{head}"
        return [Pull.model_validate(pull) for pull in self._pages("pulls", head=head, state=state)]

    def pulls_of_commit(self, sha: str) -> list[Pull]:
        """GitHub's own list lacks a fork's open one, which is looked for among the latest."""
        try:
            pulls = list(self._pages(f"commits/{quote(sha, safe='')}/pulls"))
            if not pulls:
                latest = self._pages("pulls", state="open", sort="updated", direction="desc")
                ends = ((it, (it["head"]["sha"], it["merge_commit_sha"])) for it in latest)
                pulls = list(islice((it for it, shas in islice(ends, _LATEST) if sha in shas), 1))
            return [Pull.model_validate(pull) for pull in pulls]
        except Refused as error:
            if error.status in (404, 422):
                return []
            raise

    def create_pull(self, head: str, base: str, title: str, body: str, draft: bool) -> Pull:
        return Pull.model_validate(
            self._write("POST", "pulls", head=head, base=base, title=title, body=body, draft=draft)
        )

    def edit_pull(self, number: int, **changes: str) -> Pull:
        """Changes only what is given: the `title`, the `body`."""
        return Pull.model_validate(self._write("PATCH", f"pulls/{number}", **changes))

    def set_draft(self, pull: Pull, draft: bool) -> bool:
        """Whether it worked. Only GraphQL can do this, and it reports errors with a 200."""
        name = "convertPullRequestToDraft" if draft else "markPullRequestReadyForReview"
        kind = f"{name[0].upper()}{name[1:]}Input"
        body = {
            "query": f"mutation($input: {kind}!) {{{name}(input: $input) {{clientMutationId}}}}",
            "variables": {"input": {"pullRequestId": pull.node_id}},
        }
        url = f"{self._transport.api_url.removesuffix('/v3')}/graphql"
        _, answer = self._credentials.use(
            self.full_name,
            lambda token, scope: self._transport.request(
                "POST", url, token=token, scope=scope, body=body
            ),
        )
        return not answer.get("errors")

    def close_pull(self, number: int) -> None:
        self._write("PATCH", f"pulls/{number}", state="closed")

    def add_labels(self, number: int, labels: Sequence[str]) -> None:
        self._write("POST", f"issues/{number}/labels", labels=list(labels))

    def issue(self, number: int) -> Issue:
        return Issue.model_validate(self.get(f"issues/{number}"))

    def find_issue(self, marker: str) -> Issue | None:
        """Our own issue with this marker. Search lags behind writes, so this lists instead."""
        for issue in self._pages("issues", state="all", creator=self._identity().login):
            if "pull_request" not in issue and is_marked(issue.get("body"), marker):
                return Issue.model_validate(issue)
        return None

    def create_issue(self, title: str, body: str, labels: Sequence[str]) -> Issue:
        issue = self._write("POST", "issues", title=title, body=body, labels=list(labels))
        return Issue.model_validate(issue)

    def edit_issue(self, number: int, **changes: str) -> None:
        """Changes only what is given: the `body`, the `state`."""
        self._write("PATCH", f"issues/{number}", **changes)

    def has_comment(self, number: int, marker: str) -> bool:
        return self._own_comment(number, marker) is not None

    def comment(self, number: int, marker: str, body: str) -> str:
        """Says this once, however often it is called, and returns the comment's link.

        A later call with the same marker edits the comment. Someone else's comment is never taken
        for ours, though it quotes the marker.
        """
        text = marked(body, marker)
        comment = self._own_comment(number, marker)
        if comment is None:
            comment = self._write("POST", f"issues/{number}/comments", body=text)
        elif comment["body"] != text:
            self._write("PATCH", f"issues/comments/{comment['id']}", body=text)
        return str(comment["html_url"])

    def _own_comment(self, number: int, marker: str) -> Any:
        login = self._identity().login.lower()
        for comment in self._pages(f"issues/{number}/comments"):
            ours = (comment["user"] or {}).get("login", "").lower() == login
            if ours and is_marked(comment.get("body"), marker):
                return comment
        return None
