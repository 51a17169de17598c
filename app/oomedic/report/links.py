"""What a report links to, and what its publisher knows beyond the results."""

from urllib.parse import quote

from pydantic import Field

from oomedic.records.model import Model
from oomedic.report.document import Code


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
    return Code(commit[:9], _page(links, f"commit/{commit}"))


def line_link(links: Links, commit: str, path: str, line: int) -> Code:
    page = None if ".." in path.split("/") else _page(links, f"blob/{commit}/{path}")
    return Code(f"{path}:{line}", page and f"{page}#L{line}")
