"""Writes a report as Markdown that fits GitHub's limit, by leaving detail out, never by cutting."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.records.result import Result, Verification
from oomedic.redaction import one_line, printable
from oomedic.report import markup
from oomedic.report.document import (
    Block,
    Bullets,
    Code,
    Line,
    Link,
    Listing,
    Need,
    Paragraph,
    Section,
    Span,
    Table,
)
from oomedic.report.links import Links
from oomedic.report.mermaid import mermaid_chart
from oomedic.report.outline import outline

# GitHub takes 65,536 characters. Bytes are counted, which errs on the safe side.
LIMIT = 60_000
_SHORTENED = "Some detail was left out to fit. The result folder's `report.html` has all of it."


@dataclass(frozen=True)
class _Writer:
    need: Need
    rows: int
    characters: int
    shortened: bool = True

    def report(self, sections: Sequence[Section]) -> str:
        first, *rest = (section for section in sections if section.need >= self.need)
        parts = [f"## {first.title}", *map(self._block, first.blocks), *map(self._section, rest)]
        return "\n\n".join(parts + [_SHORTENED] * self.shortened) + "\n"

    def _section(self, section: Section) -> str:
        body = "\n\n".join(map(self._block, section.blocks))
        if not section.folded:
            return f"### {section.title}\n\n{body}"
        title = section.title
        if section.platform:
            name = re.sub(r"[^\w .+-]", "", one_line(section.platform))[:80]
            title += f" <code>{html.escape(name)}</code>"
        return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"

    def _block(self, block: Block) -> str:
        if isinstance(block, Paragraph):
            return ("> " if block.notice else "") + self._line(block.line)
        if isinstance(block, Bullets):
            items = [self._line(item) for item in block.items[: self.rows]]
            if more := len(block.items[self.rows :]):
                items.append(f"and {more} more")
            return "\n".join(f"- {item}" for item in items)
        if isinstance(block, Table):
            return self._table(block)
        if isinstance(block, Listing):
            return markup.fence(self._clip(block.text, 10), block.language)
        return mermaid_chart(block.trials)

    def _table(self, table: Table) -> str:
        rule = ["--:" if index in table.figures else "---" for index in range(len(table.header))]
        rows = [
            [self._line(cell).replace("|", "\\|") for cell in row]
            for row in table.rows[: self.rows]
        ]
        text = "\n".join(f"| {' | '.join(row)} |" for row in (table.header, rule, *rows))
        more = len(table.rows[self.rows :])
        return f"{text}\n\nAnd {more} more rows." if more else text

    def _line(self, line: Line) -> str:
        # Neighbouring prose is escaped as one, or two harmless halves could make up a link.
        spans: list[Span] = []
        for span in line[: 4 * self.rows]:
            if isinstance(span, str) and spans and isinstance(spans[-1], str):
                spans[-1] += span
            else:
                spans.append(span)
        more = " …" if line[4 * self.rows :] else ""
        pieces = (self._span(span, first=not index) for index, span in enumerate(spans))
        return markup.joined(pieces).strip() + more

    def _span(self, span: Span, *, first: bool) -> str:
        if isinstance(span, str):
            before, after = (" " * edge.isspace() for edge in (span[:1], span[-1:]))
            escaped = markup.escape(self._clip(span), starts_line=first)
            return before + escaped + after if escaped else before
        if isinstance(span, Code):
            return markup.linked(markup.code(self._clip(span.text)), span.url)
        if isinstance(span, Link):
            return markup.link(span.text, span.url)
        return f"**{markup.escape(span.text, starts_line=False)}**"

    def _clip(self, text: str, times: int = 1) -> str:
        most = self.characters * times
        if len(text) <= most:
            return text
        # Redacted first: half a token would no longer be recognised.
        return printable(text[: most + 10_000])[:most] + "…"


_WRITERS = (
    _Writer(Need.EXTRA, rows=100, characters=2000, shortened=False),
    _Writer(Need.DETAIL, rows=100, characters=1000),
    _Writer(Need.DETAIL, rows=30, characters=400),
    _Writer(Need.EVIDENCE, rows=20, characters=400),
    _Writer(Need.VERDICT, rows=10, characters=400),
    _Writer(Need.VERDICT, rows=4, characters=120),
)


def _fitted(sections: Sequence[Section], limit: int) -> str:
    for writer in _WRITERS:
        if len((text := writer.report(sections)).encode()) <= limit:
            return text
    return f"## {sections[0].title}\n\n{_SHORTENED}\n"


def render_markdown(
    results: Sequence[Result], links: Links | None = None, *, limit: int = LIMIT
) -> str:
    """The body of a pull request, an issue or a comment. One result a platform; the first leads."""
    return _fitted(outline(results[0], links or Links(), results[1:]), limit)


def render_verification(
    verification: Verification, links: Links | None = None, *, limit: int = LIMIT
) -> str:
    return _fitted(outline(verification, links or Links()), limit)
