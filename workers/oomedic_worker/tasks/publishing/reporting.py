"""What is said about results, with their raw evidence put where a reviewer can reach it."""

import json
import logging
from collections.abc import Sequence
from urllib.parse import quote

from oomedic.records.result import CURES, HTML_FILE, RESULT_FILE, Result, Verification
from oomedic.report import (
    SNAPSHOT_FILE,
    Links,
    code,
    headline,
    link,
    render_files,
    render_html,
    render_markdown,
    summary,
)
from oomedic.sizes import MIB
from oomedic_service.context import Context
from oomedic_service.github import BRANCH_PREFIX, Refused, Repo, manners
from oomedic_service.github.wording import clip, slug
from oomedic_service.repositories import config_of
from oomedic_service.store.models import Investigation
from oomedic_worker.tasks.publishing import allowed_text
from oomedic_worker.tasks.publishing.allow_list import publishable
from oomedic_worker.tasks.publishing.branch import move_branch
from oomedic_worker.tasks.publishing.case import Case
from oomedic_worker.tasks.publishing.patch import Patch

log = logging.getLogger(__name__)

EVIDENCE_BRANCH = f"{BRANCH_PREFIX}evidence"
# Everyone who clones the repository gets this branch.
_FILE_BYTES = 5 * MIB
_LIST_UNITS = 8000


def plain_links(context: Context, investigation: Investigation, job_url: str | None) -> Links:
    dashboard = context.settings.public_url
    repo = context.github.repository(investigation.repository.full_name)
    return Links(
        repository=repo.html_url,
        job=allowed_text.job_url(job_url),
        dashboard=f"{dashboard}/bugs/{investigation.bug_id}"
        if dashboard and investigation.bug_id
        else None,
    )


def where_the_rest_is(context: Context, investigation: Investigation) -> str:
    """Returns a sentence that leads to what the allow-list leaves out."""
    page, dashboard = f"/investigations/{investigation.id}", context.settings.public_url
    place = (
        link("the dashboard", dashboard + page) if dashboard else f"the dashboard, at {code(page)}"
    )
    return f"Logs and the text of errors are on {place}."


def with_evidence(
    context: Context, results: Sequence[tuple[Investigation, Result | Verification]], links: Links
) -> Links:
    """Commits the results' files to the evidence branch, and links to them by that commit."""
    repository = results[0][0].repository
    if not config_of(repository).pull_requests.evidence:
        return links
    files, paths = {}, {}
    for investigation, result in results:
        for name, content in _files(result, links).items():
            label = f"{result.platform or investigation.id}/{name}" if len(results) > 1 else name
            paths[label] = f"{slug(result.test)}/{investigation.id}/{name}"
            files[paths[label]] = ("100644", content)
    repo = context.github.repository(repository.full_name)
    try:
        sha = _commit(repo, files, config_of(repository).pull_requests.sign_off) if files else ""
    except Refused as error:
        # A rule of the repository may forbid the branch. The report stands without the files.
        log.warning("the evidence is not linked: %s", error)
        return links
    urls = {label: f"{repo.html_url}/blob/{sha}/{quote(path)}" for label, path in paths.items()}
    return links.model_copy(update={"evidence": urls})


def _files(result: Result | Verification, links: Links) -> dict[str, bytes]:
    """Made here from the result, so that no file which a test could have written is passed on."""
    record = json.dumps(result.model_dump(mode="json"), separators=(",", ":"))
    files = {
        HTML_FILE: render_html(result, links).encode(),
        SNAPSHOT_FILE: render_files(result).get(SNAPSHOT_FILE, b""),
        RESULT_FILE: record.encode(),
    }
    return {name: content for name, content in files.items() if 0 < len(content) <= _FILE_BYTES}


def _commit(repo: Repo, files: dict[str, tuple[str, bytes]], sign_off: str | None) -> str:
    head = repo.branch_tip(EVIDENCE_BRANCH)
    parent = repo.commit(head) if head else None
    tree = repo.create_tree(files, parent.tree if parent else None)
    if parent and parent.tree == tree:
        return parent.sha
    message = "Add evidence [skip ci]" + (f"\n\nSigned-off-by: {sign_off}" if sign_off else "")
    sha = repo.create_commit(message, tree, [head] if head else [])
    move_branch(repo, EVIDENCE_BRANCH, head, sha)
    return sha


def _same_cause(case: Case) -> str:
    if not case.followers:
        return ""
    ways = {True: "passes with the patch", False: "began with the same commit, and is not patched"}
    lines = [f"- {code(each.test)} {ways[each.patched]}." for each in case.followers]
    heading = f"### {len(lines)} more with the same cause\n\n"
    how = "Each was run to show that. The figures above are the first test's alone.\n\n"
    return clip(heading + how + "\n".join(lines), _LIST_UNITS) + "\n\n"


class Report:
    """A case in words. Until `link_evidence` is called, nothing is written to GitHub."""

    def __init__(self, case: Case, patch: Patch | None = None) -> None:
        """`patch` is given for a pull request."""
        self._case = case
        secrets = case.context.settings.secrets()
        self._pairs = [(it.investigation, publishable(it.result, secrets)) for it in case.tested]
        self.results = [result for _, result in self._pairs]
        if patch:
            # The gravest verdict leads, though it may have no patch, and shows the patch as pushed.
            diff = patch.diff.decode(errors="replace")
            pushed = {**dict(patch.applied), "patch": diff}
            if fix := case.patched[0].result.fix:
                pushed = {
                    "fix": fix.model_copy(update={"patch": diff, "waivers": patch.applied.waivers})
                }
            self.results[0] = publishable(self.results[0].model_copy(update=pushed), secrets)
        checked = {result.platform for result in self.results}
        self._links = plain_links(case.context, self._pairs[0][0], case.job_url).model_copy(
            update={"unverified": tuple(p for p in case.bug.platforms if p not in checked)}
        )
        self._manners = patch.manners if patch else case.manners
        self._with_patch = patch is not None
        self._linked = False
        self._test_name = slug(case.bug.test).rpartition("-")[0]

    def link_evidence(self) -> None:
        if not self._linked:
            self._links = with_evidence(self._case.context, self._pairs, self._links)
            self._linked = True

    @property
    def summary(self) -> str:
        lead = self.results[0]
        if not self._with_patch:
            if lead.verdict in CURES:  # its summary would describe a patch
                return f"{self._test_name} ran out of memory. {headline(lead)}"
            return summary(lead.model_copy(update={"pull_request": None, "fix": None}))
        kind = "ready" if self._case.is_cure else "draft"
        return summary(lead.model_copy(update={"pull_request": kind}))

    def title(self, prefix: str = "") -> str:
        case = self._case
        removed = (waiver for result in self.results for waiver in result.waivers.removed)
        urls = (case.bug.bug_url, *(waiver.bug_url for waiver in removed), case.bug.issue_url)
        url = next(filter(None, urls), None)
        return manners.title(
            self._manners,
            prefix + self.summary,
            bug=url and manners.bug_reference(url, case.repo.html_url),
            test=self._test_name,
            verdict=case.verdict,
        )

    def markdown(self, *notes: str, limit: int = 58_000) -> str:
        case, said = self._case, list(notes)
        if self._with_patch and case.tested[0] not in case.patched:
            where = case.tested[0].result.platform or "one platform"
            said.append(f"On {where} the verdict is {case.verdict}. The patch is for the others.")
        if self._with_patch and case.is_fix:
            said.append("The diff is the fix. Its merge closes the bug, and leaves no debt.")
        if case.bug.times_tuned and case.verdict == "tuning":
            said.append(
                f"This is tuning number {case.bug.times_tuned + 1} of this test. Something may be "
                "growing in steps that are each within the noise floor."
            )
        links = self._links.model_copy(update={"notes": tuple(said)})
        rest = _same_cause(case) + where_the_rest_is(case.context, self._pairs[0][0])
        return f"{render_markdown(self.results, links, limit=limit - len(rest.encode()))}\n{rest}\n"
