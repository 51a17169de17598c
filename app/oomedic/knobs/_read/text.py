"""Finds knobs in strings: flags, `key=value`, and inline YAML or JSON."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from oomedic.engines import Spec
from oomedic.knobs._catalogue import FOREIGN_SECTIONS, Catalogue, section_of
from oomedic.knobs._read.setting import Setting
from oomedic.knobs._source import Site
from oomedic.knobs._trace.strings import cut
from oomedic.knobs._trace.values import (
    ABSENT,
    HOLE,
    Choice,
    Const,
    Sequence,
    Text,
    Value,
    is_string,
    options,
    render,
)
from oomedic.knobs.knob import Number

NUMBER = re.compile(r"(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_BARE_FLAG = re.compile(r"(?<![\w-])--(?P<no>no-)?(?P<key>[\w-]+)")
_MAX_TEXT = 100_000


def to_number(text: str) -> Number | None:
    if len(text) > 24 or not NUMBER.fullmatch(text):
        return None
    number = int(text) if text.replace("_", "").isdecimal() else float(text)
    return number if number < 2**63 else None


def command_line(words: Sequence) -> Text:
    """A list of arguments as one string. A word that may be missing is marked `in doubt`."""
    parts: list[Value] = []
    for word in words.items:
        present = [each for each in options(word) if each is not ABSENT]
        only = present[0] if len(present) == 1 else word
        pieces = only.parts if isinstance(only, Text) else (only,)
        if isinstance(word, Choice) and only is not word:
            pieces = tuple(each.with_changes(doubt=word.condition) for each in pieces)
        parts += [*pieces, Const(" ")]
    return Text(tuple(parts), trail=words.trail)


@lru_cache(maxsize=8)
def _pattern(keys: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?<![\w.-])(?P<dashes>--)?(?P<parents>(?:[\w-]{{1,64}}\.){{0,4}})(?P<key>{keys})"
        rf"(?(dashes)(?:=|\s+)|[\"']?[ \t]*[=:][ \t]*)[\"']?(?!--)(?P<value>[^\s,;\"'}}\])]+)"
    )


def settings_in(text: Value, catalogue: Catalogue, section: str | None, at: Site) -> list[Setting]:
    rendered = render(text)[:_MAX_TEXT]
    found: dict[object, list[Setting]] = {}
    for match in _pattern(catalogue.pattern).finditer(rendered):
        parents = match["parents"].split(".")[:-1] or list(_parents(rendered, match.start()))
        if any(FOREIGN_SECTIONS.search(each) for each in parents):
            continue
        spec = catalogue.match(match["key"], section_of(parents[-1]) if parents else section)
        if spec and spec.is_boolean and match["dashes"]:
            continue
        if spec and (setting := _setting(spec, text, match, at)):
            # Of a flag that is given twice the last counts. A key may be another server's.
            setting = replace(setting, is_repeated=bool(match["dashes"]) and spec.name in found)
            found[spec.name if match["dashes"] else match.start()] = [setting]
    for match in _BARE_FLAG.finditer(rendered):
        if (spec := catalogue.match(match["key"], None)) and spec.is_boolean:
            word = cut(text, *match.span()).parts[0]
            on = Setting(spec, word, not match["no"], is_bare_flag=True)
            found[spec.name] = [undecided(spec, word, word.doubt) if word.doubt else on]
    return [setting for each in found.values() for setting in each]


def _parents(text: str, position: int) -> Iterator[str]:
    """The key that encloses a position in inline JSON or YAML."""
    before = text[max(0, position - 2000) : position]
    if braced := re.search(r"([\w-]{1,64})[\"']?\s*[:=]?\s*['\"]?\{[^{}]*$", before):
        yield braced[1]
        return
    *lines, own = before.split("\n")
    depth = len(own) - len(own.lstrip())
    for line in reversed(lines):
        if line.strip() and len(line) - len(line.lstrip()) < depth:
            yield line.strip().partition(":")[0]
            return


def _setting(spec: Spec, text: Value, match: re.Match[str], at: Site) -> Setting | None:
    parts = cut(text, *match.span("value")).parts
    value, word = parts[0], match["value"]
    doubts = [each.doubt for each in cut(text, *match.span()).parts]
    if doubt := next(filter(None, doubts), None):
        return undecided(spec, value, doubt)
    site = value.trail[0] if value.trail else at
    number = to_number(word)
    if spec.role == "graph_batch" and match["key"].endswith(("bs", "sizes", "bs-decode")):
        following = re.match(r"[\s,]+\d", match.string[match.end() : match.end() + 8])
        if word.startswith("[") or ("max" not in match["key"] and following):
            return Setting(spec, value, unresolved=(site, "it is a list of sizes in a string"))
    if isinstance(value, Choice):
        return undecided(spec, value, value.condition)
    if number is None or len(parts) > 1 or not isinstance(value, Const):
        plausible = match["dashes"] or spec.is_boolean or (word == HOLE and spec.is_env)
        return unresolved(spec, value, at) if plausible and not word.startswith("-") else None
    if number <= 0 and not spec.takes_zero:
        return None
    return Setting(spec, value, number, offset=value.offset if is_string(value) else None)


def undecided(spec: Spec, value: Value, condition: Site) -> Setting:
    reason = f"it depends on `{excerpt(condition)}`, which only a run can decide"
    return Setting(spec, value, unresolved=(condition, reason))


def unresolved(spec: Spec, value: Value, at: Site) -> Setting:
    site = value.trail[0] if value.trail else at
    # A function's name says less than the expression that reads its argument.
    if not hasattr(site.node, "ctx") and hasattr(site.node, "body") and len(value.trail) > 1:
        site = value.trail[1]
    return Setting(spec, value, unresolved=(site, f"`{excerpt(site)}` cannot be resolved"))


def excerpt(site: Site) -> str:
    code = " ".join(site.code.split()) if hasattr(site.node, "lineno") else "the environment"
    code = code.encode(errors="replace").decode()
    return code if len(code) <= 70 else f"{code[:67]}..."
