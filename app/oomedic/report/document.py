"""A report before it is Markdown or HTML. All text in it is plain; the writers escape it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from oomedic.records.trial import Trial


@dataclass(frozen=True)
class Code:
    text: str
    url: str | None = None


@dataclass(frozen=True)
class Link:
    text: str
    url: str | None


@dataclass(frozen=True)
class Strong:
    text: str


Span = str | Code | Link | Strong
Line = Sequence[Span]


@dataclass(frozen=True)
class Paragraph:
    line: Line
    # Set apart, as something that the reader must not miss.
    notice: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Line]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Line]]
    # The columns of figures, which align to the right.
    figures: Sequence[int] = ()


@dataclass(frozen=True)
class Listing:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Timeline:
    trials: Mapping[str, Trial]


Block = Paragraph | Bullets | Table | Listing | Timeline


class Need(IntEnum):
    """A report that is too long loses its least needed sections first."""

    EXTRA = 0
    DETAIL = 1
    EVIDENCE = 2
    VERDICT = 3


@dataclass(frozen=True)
class Section:
    # Words of our own, never text from outside.
    title: str
    blocks: Sequence[Block]
    need: Need = Need.EVIDENCE
    folded: bool = False
    # The platform that it is about, in a report on several.
    platform: str | None = None
    # For a page that draws a picture above it, or gives it a place of its own.
    topic: Literal["memory", "checks", "timeline", "largest", "trials", "diff"] | None = None


def listed(spans: Iterable[Span], separator: str = ", ") -> list[Span]:
    return [part for span in spans for part in (separator, span)][1:]


def plain(line: Line) -> str:
    return "".join(span if isinstance(span, str) else span.text for span in line)
