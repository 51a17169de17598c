"""The lines in which unittest, and SGLang's runner around it, tell how a run goes."""

import re

from oomedic.logs.pytest_lines import Mention, split_dotted
from oomedic.logs.session import MAX_CASES, Session
from oomedic.logs.window import Window

MAIN = "__main__.py"
_END = r"(?: [\[(][\d.]+s[\])])? *\r*\n"
_LINE_START = r"(?:(?m:^)|\dZ\]? |\x07)"
CUES = "|".join(
    (
        r"(?:ERROR|FAIL)(?: \[[\d.]+s\])?: \w+ \([\w.]+\)",
        rf"\w \([\w.]+\)(?: \.\.\. |{_END})|\[CI Test Method\]|Ran \d+ tests? in",
        rf"(?:{_LINE_START}| \.\.\. )(?:ok|FAIL|ERROR){_END}",
        r"python[\d.]* (?:-u )?\S*test\w*\.py",
        rf"{_LINE_START}[.EFsx]*(?:\.[^\s./]|[.EF][sx]*(?:[\[(\r\n]|command=|[A-Z][a-z]|INFO|\d{{4}}-))",
    )
)
_HEADING = re.compile(r"\b(ERROR|FAIL)(?: \[[\d.]+s\])?: (\w+) \(([\w.]+)\)")
_NAMED = re.compile(r"(test\w*|setUpClass|tearDownClass) \(([\w.]+)\)(?: \.\.\.|\s*$)")
_SGLANG_METHOD = re.compile(r"\[CI Test Method\] (\w+)\.(\w+)")
_STATUS = re.compile(r"(?:^| \.\.\. )(ok|FAIL|ERROR|skipped '.*)(?: [\[(][\d.]+s[\])])?\s*$")
# A letter ends no line, so whatever is printed next is joined to it.
_LETTERS = re.compile(
    r"[.EFsx]+(?=\s*$|[\[(]|command=|\d{4}-)|[.EFs]*?[.EF](?=[A-Z][a-z]|INFO)|[.EFs]*\.(?=[^\s./])"
)
_SCRIPT = re.compile(r"(^|[+$:] |\S )python[\d.]* (?:-u )?(\S*test\w*\.py)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in")
_NOT_RUN = re.compile(r"(?:skipped|expected failures|unexpected successes)=(\d{1,9})")
_LONGEST = 1000


def read_script(body: str) -> tuple[str, bool] | None:
    """Returns the test file that a command runs, and whether the line is that command alone."""
    found = _SCRIPT.search(body[:_LONGEST]) if "python" in body else None
    return (found[2], found[1][:1] in "+$:") if found else None


def read_heading(session: Session, body: str) -> Mention | None:
    """Reads `ERROR: test_a (pkg.module.Class.test_a)`, which stands above a traceback."""
    found = _HEADING.search(body[:_LONGEST]) if " (" in body else None
    if not found:
        return None
    test = _test_id(found[2], found[3])
    if len(listed := session.progress.reported[found[1][0]]) < MAX_CASES:
        listed.append(test)
    session.enter_part()
    status = "ERROR" if found[1] == "ERROR" else "FAILED"
    return Mention(test, status, True, None, "") if test else None


def follow(session: Session, line: str, window: Window) -> None:
    """Notes the ends and the starts that a line of live output shows."""
    progress, line, number = session.progress, line[:_LONGEST], window.number
    # SGLang's runner sets its own lines off with dots. unittest's last one stands above a rule.
    if line.strip() == "." and not "".join(window.after(1)).startswith(("====", "----")):
        return
    if not progress.verbose:
        follow_letters(session, line, number)
    named = _NAMED.match(line.lstrip())
    if named and (test := _test_id(named[1], named[2])):
        progress.verbose = True
        if named[1].startswith("test"):
            progress.start(test)
            session.remember(None, test)
        else:
            # A class is named only once its set-up has failed.
            progress.current.test = test
    elif not progress.verbose and (method := _SGLANG_METHOD.search(line)):
        progress.start(test := f"{MAIN}::{method[1]}::{method[2]}")
        session.remember(None, test)
    if progress.verbose and (status := _STATUS.search(line)):
        _end(session, "." if status[1] == "ok" else status[1][0], number)


def follow_letters(session: Session, line: str, number: int) -> None:
    """Notes the letters that a line starts with. pytest prints the same ones."""
    if letters := _LETTERS.match(line[:_LONGEST]):
        for letter in letters[0]:
            _end(session, letter, number)


def count_passes(session: Session, closing_lines: str) -> None:
    progress = session.progress
    if ran := _RAN.search(closing_lines):
        reported = {test for tests in progress.reported.values() for test in tests if test}
        failed = sum(test.rpartition("::")[2].startswith("test") for test in reported)
        progress.passes = int(ran[1]) - failed - sum(map(int, _NOT_RUN.findall(closing_lines)))


def _end(session: Session, letter: str, number: int) -> None:
    if letter in "EF" and (test := session.progress.current.test):
        # Its earlier tests are known now, and may be forgotten by the time of the report.
        session.case(test, number)
    session.progress.end(letter)


def _test_id(method: str, dotted: str) -> str | None:
    module, *classes = split_dotted(dotted.removesuffix(f".{method}"))
    if not classes or module == "unittest/loader.py":
        return None
    names = classes if method in ("setUpClass", "tearDownClass") else [*classes, method]
    return "::".join((module, *names))
