"""Reads a JUnit report as a stream. A suite in which nothing failed holds no finding."""

import codecs
import itertools
import re
from collections import deque
from collections.abc import Iterator
from xml.parsers import expat

from oomedic.logs.attribution import MAX_FINDINGS, adopt, attribute, finding_of
from oomedic.logs.finding import Finding, LogReading
from oomedic.logs.hit import Hit
from oomedic.logs.pytest_lines import split_dotted, split_stage, without_decoration
from oomedic.logs.rules import Rulebook
from oomedic.logs.session import MAX_AFTER, MAX_CASES, Case
from oomedic.logs.text import TextReader

# Atomic, so that no comment is tried again as the start of a longer one.
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*>)*+<test(?:suite|case)", re.S
)
# XML forbids these, yet reports hold them.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(?:27|x1[bB]);")
_FAILURES = ("failure", "error")
_OUTPUT = ("system-out", "system-err")
# The parser holds a tag, and every open element, in memory.
_MAX_TAG_BYTES = 8 * 2**20
_MAX_DEPTH = 100
_MAX_VICTIMS = 200


def is_junit(head: bytes) -> bool:
    return bool(_START.match(head))


def read_junit(chunks: Iterator[bytes], book: Rulebook) -> LogReading:
    report = _Report(book)
    decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
    newlines = fed = 0
    for chunk in chunks:
        text = _CONTROL.sub("\ufffd", decoder.decode(chunk))
        data = (text if fed else text.lstrip()).encode()
        report.skipped_lines += 0 if fed else text.count("\n") - data.count(b"\n")
        fed += len(data)
        try:
            report.parser.Parse(data, False)
            if fed - report.parser.CurrentByteIndex > _MAX_TAG_BYTES:
                raise expat.ExpatError("a tag is too long")
        except expat.ExpatError:
            # What is no longer XML is still text, with its OOMs.
            unread = data[max(report.parser.CurrentByteIndex - fed + len(data), 0) :]
            first = newlines + chunk.count(b"\n") - unread.count(b"\n") + 1
            rest = TextReader(book, first_line=first).read(itertools.chain([unread], chunks))
            return report.reading(rest.lines, rest.findings)
        newlines += chunk.count(b"\n")
    return report.reading(newlines + 1, ())


class _Report:
    def __init__(self, book: Rulebook) -> None:
        self.parser = expat.ParserCreate("utf-8")
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.buffer_text = True
        self.skipped_lines = 0
        self._book = book
        self._depth = 0
        self._findings: dict[tuple[str | None, str | None], Finding] = {}
        self._failed_tests: dict[str, None] = {}
        self._earlier: deque[str] = deque(maxlen=MAX_AFTER)
        self._test: str | None = None
        self._outcome = ""
        self._reader: TextReader | None = None
        self._readers: list[TextReader] = []
        # What the suite printed outside its tests, and the tests that lost a server or process.
        self._suite_readers: list[TextReader] = []
        self._victims: list[Case] = []
        self._suite_failed = False
        self._stray: list[Finding] = []

    def reading(self, lines: int, more: tuple[Finding, ...]) -> LogReading:
        # The report of a job that was killed may end within a test.
        self._end_case()
        self._end_suite()
        findings = (*self._findings.values(), *self._stray, *more)[:MAX_FINDINGS]
        return LogReading(findings=findings, failed_tests=tuple(self._failed_tests), lines=lines)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise expat.ExpatError("elements are nested too deeply")
        if tag == "testsuite":
            self._earlier.clear()
        elif tag == "testcase":
            self._test, self._outcome = _test_id(attributes), ""
        elif self._test and tag == "skipped":
            self._outcome = self._outcome or tag
        elif tag in _FAILURES:
            self._outcome, self._suite_failed = "failed", True
            self._open(in_traceback=True)
            message = attributes.get("message", "").splitlines()
            self._text("".join(f"E   {line}\n" for line in message))
            self._open(in_traceback=True)
        elif tag in _OUTPUT:
            self._open(in_traceback=False)

    def _open(self, *, in_traceback: bool) -> None:
        line = self.parser.CurrentLineNumber + self.skipped_lines
        self._reader = TextReader(self._book, first_line=line, in_traceback=in_traceback)
        readers = self._readers if self._test else self._suite_readers
        readers[:] = [*readers[-5:], self._reader]

    def _text(self, text: str) -> None:
        if self._reader:
            self._reader.feed(text.encode())

    def _end(self, tag: str) -> None:
        self._depth -= 1
        self._reader = None
        if tag == "testcase":
            self._end_case()
        elif tag == "testsuite":
            self._end_suite()

    def _end_suite(self) -> None:
        readers, victims, failed = self._suite_readers, self._victims, self._suite_failed
        self._suite_readers, self._victims, self._suite_failed = [], [], False
        if not (failed and readers) or len(self._findings) + len(self._stray) >= MAX_FINDINGS:
            return
        hits, named = _read(readers)
        rest = adopt(hits, victims, late=False)
        named += [
            finding_of(case.name, case.hits, case.after.splitlines())
            for case in victims
            if case.hits
        ]
        for finding in named:
            self._findings.setdefault((finding.stage, finding.test), finding)
        told = {(finding.kind, finding.requested_bytes) for finding in self._findings.values()}
        others = (hit.finding() for hit in rest)
        self._stray += [each for each in others if (each.kind, each.requested_bytes) not in told]

    def _end_case(self) -> None:
        test, readers = self._test, self._readers
        self._test, self._readers = None, []
        if test and self._outcome == "failed" and len(self._failed_tests) < MAX_CASES:
            self._failed_tests[split_stage(test)[1]] = None
            for finding in self._find(test, readers) if len(self._findings) < MAX_FINDINGS else ():
                self._findings.setdefault((finding.stage, finding.test), finding)
        if test and self._outcome != "skipped":
            self._earlier.append(test)

    def _find(self, test: str, readers: list[TextReader]) -> list[Finding]:
        hits, inner = _read(readers)
        earlier = [other for other in self._earlier if other != test]
        if inner or hits:
            # A wrapper's output holds the run of the tests that it wraps.
            return inner or [finding_of(test, hits, earlier)]
        said = [session.nobody for reader in readers for session in reader.transcript.sessions]
        case = Case(test, 0, failed=True, explained=True)
        case.lost_server = any(each.lost_server for each in said)
        case.lost_process = any(each.lost_process for each in said)
        if (case.lost_server or case.lost_process) and len(self._victims) < _MAX_VICTIMS:
            case.after = "\n".join(earlier)
            self._victims.append(case)
        return []


def _read(readers: list[TextReader]) -> tuple[list[Hit], list[Finding]]:
    """The OOMs of no named test, and the findings of any test run that the text holds."""
    hits: list[Hit] = []
    named: list[Finding] = []
    for reader in readers:
        reader.close()
        sessions = reader.transcript.sessions
        named += [finding for finding in attribute(sessions)[0] if finding.test]
        hits += [hit for session in sessions if not session.passed for hit in session.stray]
    return hits, named


def _test_id(attributes: dict[str, str]) -> str:
    name, dotted = attributes.get("name", "")[:2000], attributes.get("classname", "")[:2000]
    name = without_decoration(name)
    if ".py::" in name or not dotted:
        return name or "unnamed"
    module, *classes = split_dotted(dotted)
    file = attributes.get("file", "").replace("\\", "/")
    # `file` is where the function is defined, which for an inherited test is another module.
    path = (
        file
        if f"/{file}".endswith(f"/{module}") or (not module.islower() and file and not classes)
        else module
    )
    return "::".join((path, *classes, name))
