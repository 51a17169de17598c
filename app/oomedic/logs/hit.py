"""A hit: a line that reports an OOM, before it is known whether a test failed of it."""

import itertools
import math
import re
from dataclasses import dataclass

import re2

from oomedic.logs import lines
from oomedic.logs.figures import capacity_before, read_figures
from oomedic.logs.finding import Finding, Kind
from oomedic.logs.progress import Step
from oomedic.logs.rules import Phrase, Rulebook
from oomedic.logs.window import Window

_MAX_MESSAGE = 1000
_MAX_EXCERPT = 4000
_RAISED = re.compile(r" {0,2}E {2,}| ?E \w")
_DECORATION = re.compile(r"^[\s│|]*(?:E\s+)?|(?<!\s)\s*+│\s*+$")
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)\b(?::|$)|what\(\):|\(\d+\) ")
_SOURCE = re2.compile(
    r"(?:[>❱] +)?(?:\d+ +[│ ]*|-+> \d+ +)?"
    r"(?:case \S+:|(?:raise|except|return|def|class|import|throw|catch) [\w(\"']|from \S+ import "
    r"|[#@]\s?[a-zA-Z]"
    r"|(?:if|elif|with|for|while) .*[:({]$|(?:if|elif|assert|or|and) .*[\"']"
    r"|[\w.]+(?:\[.*\])? +\+?= .*[\"'(\[]|[\w.]+=[rf]?[\"'].*[\"'],?$"
    r"|(?:\w+\.)*(?:[a-z_]\w*)\([rf]?[\"'\w.]+[ ,\"']"
    r"|[rfb]?(?:\"[^\"]*\"|'[^']*')[,)]*$|\), [rf]?[\"']|\"\"\"|echo )"
)
# No code reads like this outside its strings and comments.
_REPORT = re.compile(r"\w(?:Error|Exception): +[^\s#]|\):? (?:failed|returned|out of)\b")
_STRING_OR_COMMENT = re.compile(r"\"[^\"]*\"?|(?<![a-z]{2})'[^']*'?|(?:^|\s)#.*|\bexcept .*")
_FRAME = re.compile(r'File ".*", line \d+|\S+\.py:\d+: (?:in \w+|\w*)$')
_ELSEWHERE = re.compile(r"\.py::|^\s*(?:[_―]+ .* [_―]+|={3,}.*|Traceback .*)$")
_SIZED = re.compile(r"to allocate \d")
_GOOGLETEST = re.compile(r"\[ +(RUN|OK|FAILED) +\]")
_SENTENCE_END = re.compile(r"[.!?:;\]] |Error\b")


@dataclass
class Hit:
    kind: Kind
    rule: str
    line: int
    message: str
    excerpt: str
    figures: dict[str, int]
    vague: bool
    # It is the exception that pytest reports, not something that the test printed.
    raised: bool
    # The test file that was running, where the log names no test.
    file: str | None = None
    # Its place in a unittest run.
    step: Step | None = None
    # It stands on one line with its test's id.
    beside_id: bool = False
    # Why no test may be given it.
    doubt: str | None = None

    def agrees(self, other: "Hit") -> bool:
        """Whether both may tell of one OOM."""
        shared = self.figures.keys() & other.figures.keys()
        # One line may round the request that the next gives in bytes.
        return self.kind == other.kind and all(
            math.isclose(
                self.figures[n], other.figures[n], rel_tol=0.001 * (n == "requested_bytes")
            )
            for n in shared
        )

    def absorb(self, other: "Hit") -> None:
        self.figures = other.figures | self.figures
        self.raised |= other.raised
        self.beside_id |= other.beside_id
        if self.vague and not other.vague:
            self.rule, self.message, self.vague = other.rule, other.message, False

    def finding(self, **test: object) -> Finding:
        names = ("kind", "rule", "line", "message", "excerpt", "doubt")
        told = {name: getattr(self, name) for name in names}
        return Finding.model_validate(told | self.figures | test)


def said(line: str) -> str:
    """A plain line without prefixes, pytest's `E`, or the border of a box."""
    return _DECORATION.sub("", lines.body(line))


def read_hit(
    book: Rulebook, window: Window, line: str, phrase: Phrase, *, in_traceback: bool, raised: bool
) -> Hit | None:
    """`line` is the window's text: plain, unwrapped, and without any test's id."""
    body = lines.body(line)
    raised = raised or bool(_RAISED.match(body))
    if not raised and _is_source(body, in_traceback):
        return None
    if phrase.groups is None and _is_advice(book, body.strip(), phrase):
        return None
    if phrase.rule.follows and not re.search(phrase.rule.follows, window.text_before()):
        return None
    after = window.after(10)
    if not raised and (_recovered(book, said(line), after) or _passed_in_googletest(window)):
        return None
    if book.recovery_pairs.search("\n".join([*window.before(1), line, *after[:1]])) and not raised:
        return None
    return _describe(book, window, line, phrase, after, raised)


def _is_source(body: str, in_traceback: bool) -> bool:
    """Tracebacks echo code, and code that handles an OOM has all its words."""
    text = body.strip(" \t│")
    if in_traceback and body.startswith(("    ", ">")) and not _EXCEPTION.match(text):
        return True
    # Ranks write over each other's lines, and some loggers put a traceback on one line.
    looks_like_code = bool(_SOURCE.match(text) or _FRAME.match(text))
    return looks_like_code and not _REPORT.search(_STRING_OR_COMMENT.sub("", text))


def _is_advice(book: Rulebook, text: str, phrase: Phrase) -> bool:
    if _SIZED.search(text, phrase.end):
        return False
    sentence = _SENTENCE_END.split(text[max(phrase.start - 100, 0) : phrase.start])[-1]
    return bool(book.advice_before.search(sentence) or book.advice_after.match(text[phrase.end :]))


def _recovered(book: Rulebook, text: str, after: list[str]) -> bool:
    thrown = bool(_EXCEPTION.match(text))
    if not thrown and any(book.recovery.search(line) for line in (text, *after[:1])):
        return True
    following = itertools.takewhile(lambda line: not _ELSEWHERE.search(line), after[:6])
    return any(
        book.recovery.search(line) and book.recovery_topic.search(line) for line in following
    )


def _passed_in_googletest(window: Window) -> bool:
    following = _GOOGLETEST.search(window.text_after())
    return bool(following and following[1] == "OK")


def _describe(
    book: Rulebook, window: Window, line: str, phrase: Phrase, after: list[str], raised: bool
) -> Hit:
    rule = phrase.rule
    text = continued = said(line)
    for following in after:
        other = book.match(said(following))
        if _ELSEWHERE.search(following) or (other and not other.rule.vague):
            break
        continued += said(following)
    figures = read_figures(book, text, continued, phrase.groups or {})
    if (rank := lines.rank(line)) is not None:
        figures.setdefault("rank", rank)
    unsized = rule.kind == "starved" and "capacity_bytes" not in figures
    if unsized and (capacity := capacity_before(book, window.text_before())):
        figures["capacity_bytes"] = capacity
    start = 0 if phrase.end < _MAX_MESSAGE else max(phrase.start - 200, 0)
    message = text[start : start + _MAX_MESSAGE].strip()
    own = "\n".join(window.lines())
    shown = [
        *(earlier[:160] for earlier in window.before(12)),
        own if len(own) < _MAX_MESSAGE * 1.2 else message,
        *(later[:160] for later in after[:5]),
    ]
    excerpt = "\n".join(shown).strip("\n")[:_MAX_EXCERPT]
    return Hit(rule.kind, rule.name, window.number, message, excerpt, figures, rule.vague, raised)
