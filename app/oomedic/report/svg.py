"""The pieces that the charts are drawn with.

Widths are percentages and heights are pixels, so a chart fills a phone or a desk with text of one
size. There are no style attributes, which a strict content security policy would refuse.
"""

from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

from oomedic.redaction import one_line

RED, BLUE, GREEN, GREY = "#e5534b", "#2f81f7", "#2da44e", "#8c959f"
AMBER, PURPLE, TEAL, PINK = "#d4a017", "#a371f7", "#1ba39c", "#db61a2"
LIGHT_BLUE = "#9ec7f5"
LINE_HEIGHT = 20


def element(name: str, /, *children: str, **attributes: object) -> Markup:
    """Children that are not `Markup` are text."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
    )
    inner = "".join(c if isinstance(c, Markup) else escape(one_line(c)) for c in children)
    return Markup(f"<{name}{written}>{inner}</{name}>")


def percent(part: float, whole: float) -> str:
    return f"{100 * max(0, part) / whole if whole > 0 else 0:.2f}%"


def label(text: str, x: object, y: float, anchor: str = "start") -> Markup:
    return element("text", text, x=x, y=y, fill="currentColor", text_anchor=anchor)


def bar(x: str, y: float, width: str, height: float, colour: str, tip: str) -> Markup:
    return element("rect", element("title", tip), x=x, y=y, width=width, height=height, fill=colour)


def track(y: float, height: float) -> Markup:
    return element("rect", y=y, width="100%", height=height, fill=GREY, fill_opacity=0.18)


def legend(entries: Sequence[tuple[str, str]], top: float) -> tuple[list[Markup], float]:
    """Two columns of (text, colour), and where they end."""
    parts = []
    for index, (text, colour) in enumerate(entries):
        swatch = element("rect", y=4, width=10, height=10, rx=2, fill=colour)
        x, y = f"{index % 2 * 50}%", top + index // 2 * LINE_HEIGHT
        parts.append(element("svg", swatch, label(text, 15, 13), x=x, y=y, width="50%", height=18))
    return parts, top + (len(entries) + 1) // 2 * LINE_HEIGHT


def chart(kind: str, description: str, height: float, parts: Iterable[Markup]) -> Markup:
    return element(
        "svg",
        *parts,
        class_=f"chart chart-{kind}",
        role="img",
        aria_label=description,
        width="100%",
        height=round(height),
        font_size=12,
    )
