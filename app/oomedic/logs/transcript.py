"""Follows the test runs in a log, from the lines that the sieve let through."""

import re
from dataclasses import replace

from oomedic.logs import lines
from oomedic.logs.hit import read_hit, said
from oomedic.logs.pytest_lines import (
    FAILING,
    Mention,
    lone_status,
    read_file,
    read_mention,
    read_one_line_failure,
    read_unittest,
    without_id,
)
from oomedic.logs.rules import Rulebook
from oomedic.logs.session import Allowance, Case, Session
from oomedic.logs.window import Window

_START = "test session starts"
# The parts of pytest's report that tell of tests which did not fail.
_MUTED = "PASSES|XPASSES|XFAILURES|warnings summary|rerun test summary"
_PARTS = f"{_START}|FAILURES|ERRORS|short test summary|slowest|{_MUTED}"
_COLOURS = r"(?:(?:\x1b|\^\[)\[[\d;]*m)*"
_END = rf"{_COLOURS} *\r*\n"
# Every line that changes whose output follows, but for a test's start and its pass.
CUES = "|".join(
    (
        rf"FAILED|FAIL{_END}|ERROR{_COLOURS}(?: +{_COLOURS} *\[[ \d%/]+\])?{_END}",
        rf"ERROR{_COLOURS} (?:\[[\d.]+s\] )?[^\s:]+\.py{_COLOURS}::",
        r"(?:ERROR|FAIL)(?: \[[\d.]+s\])?: \w+ \([\w.]+\)",
        r"\w\) \.\.\. |Ran \d+ tests? in|python3? \S*test\w*\.py",
        rf"[\n ]ok{_END}|\[CI Test Method\]|test\w*\.py{_COLOURS} ",
        rf" _+{_END}|= {_COLOURS}(?:{_PARTS})|-- Docs: ",
        rf"(?:passed|failed|errors?|skipped|warnings?|deselected|reruns?){_COLOURS} in [\d.]+ ?s",
    )
)
_PART = re.compile(rf"=+ ({_PARTS})[\w ()]* =+$")
_COUNT = r"\d+ (?:subtests? )?(?:x?passed|x?failed|errors?|skipped|warnings?|deselected|reruns?)"
_LAST_LINE = re.compile(rf"(?:^|= )({_COUNT}(?:, \d+ [a-z ]+)*) in [\d.]+ ?s|^Ran \d+ tests? in")
_TITLE = re.compile(
    r"(?:^|\s)_+ (ERROR (?:at \w+ of|collecting) )?(_*[^\W\d_][\w./-]*(?:\[.*\])?) _+\s*$"
)
_SCRIPT = re.compile(r"\bpython3? (\S*test\w*\.py)")
_SGLANG_METHOD = re.compile(r"\[CI Test Method\] (\w+)\.(\w+)")
_TEST_FILE = re.compile(
    r'^\s*(?:File ")?((?:[^\s"]*[/\\])?(?:test_\w*|\w*_test)\.py)(?::\d+:|", line \d+)'
)
_CHECKOUT = re.compile(r"^(?:.*?/(?:_?_w|_?work)/([^/]+)/\1/|.*?/(?=tests?/)|.*/)")
_MAX_SESSIONS = 5000
_MAX_NESTING = 4


class Transcript:
    def __init__(self, book: Rulebook, *, in_traceback: bool = False) -> None:
        self._book = book
        self._allowance = Allowance()
        self._session = Session(self._allowance)
        self._session.in_traceback = in_traceback
        self._outer: list[Session] = []
        self.sessions = [self._session]
        # The file that unittest calls `__main__`.
        self._script: str | None = None

    @property
    def listing(self) -> bool:
        """Whether every failure must be shown, to be counted, whatever its words."""
        return self._session.listing

    def progress(self, line: str, number: int) -> None:
        """For a line that the sieve passed over: a test's start, its pass, or a listed failure."""
        body = lines.body(line)
        if self.listing:
            self._list(body, number)
        elif mention := read_mention(body):
            self._session.mention(mention, number)
        elif status := lone_status(body):
            self._session.finish(status, number)

    def read(self, window: Window, parts: list[str]) -> None:
        line = parts[0] + "".join(" " * part.startswith(" ") + said(part) for part in parts[1:])
        body = lines.body(line)
        if self._read_heading(body.strip(), window):
            return
        session = self._session
        if session.listing and (error := self._list(body, window.number)):
            self._read_output(window, f"- {error}", raised=True)
            return
        unnamed = session.announced and not (session.running or session.finished)
        if unnamed and (file := read_file(body)):
            session.enter_file(file)
        mention = self._mention(body, window)
        if mention:
            session.mention(mention, window.number)
            if mention.status not in (None, *FAILING):
                return
            line = (
                f"- {self._book.uncut(mention.rest)}" if mention.reported else mention.rest.strip()
            )
        status = None if mention else lone_status(body)
        if not session.muted:
            self._read_output(window, without_id(line), bool(mention and mention.reported))
        if status:
            session.finish(status, window.number)

    def _list(self, body: str, number: int) -> str | None:
        error = read_one_line_failure(body)
        if error or body.startswith("E   "):
            self._session.list_failure(number, last=bool(error))
        return error

    def _read_output(self, window: Window, line: str, raised: bool) -> None:
        session, body = self._session, lines.body(line)
        phrase = self._book.match(body.strip(), wrapped=window.wrapped, unwrapped=window.unwrapped)
        if phrase and (raised or session.wants(phrase.rule.name, window.number)):
            in_traceback = session.in_traceback
            hit = read_hit(
                self._book, window, line, phrase, in_traceback=in_traceback, raised=raised
            )
            if hit:
                hit.message = hit.message.removeprefix("- ")
                session.add(hit)
        # While a test runs, it may be polling a server that is still starting.
        if not session.running and not body.startswith(("    ", ">")):
            owner = session.owner(window.number) or session.nobody
            owner.lost_server = owner.lost_server or bool(self._book.lost_server.search(line))
            owner.lost_process = owner.lost_process or bool(self._book.lost_process.search(line))

    def _mention(self, body: str, window: Window) -> Mention | None:
        if mention := read_mention(body):
            return mention
        if script := _SCRIPT.search(body):
            self._script = _relative(script[1])
        if self._script and (method := _SGLANG_METHOD.search(body)):
            # Nothing marks its end, so the output that follows may be the next class's.
            self._session.remember(None, f"{self._script}::{method[1]}::{method[2]}")
        mention = read_unittest(body)
        if mention and mention.test.startswith("__main__.py::"):
            self._script = self._script or (_test_file(window) if mention.reported else None)
            test = mention.test.replace("__main__.py", self._script or "__main__.py", 1)
            self._rename(mention.test, test)
            return replace(mention, test=test)
        return mention

    def _rename(self, old: str, new: str) -> None:
        if old != new and (case := self._session.cases.pop(old, None)):
            case.name = new
            case.after = case.after.replace("__main__.py::", f"{self._script}::")
            self._session.cases[new] = case

    def _read_heading(self, text: str, window: Window) -> bool:
        if text.endswith("=") and (part := _PART.search(text[-300:])):
            if part[1] == _START:
                # With -s, a wrapper's id stands on the same line.
                self.progress(text.removesuffix(part[0]), window.number)
                self._begin(window.number)
            else:
                self._session.enter_part(muted=bool(re.match(_MUTED, part[1])))
                self._session.finished = True
                self._session.listing = part[1] == "FAILURES"
        elif text.startswith("-- Docs: "):
            self._session.enter_part()
        elif " in " in text and (last := _LAST_LINE.search(text[:300])):
            counts = last[1] or " ".join(window.after(2)).lower()
            self._end(passed=not re.search(r"\bfailed|\berror", counts))
        elif text.endswith("_") and (title := _TITLE.search(text)):
            of_a_test = "test" in title[2].lower()
            # Programs underline their own headings too.
            if of_a_test or not self._session.running:
                traceback = Case(title[2], window.number, errored=bool(title[1]))
                if of_a_test and "/" not in title[2].partition("[")[0]:
                    traceback.path = _test_file(window)
                self._session.enter_traceback(traceback)
        else:
            return False
        return True

    def _begin(self, number: int) -> None:
        if not (self._session.announced or self._session.in_traceback):
            # Ids before the first banner are a list of tests to run.
            self._session.enter_part()
        parent = self._session.owner(number)
        self._outer = [*self._outer, self._session][-_MAX_NESTING:] if parent else []
        self._open(Session(self._allowance, parent))
        self._session.announced = True

    def _end(self, *, passed: bool) -> None:
        session = self._session
        session.enter_part()
        # The last line may be that of a quiet run in a test's output.
        failures = (
            session.tracebacks
            or session.listed
            or any(case.failed for case in session.cases.values())
        )
        session.passed = passed and not failures
        self._script = None
        if self._outer:
            self._session = self._outer.pop()
        else:
            self._open(Session(self._allowance))

    def _open(self, session: Session) -> None:
        last = self.sessions[-1]
        if (last.passed or last.empty) and last not in self._outer:
            self.sessions.pop()
        self._session = session
        if len(self.sessions) < _MAX_SESSIONS:
            self.sessions.append(session)


def _test_file(window: Window) -> str | None:
    """The first test file in the traceback that follows."""
    for line in window.after(80):
        if found := _TEST_FILE.match(lines.body(line)):
            return _relative(found[1])
        if _TITLE.search(line) or _PART.search(line):
            break
    return None


def _relative(path: str) -> str:
    """An absolute path is cut to what is likeliest to lie in the repository."""
    path = path.replace("\\", "/")
    return _CHECKOUT.sub("", path, count=1) if re.match(r"/|\w:/", path) else path
