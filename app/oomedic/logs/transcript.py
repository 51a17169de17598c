"""Follows the test runs in a log, from the lines that the sieve let through."""

import re

import re2

from oomedic.logs import lines, unittest_lines
from oomedic.logs.hit import read_hit, said
from oomedic.logs.pytest_lines import (
    FAILING,
    lone_status,
    read_file,
    read_mention,
    read_one_line_failure,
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
        rf"FAILED|ERROR{_COLOURS}(?: +{_COLOURS} *\[[ \d%/]+\])?{_END}",
        rf"ERROR{_COLOURS} (?:\[[\d.]+s\] )?[^\s:]+\.py{_COLOURS}::",
        rf"test\w*\.py{_COLOURS} |SUBFAIL|\[Pipeline\] (?:{{ \(Branch: |(?:// )?parallel)",
        # The bytes are the last of pytest-sugar's rule and of its marks of failure.
        rf" (?:_+|(?:\xe2\x80\x95)+){_END}|\xe2\xa8\xaf|\xe2\x82\x93|Results \(\d",
        rf"= {_COLOURS}(?:{_PARTS})|-- Docs: |Test session starts \(",
        unittest_lines.CUES,
        rf"(?:passed|failed|errors?|skipped|warnings?|deselected|reruns?){_COLOURS} in [\d.]+ ?s",
    )
)
_PART = re.compile(rf"=+ ({_PARTS})[\w ()]* =+$")
_COUNT = r"\d+ (?:subtests? )?(?:x?passed|x?failed|errors?|skipped|warnings?|deselected|reruns?)"
_LAST_LINE = re.compile(rf"(?:^|= )({_COUNT}(?:, \d+ [a-z ]+)*) in [\d.]+ ?s|^Ran \d+ tests? in")
_RESULTS = re.compile(r"Results \(\d[^)]*\):$")
# A subtest's description follows its test's name.
_TITLE = re2.compile(
    r"(?:^|\s)(?:_+|―+) (ERROR (?:at \w+ of|collecting) |\[doctest\] )?"
    r"(_*\pL[^\s\[]*(?:\[.*?\]\S*)?)(?: [(\[].*[)\]])? (?:_+|―+)\s*$"
)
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
        # The branches of Jenkins' `parallel` that have begun, for each such step that is open.
        self._branches: list[int] = []
        self.was_interleaved = False
        # A run of pytest that had not ended when the next began.
        self._unfinished: Session | None = None

    @property
    def listing(self) -> bool:
        """Whether every failure must be shown, to be counted, whatever its words."""
        return self._session.listing

    @property
    def within_run(self) -> bool:
        """Whether a line here is a test's output or a parallel stage's, and so not CI's echo."""
        session = self._session
        return session.interleaved or session.announced or session.progress.named_any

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
        if self._read_heading(body.strip(), window) or self._read_pipeline(body):
            return
        if script := unittest_lines.read_script(body):
            self._run_script(*script)
        session = self._session
        if session.listing and (error := self._list(body, window.number)):
            self._read_output(window, f"- {error}", raised=True, beside_id=False)
            return
        unnamed = session.announced and not (session.running or session.finished)
        if file := read_file(body) if unnamed else None:
            session.enter_file(file)
        mention = read_mention(body) or unittest_lines.read_heading(session, body)
        progress = session.progress
        if mention and mention.test.startswith(unittest_lines.MAIN):
            progress.script = progress.script or _test_file(window)
        if unnamed and not (mention or session.in_traceback):
            letters = line.lstrip().removeprefix(f"{file} ") if file else line
            unittest_lines.follow_letters(session, letters, window.number)
        elif not (mention or session.announced or session.in_traceback or progress.has_report):
            unittest_lines.follow(session, line, window)
        if mention:
            session.mention(mention, window.number)
            if mention.status not in (None, *FAILING):
                return
            line = (
                f"- {self._book.uncut(mention.rest)}" if mention.reported else mention.rest.strip()
            )
        status = None if mention else lone_status(body)
        if not session.muted:
            reported = bool(mention and mention.reported)
            self._read_output(window, without_id(line), raised=reported, beside_id=reported)
        if status:
            session.finish(status, window.number)

    def _list(self, body: str, number: int) -> str | None:
        error = read_one_line_failure(body)
        if error or body.startswith("E   "):
            self._session.list_failure(number, last=bool(error))
        return error

    def _read_output(self, window: Window, line: str, *, raised: bool, beside_id: bool) -> None:
        session, body = self._session, lines.body(line)
        phrase = self._book.match(body.strip(), wrapped=window.wrapped, unwrapped=window.unwrapped)
        if phrase and (raised or session.wants(phrase.rule.name, window.number)):
            in_traceback = session.in_traceback
            hit = read_hit(
                self._book, window, line, phrase, in_traceback=in_traceback, raised=raised
            )
            if hit:
                hit.message = hit.message.removeprefix("- ")
                hit.beside_id = beside_id
                session.add(hit)
        # While a test runs, it may be polling a server that is still starting.
        if not session.running and not body.startswith(("    ", ">")):
            owner = session.owner(window.number) or session.nobody
            owner.lost_server = owner.lost_server or bool(self._book.lost_server.search(line))
            owner.lost_process = owner.lost_process or bool(self._book.lost_process.search(line))

    def _run_script(self, path: str, alone: bool) -> None:
        session = self._session
        if session.announced or session.in_traceback:
            return
        # The file before may have hung, and then has no last line.
        if alone and session.is_own_run and not session.progress.has_report:
            self._open(Session(self._allowance))
        if alone or not self._session.progress.is_unittest:
            self._session.progress.script = _relative(path)

    def _read_pipeline(self, body: str) -> bool:
        """Jenkins joins the output of parallel branches line by line, and labels none."""
        step = body.partition("[Pipeline] ")[2].strip()
        before = self._interleaved
        if step == "parallel":
            self._branches = [*self._branches[-_MAX_NESTING:], 0]
        elif step.startswith("{ (Branch: "):
            self._branches = self._branches or [0]
            self._branches[-1] += 1
        elif step == "// parallel":
            del self._branches[-1:]
        else:
            return False
        if before != self._interleaved:
            self.was_interleaved = True
            self._outer = []
            self._open(Session(self._allowance))
        return True

    @property
    def _interleaved(self) -> bool:
        return max(self._branches, default=0) > 1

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
        elif text.startswith("Test session starts ("):
            self._begin(window.number)
        elif _RESULTS.match(text):
            self._end(passed=not re.search(r"\d (failed|error)", " ".join(window.after(2))))
        elif text.startswith("-- Docs: "):
            self._session.enter_part()
        elif " in " in text and (last := _LAST_LINE.search(text[:300])):
            counts = last[1] or " ".join(window.after(2)).lower()
            if last[1]:
                self._note_overlap()
                self._session.passes = sum(map(int, re.findall(r"(\d{1,9}) passed", counts)))
            else:
                unittest_lines.count_passes(self._session, f"{text} {counts}")
            self._end(passed=not re.search(r"\bfailed|\berror", counts))
        elif text.endswith(("_", "―")) and (title := _TITLE.search(text)):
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
        if self._session.announced and not (parent or self._session.finished):
            self._unfinished = self._session
        self._outer = [*self._outer, self._session][-_MAX_NESTING:] if parent else []
        self._open(Session(self._allowance, parent))
        self._session.announced = True

    def _note_overlap(self) -> None:
        """A report with no start of its own is that of a run which went on beside a later one."""
        if self._unfinished and self._session.finished and not self._session.announced:
            recent = self.sessions[-_MAX_NESTING:]
            for session in recent[
                recent.index(self._unfinished) if self._unfinished in recent else -2 :
            ]:
                session.interleaved = True
            self._unfinished = None

    def _end(self, *, passed: bool) -> None:
        session = self._session
        session.enter_part()
        # The last line may be that of a quiet run in a test's output.
        failures = (
            session.tracebacks
            or session.listed
            or any(case.failed for case in session.cases.values())
        )
        session.passed = passed and not (failures or session.interleaved)
        if self._outer:
            self._session = self._outer.pop()
        else:
            self._open(Session(self._allowance))

    def _open(self, session: Session) -> None:
        last = self.sessions[-1]
        if (last.passed or last.empty) and last not in self._outer:
            self.sessions.pop()
        self._session, session.interleaved = session, self._interleaved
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
