"""Reads a text log in blocks. A sieve picks the few lines that Python needs to look at."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from oomedic.logs import commands, commits, lines, transcript
from oomedic.logs.attribution import attribute
from oomedic.logs.cues import Cues
from oomedic.logs.finding import Finding, LogReading
from oomedic.logs.rules import Rulebook, sieve
from oomedic.logs.session import MAX_AFTER
from oomedic.logs.window import MARGIN, REACH, Window, line_around

_BLOCK_BYTES = 8 * 2**20
# Lines of progress that are kept unread until a failure makes them matter.
_MAX_PASSED_OVER = 1000
_LONGEST_PHRASE = 80
# In a line that repeats such words for megabytes, the end is read after this many places.
_MAX_PLACES_IN_A_LINE = 32
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_LISTED = re.compile(rb"E   |:\d+: |\[XPASS")
_WRAPPED_ID = re.compile(rb" *FAILED \S+(?:\r?\n(?!FAILED|ERROR)\S*){1,4} ?- ")


class TextReader:
    def __init__(self, book: Rulebook, *, first_line: int = 1, in_traceback: bool = False) -> None:
        cues = f"{book.cues}|{transcript.CUES}|{commits.CUES}|{commands.CUES}"
        self._sieves = [sieve(cues), *(sieve(own, utf8=True) for own in book.own_cues)]
        self.transcript = transcript.Transcript(book, in_traceback=in_traceback)
        self._commits = commits.Commits()
        self._commands = commands.Commands()
        self._passed_over: deque[bytes] = deque(maxlen=_MAX_PASSED_OVER)
        self._tests_seen = False
        # The last block held no cue.
        self._quiet = False
        self._pieces: list[bytes] = []
        self._waiting = 0
        # Where reading goes on in the first piece, and that place's line.
        self._position = 0
        self._number = first_line

    def read(self, chunks: Iterable[bytes]) -> LogReading:
        for chunk in chunks:
            self.feed(chunk)
        self.close()
        findings, failed = attribute(self.transcript.sessions)
        return LogReading(
            findings=tuple(map(self._with_invocation, findings)),
            commit=self._commits.main,
            commits=tuple(self._commits.all),
            failed_tests=tuple(failed),
            lines=self._number - 1,
            interleaved=self.transcript.was_interleaved,
        )

    def feed(self, chunk: bytes) -> None:
        self._pieces.append(chunk)
        self._waiting += len(chunk)
        if self._waiting >= _BLOCK_BYTES:
            data = self._joined()
            limit = len(data) - MARGIN
            self._sift(data, data.rfind(b"\n", limit - 2 * REACH, limit) + 1 or limit)
            kept = max(self._position - MARGIN, 0)
            self._pieces, self._waiting = [data[kept:]], 0
            self._position -= kept
        elif len(self._pieces) > 4096:
            self._pieces[1:] = [b"".join(self._pieces[1:])]

    def close(self) -> None:
        data = self._joined()
        if data and not data.endswith(b"\n"):
            data += b"\n"
        self._sift(data, len(data))
        self._catch_up()

    def _with_invocation(self, finding: Finding) -> Finding:
        told = finding.test and self._commands.invocation(finding.test, finding.line)
        return finding.model_copy(update={"invocation": told}) if told else finding

    def _joined(self) -> bytes:
        data = b"".join(self._pieces)
        if len(self._sieves) == 1:
            return data
        # A repository's patterns know nothing of colour.
        return data[: self._position] + _COLOUR.sub(b"", data[self._position :])

    def _sift(self, data: bytes, limit: int) -> None:
        for start, end in self._marked(data, limit):
            self._pass_over(data, start)
            self._catch_up()
            window = Window(data, start, end, self._number)
            parts = window.lines()
            self._commits.read(lines.body(parts[0]), window)
            self.transcript.read(window, parts)
            if not self.transcript.within_run:
                self._commands.read(parts[0], window.number)
            self._tests_seen |= ".py::" in parts[0]
            self._number += len(parts) - 1
            self._position = end
        self._pass_over(data, limit)

    def _marked(self, data: bytes, limit: int) -> Iterator[tuple[int, int]]:
        cues = Cues(self._sieves, data)
        if self._quiet:
            cues.look_ahead(self._position)
        first_from = cues.first_from
        match, crowded = first_from(self._position), 0
        self._quiet = match[0] >= limit
        while match[0] < limit:
            start, end = line_around(data, *match, self._position)
            if wrapped := _WRAPPED_ID.match(data, start, start + REACH):
                end = line_around(data, wrapped.end() - 1, wrapped.end())[1]
            # A later phrase of this line may be wrapped onto the next.
            while (match := first_from(max(match[0] + 1, end - _LONGEST_PHRASE)))[0] < end:
                if match[1] > end + 1 and end - start < 2 * REACH + _LONGEST_PHRASE:
                    end = line_around(data, match[1] - 1, match[1])[1]
            yield start, end
            crowded = 0 if data.startswith(b"\n", end) else crowded + 1
            if crowded == _MAX_PLACES_IN_A_LINE:
                last = data.find(b"\n", end, limit)
                match = first_from(max((limit if last < 0 else last) - REACH, end))

    def _pass_over(self, data: bytes, end: int) -> None:
        start = self._position
        if end <= start:
            return
        if self.transcript.listing:
            for line in filter(_LISTED.search, data[start:end].split(b"\n")):
                self.transcript.progress(_plain(line[:REACH]), self._number)
        else:
            self._keep_progress(data, start, end)
        self._number += data.count(b"\n", start, end)
        self._position = end

    def _keep_progress(self, data: bytes, start: int, end: int) -> None:
        """Keeps the last lines that name a test, unread, and a lone status that follows them."""
        found: list[bytes] = []
        before, newest, most = end, start, MAX_AFTER * 3 // 2
        while len(found) < most and (at := data.rfind(b".py::", start, before)) >= 0:
            before, after = line_around(data, at, at + 5, start)
            newest = newest if found else after
            found.append(data[before:after])
            # Each of xdist's workers has its own earlier tests, and a skipped test is not one.
            if b"[gw" in found[-1] or b"SKIPPED" in found[-1]:
                most = _MAX_PASSED_OVER
        self._passed_over.extend(reversed(found))
        self._tests_seen |= bool(found)
        if self._tests_seen and (at := data.rfind(b"PASSED", newest, end)) >= 0:
            self._passed_over.append(data[slice(*line_around(data, at, at + 6, start))])

    def _catch_up(self) -> None:
        while self._passed_over:
            self.transcript.progress(_plain(self._passed_over.popleft()), self._number)


def _plain(line: bytes) -> str:
    return lines.plain(line.decode(errors="replace"))
