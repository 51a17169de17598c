"""Lays an investigation out for a page, from the sections of its report, so that the two agree."""

from dataclasses import dataclass, field

from markupsafe import Markup

from oomedic.records.result import Check, Result, Verification
from oomedic.report import Links, charts, compared_trials
from oomedic.report.document import Listing, Section
from oomedic.report.figures import shown_checks
from oomedic.report.outline import outline
from oomedic.report.page import block_html


@dataclass(frozen=True)
class Card:
    title: str
    html: Markup


@dataclass
class Findings:
    opening: Card
    checks: list[Check]
    # By title: the tone and text of each line.
    diffs: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    breakdown: Card | None = None
    timeline: Card | None = None
    evidence: list[Card] = field(default_factory=list)
    details: list[Card] = field(default_factory=list)


def lay_out(result: Result | Verification, repository_url: str | None) -> Findings:
    first, *sections = outline(result, Links(repository=repository_url))
    findings = Findings(_card(first), shown_checks(result))
    for section in sections:
        if section.topic == "memory":
            findings.breakdown = _card(section, charts.breakdown_svg(compared_trials(result)))
        elif section.topic == "timeline":
            findings.timeline = _card(section)
        elif section.topic == "diff" and isinstance(listing := section.blocks[0], Listing):
            findings.diffs[section.title] = _diff_lines(listing.text)
        elif section.topic not in ("checks", "trials"):
            (findings.details if section.folded else findings.evidence).append(_card(section))
    return findings


def _card(section: Section, *pictures: Markup) -> Card:
    return Card(section.title, Markup("\n").join((*pictures, *map(block_html, section.blocks))))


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
