"""Lays an investigation out for a page, from the sections of its report, so that the two agree."""

from dataclasses import dataclass, field

from markupsafe import Markup

from oomedic.records.result import Check, CheckName, Result, Verification
from oomedic.report import Links, charts, compared_trials
from oomedic.report.document import Listing, Section, Timeline
from oomedic.report.outline import outline
from oomedic.report.page import block_html

# A reader takes silence about these two for an all-clear.
_ALWAYS_SHOWN: tuple[CheckName, ...] = ("leak", "regression")


@dataclass(frozen=True)
class Card:
    title: str
    html: Markup


@dataclass
class Findings:
    opening: Card
    checks: list[Check]
    # The tone and text of each line of the patch.
    diff: list[tuple[str, str]]
    breakdown: Card | None = None
    timeline: Card | None = None
    evidence: list[Card] = field(default_factory=list)
    details: list[Card] = field(default_factory=list)


def lay_out(result: Result | Verification, repository_url: str | None) -> Findings:
    first, *sections = outline(result, Links(repository=repository_url))
    patch = result.patch if isinstance(result, Result) else None
    findings = Findings(_card(first), _checks(result), _diff_lines(patch or ""))
    trials = compared_trials(result)
    for section in sections:
        lead = section.blocks[0]
        is_diff = isinstance(lead, Listing) and lead.language == "diff"
        if is_diff or section.title == "Checks" or section.picture == "sweep":
            continue
        if section.picture == "breakdown":
            findings.breakdown = _card(section, charts.breakdown_svg(trials))
        elif isinstance(lead, Timeline):
            findings.timeline = _card(section)
        elif section.folded or section.picture or isinstance(lead, Listing):
            findings.details.append(_card(section))
        else:
            findings.evidence.append(_card(section))
    return findings


def _card(section: Section, *pictures: Markup) -> Card:
    return Card(section.title, Markup("\n").join((*pictures, *map(block_html, section.blocks))))


def _checks(result: Result | Verification) -> list[Check]:
    made = {check.name for check in result.checks}
    missing = [name for name in _ALWAYS_SHOWN if name not in made and isinstance(result, Result)]
    return [*result.checks, *(Check(name=name, state="not_checked", detail="") for name in missing)]


def _diff_lines(patch: str) -> list[tuple[str, str]]:
    lines = []
    in_hunk = False
    for line in patch.rstrip("\n").split("\n") if patch else ():
        if line.startswith("diff --git "):
            in_hunk = False
        elif line.startswith("@@"):
            in_hunk = True
            lines.append(("busy", line))
        elif in_hunk:
            lines.append(({"+": "good", "-": "bad"}.get(line[:1], ""), line.removesuffix("\r")))
        elif line.startswith("+++ "):
            lines.append(("plain", line.removeprefix("+++ ").removeprefix("b/")))
    return lines
