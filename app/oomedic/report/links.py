"""What a report links to, and what its publisher knows beyond the results."""

from urllib.parse import quote

from pydantic import Field

from oomedic.records.commit import short_sha
from oomedic.records.model import Model
from oomedic.records.result import Result, Verification
from oomedic.report.document import Code, Line


class Links(Model):
    # The repository's page, such as https://github.com/owner/name.
    repository: str | None = None
    job: str | None = None
    dashboard: str | None = None
    # By file name.
    evidence: dict[str, str] = Field(default_factory=dict)
    # Plain sentences for the top of the report.
    notes: tuple[str, ...] = ()
    # Platforms on which the test failed, and that no runner checked.
    unverified: tuple[str, ...] = ()


def _page(links: Links, path: str) -> str | None:
    if links.repository is None:
        return None
    return f"{links.repository.rstrip('/')}/{quote(path, errors='replace')}"


def commit_link(links: Links, commit: str) -> Code:
    return Code(short_sha(commit), _page(links, f"commit/{commit}"))


def named_commit(links: Links, result: Result | Verification, commit: str) -> Line:
    """Returns the commit's link, with its subject where the result has that."""
    subject = result.subjects.get(commit)
    if isinstance(result, Result) and result.culprit and result.culprit.commit == commit:
        subject = result.culprit.commit_subject or subject
    # As code, since a subject's "#123" would leave a mention on that pull request.
    link = commit_link(links, commit)
    return [link, " ", Code(subject)] if subject else [link]


def line_link(links: Links, commit: str, path: str, line: int) -> Code:
    page = None if ".." in path.split("/") else _page(links, f"blob/{commit}/{path}")
    return Code(f"{path}:{line}", page and f"{page}#L{line}")
