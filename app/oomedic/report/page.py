"""Writes a report as one HTML file that needs no scripts and no network."""

from collections.abc import Iterator
from importlib.resources import files

from markupsafe import Markup, escape

from oomedic.records.result import Result, Verification
from oomedic.redaction import one_line, printable
from oomedic.report import charts, markup
from oomedic.report.breakdown import compared_trials
from oomedic.report.document import (
    Block,
    Bullets,
    Code,
    Line,
    Listing,
    Paragraph,
    Section,
    Span,
    Strong,
    Table,
)
from oomedic.report.links import Links
from oomedic.report.outline import outline
from oomedic.report.svg import element

_PAGE = Markup("""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body><main>
{body}
</main></body>
</html>
""")


def render_html(result: Result | Verification, links: Links | None = None) -> str:
    first, *rest = outline(result, links or Links())
    parts = [element("h1", first.title), *map(block_html, first.blocks)]
    for section in rest:
        parts += [element("h2", section.title), *_pictures(result, section)]
        parts += map(block_html, section.blocks)
    style = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    title = one_line(f"{result.test}: {first.title}")
    return str(_PAGE.format(title=title, style=style, body=Markup("\n").join(parts)))


def _pictures(result: Result | Verification, section: Section) -> Iterator[Markup]:
    trials = compared_trials(result)
    if section.topic == "memory":
        yield charts.breakdown_svg(trials)
    elif section.topic == "trials":
        yield charts.sweep_svg(result.trials, result.required_headroom_bytes)
    elif section.topic == "largest":
        for label, trial in trials.items():
            if trial.memory and (flame := charts.flame_svg(trial.memory)):
                yield element("h3", f"{label} (trial {trial.number})")
                yield flame


def block_html(block: Block) -> Markup:
    if isinstance(block, Paragraph):
        return element("blockquote" if block.notice else "p", _line(block.line))
    if isinstance(block, Bullets):
        return element("ul", *(element("li", _line(item)) for item in block.items))
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Listing):
        return element("pre", *_listing(block), tabindex=0)
    return charts.timeline_svg(block.trials)


def _listing(listing: Listing) -> Iterator[Markup]:
    kinds = {"+": "added", "-": "removed"} if listing.language == "diff" else {}
    for line in printable(listing.text).splitlines():
        text, kind = escape(f"{line}\n"), kinds.get(line[:1])
        yield element("span", text, class_=kind) if kind else text


def _table(table: Table) -> Markup:
    def row(tag: str, cells: list[Markup]) -> Markup:
        kinds = ("figure" if index in table.figures else "text" for index in range(len(cells)))
        return element(
            "tr", *(element(tag, c, class_=k) for c, k in zip(cells, kinds, strict=True))
        )

    head = element("thead", row("th", [escape(name) for name in table.header]))
    body = element("tbody", *(row("td", [_line(cell) for cell in cells]) for cells in table.rows))
    return element("div", element("table", head, body), class_="scroll", tabindex=0)


def _line(line: Line) -> Markup:
    return Markup().join(map(_span, line))


def _span(span: Span) -> Markup:
    if isinstance(span, str):
        pieces = markup.words(printable(span))
        return Markup().join(element("code", text) if code else text for text, code in pieces)
    if isinstance(span, Strong):
        return element("strong", span.text)
    inner = element("code", span.text) if isinstance(span, Code) else span.text
    url = markup.address(span.url)
    return element("a", inner, href=url) if url else element("span", inner)
