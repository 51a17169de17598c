"""The rules of `rules.toml`, of the engines and of a repository, compiled."""

import functools
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

import re2

from oomedic.engines import ENGINES
from oomedic.logs.finding import Kind

if TYPE_CHECKING:
    # Loading the whole configuration would take a good part of a short scan's time.
    from oomedic.config.logs import LogRule

SIZE = r"\d[\d,]{0,25}(?:\.\d*)? *(?:[KMGTPE]i?B|bytes?|[BKMGT]\b)"
# A ceiling, of which little is used. Short of about 450 bytes for each of a pattern's instructions,
# RE2 silently takes a path that is hundreds of times slower.
SIEVE_BYTES = 96 * 2**20
_TOKEN = re.compile(r"\\.|\(\?-i:|\[(?:\\.|[^\]])*\]|\{[\d,]*\}|.")
# A wrapped line goes on after CI's next time stamp.
_WRAP = r"\r*\n(?:[\[\d][\d:.TZ\]-]* )?"
_GAP = rf"(?:[ \t\xc2\xa0]|{_WRAP}|\nE |\x1b\[[\d;]*m)+"


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Kind
    says: tuple[str, ...]
    also: str = ""
    unless: str | None = None
    follows: str | None = None
    vague: bool = False


@dataclass(frozen=True)
class Phrase:
    """Where a rule fits a line."""

    rule: Rule
    start: int
    end: int
    # What the named groups of a repository's rule took.
    groups: dict[str, str] | None = None


class Rulebook:
    def __init__(self, own: tuple["LogRule", ...]) -> None:
        data = _data()
        self._rules = [*_engines_rules(), *map(_rule, data["rules"])]
        self._own = [(rule, _own_pattern(rule)) for rule in own]
        self._any = _set_of(_spaced(rule.says, True) for rule in self._rules)
        self._ignored = _linear(_either(data["ignore"]))
        self._ignored_wrapped = _linear(_either(data["ignore_wrapped"]))
        self.advice_before = _compiled(data["advice_before"])
        self.advice_after = _compiled(data["advice_after"])
        self.recovery = _compiled(data["recovery"])
        self.recovery_topic = _compiled(data["recovery_topic"])
        self.recovery_pairs = _linear(_either(data["recovery_pairs"]))
        self._cut: list[list[str]] = [wording.split("|") for wording in data["cut"]]
        self.lost_server = _linear(_either(data["lost_server"]))
        self.lost_process = _linear(_either(data["lost_process"]))
        self._figures = [_sized(pattern) for pattern in data["figures"]]
        self._any_figure = _set_of(self._figures)
        self.capacity_before = _sized(data["capacity_before"])
        phrases = {phrase for rule in self._rules for phrase in rule.says}
        cues = [*sorted(map(_wrappable, phrases)), *data["lost_server"], *data["lost_process"]]
        self.cues = f"(?i:{_either(cues)})"
        # In the raw log a line starts with a time stamp, so an anchor is tried only later.
        self.own_cues = [
            re.sub(r"^(\(\?\w+\))?\^|(?<!\\)\$$", r"\1", rule.pattern)
            for rule in own
            if rule.kind != "ignore"
        ]

    def figures(self, text: str) -> Iterator[dict[str, str]]:
        """The named groups of each pattern that fits, the most exact pattern first."""
        for index in sorted(self._any_figure.Match(text) or ()):
            if found := re.search(self._figures[index], text):
                yield found.groupdict()

    def uncut(self, text: str) -> str:
        """A summary line with the wording completed in which pytest cut it."""
        kept = text.removesuffix("...")
        for enough, rest in self._cut if kept != text else ():
            before, found, after = kept.rpartition(enough)
            if found and rest.startswith(after):
                return before + enough + rest
        return text

    def match(
        self, text: str, *, wrapped: bool = False, unwrapped: Callable[[], str] = str
    ) -> Phrase | None:
        """A repository's rules come first. Wrapping may have taken a phrase's spaces.

        `unwrapped` gives the whole message, if the line may be only a piece of one.
        """
        for own, pattern in self._own:
            if found := pattern.search(text):
                if own.kind == "ignore":
                    return None
                groups = {key: value for key, value in found.groupdict().items() if value}
                rule = Rule(own.name, own.kind, (own.pattern,))
                return Phrase(rule, found.start(), found.end(), groups)
        fitting = self._any.Match(text)
        if not fitting or self._ignored.search(text):
            return None
        whole = unwrapped()
        if self._ignored_wrapped.search(f"{text}\n{whole}"):
            return None
        for rule in (self._rules[index] for index in sorted(fitting)):
            found = _linear(_spaced(rule.says, wrapped)).search(text)
            barred = rule.unless and re.search(rule.unless, text, re.IGNORECASE)
            if found and not barred and any(map(_linear(rule.also).search, (text, whole))):
                return Phrase(rule, *found.span())
        return None


@functools.lru_cache(maxsize=32)
def rulebook(own: tuple["LogRule", ...] = ()) -> Rulebook:
    return Rulebook(own)


@functools.lru_cache(maxsize=128)
def sieve(pattern: str, *, utf8: bool = False) -> Any:
    """Searches raw bytes in one pass, however many phrases the pattern holds."""
    options = _options()
    if not utf8:
        options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = SIEVE_BYTES
    return re2.compile(pattern.encode(), options)


def _own_pattern(rule: "LogRule") -> Any:
    from oomedic.config.logs import compile_pattern

    return compile_pattern(rule.pattern)


def _set_of(patterns: Iterable[str]) -> Any:
    """Tells in one pass which of many patterns fit, so that Python's engine tries only those."""
    together = re2.Set.SearchSet(_options())
    for pattern in patterns:
        together.Add(pattern)
    together.Compile()
    return together


def _options() -> Any:
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False
    return options


@functools.cache
def _linear(pattern: str) -> Any:
    return re2.compile(f"(?i){pattern}", _options())


@functools.cache
def _data() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("rules.toml").read_text("utf-8"))


def _rule(entry: dict[str, Any]) -> Rule:
    says = tuple(entry["says"])
    also, unless, vague = entry.get("and", ""), entry.get("unless"), entry.get("vague", False)
    return Rule(entry["name"], entry["kind"], says, also, unless, entry.get("follows"), vague)


def _engines_rules() -> list[Rule]:
    failures = (failure for engine in ENGINES.values() for failure in engine.failures)
    return [Rule(each.name, each.kind, each.says, each.also) for each in failures]


def _spaced(says: tuple[str, ...], wrapped: bool) -> str:
    return "(?i)" + _either(says).replace(" ", r"\s*" if wrapped else r"\s+")


def _either(patterns: Iterable[str]) -> str:
    return "|".join(patterns)


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("\n", ""), re.IGNORECASE)


def _sized(pattern: str) -> str:
    return "(?i)" + pattern.replace(" ", " *").replace("{size}", SIZE)


def _wrappable(phrase: str) -> str:
    """The phrase as it may stand in the raw log: wrapped at any place, and coloured."""
    tokens = _TOKEN.findall(phrase.removesuffix("$"))
    parts = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        parts.append(_GAP if token == " " else token)
        if re.fullmatch(r"[\w:]{2}", token + following):
            parts.append(f"(?:{_WRAP})?")
    return "".join(parts)
