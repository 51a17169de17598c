"""The filters with which templates print times, tests and links."""

import re
from datetime import datetime
from urllib.parse import quote

from markupsafe import Markup, escape

from oomedic.records.commit import short_sha
from oomedic_service.store.columns import now

# Controls, and the marks that reverse text, with which one name could pose as another.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\][^\s]*", re.IGNORECASE)
_UNITS = ((365 * 86400, "y"), (86400, "d"), (3600, "h"), (60, "min"))


def visible(value: object) -> object:
    """Applied to all that a template prints."""
    if value is None:
        return ""
    if isinstance(value, str):
        shown = _INVISIBLE.sub("\ufffd", value)
        return Markup(shown) if isinstance(value, Markup) else shown
    return value


def web_address(url: str | None) -> str | None:
    """`url` if it is fit for a link. Addresses come from waivers and webhooks."""
    return url if url and _WEB_ADDRESS.fullmatch(url) else None


def page_of(repository_url: str | None, *parts: object) -> str | None:
    return (
        repository_url and f"{repository_url}/{quote('/'.join(map(str, parts)), errors='replace')}"
    )


def age(moment: datetime | None, suffix: str = "") -> Markup:
    if moment is None:
        return Markup()
    seconds = (now() - moment).total_seconds()
    spans = (f"{seconds // size:.0f} {unit}{suffix}" for size, unit in _UNITS if seconds >= size)
    return Markup('<time datetime="{}" title="{:%Y-%m-%d %H:%M} UTC">{}</time>').format(
        moment.isoformat(timespec="seconds"),
        moment,
        next(spans, "just now" if suffix else "<1 min"),
    )


def test_parts(test: str) -> tuple[str, str]:
    """Where the test is, and its function with the parameters."""
    names, bracket, parameters = test.partition("[")
    place, _, function = names.rpartition("::")
    return place, function + bracket + parameters


def breakable(text: str) -> Markup:
    """Lets a long id wrap between its words."""
    return Markup("<wbr>").join(map(escape, re.split(r"(?<=[_/\[])|(?<=::)", text)))


def link_bugs(sentence: str) -> Markup:
    html = str(escape(sentence))
    return Markup(re.sub(r"\bbug ([0-9]{1,18})\b", r'<a href="/bugs/\1">\g<0></a>', html))


def short_commit(commit: str) -> str:
    """It may be a branch's name."""
    if re.fullmatch(r"[0-9a-f]{40,64}", commit):
        return short_sha(commit)
    return commit if len(commit) <= 30 else f"{commit[:29]}…"
