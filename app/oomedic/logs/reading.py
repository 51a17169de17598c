"""One pass over a log, whatever its form."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from oomedic.errors import InputError
from oomedic.logs.decoding import is_binary, peek, utf8_chunks
from oomedic.logs.finding import Finding, LogReading
from oomedic.logs.junit import is_junit, read_junit
from oomedic.logs.rules import rulebook
from oomedic.logs.text import TextReader

if TYPE_CHECKING:
    from oomedic.config.logs import LogRule


def read_log(chunks: Iterable[bytes], rules: Sequence["LogRule"] = ()) -> LogReading:
    """Holds a bounded part of the log at a time. How it is cut into chunks does not matter."""
    head, reading = _read(chunks, rules)
    if is_binary(head) and not (reading.findings or reading.failed_tests):
        raise InputError("the log is binary data, not text or a JUnit report")
    return reading


def scan(chunks: Iterable[bytes], rules: Sequence["LogRule"] = ()) -> list[Finding]:
    """Returns the findings in what a test printed, which may be any bytes."""
    return list(_read(chunks, rules)[1].findings)


def _read(chunks: Iterable[bytes], rules: Sequence["LogRule"]) -> tuple[bytes, LogReading]:
    book = rulebook(tuple(rules))
    head, text = peek(utf8_chunks(chunks))
    return head, read_junit(text, book) if is_junit(head) else TextReader(book).read(text)
