"""A trial's output: cut by item for reading, and bounded for keeping."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from oomedic.redaction import mask_secrets
from oomedic.sizes import MIB, format_size
from oomedic_probe import layout
from oomedic_worker.investigation.meters.journals import Journal
from oomedic_worker.investigation.trial.items import Item

_HEAD_BYTES = 2 * MIB
_TAIL_BYTES = 6 * MIB
_LONGEST_LINE = 2**16
_BANNER = layout.ITEM_BANNER.encode()


def lines_of(path: Path, start: int = 0, end: float = float("inf")) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while start < end and (line := file.readline(_LONGEST_LINE)):
            start += len(line)
            yield line


class Log:
    def __init__(self, path: Path, journals: Sequence[Journal]) -> None:
        self._path = path
        path.touch()
        self._children = [
            (journal, output)
            for journal in journals
            if (output := journal.path.with_suffix(layout.OUTPUT)).is_file()
        ]
        self._starts: dict[str, int] = {}
        offset = 0
        for line in lines_of(path):
            if line.startswith(_BANNER):
                test = line[len(_BANNER) :].rstrip(b"\n").decode(errors="replace")
                self._starts.setdefault(test, offset)
            offset += len(line)

    def lines(self, item: Item | None = None, *, earlier: bool = False) -> Iterator[bytes]:
        """What was printed while the item ran, or up to its end; without one, everything."""
        if item is None:
            start, end, began, ended = 0, float("inf"), 0.0, float("inf")
        else:
            start = self._starts.get(item.test, 0)
            later = [offset for offset in self._starts.values() if offset > start]
            end = min(later, default=self._summary(start) if item.done else float("inf"))
            began, ended = item.started["time"], item.done["time"] if item.done else float("inf")
        if earlier:
            start, began = 0, 0.0
        yield from lines_of(self._path, start, end)
        for journal, output in self._children:
            if journal.entries[0]["time"] <= ended and output.stat().st_mtime + 0.02 >= began:
                yield f"\n[oomedic] output that process {journal.pid} sent elsewhere\n".encode()
                yield from lines_of(output)

    def _summary(self, start: int) -> int:
        """Where pytest's summary begins, which repeats the failures of earlier items."""
        for line in lines_of(self._path, start):
            if line.startswith(layout.END_BANNER.encode()):
                break
            start += len(line)
        return start

    def keep(self, destination: Path, secrets: Sequence[str], withheld: Sequence[str]) -> None:
        with destination.open("wb") as kept:
            kept.write(excerpt(self._path, secrets))
            for journal, output in self._children:
                if kept.tell() < 2 * (_HEAD_BYTES + _TAIL_BYTES):
                    heading = f"\n[oomedic] output that process {journal.pid} sent elsewhere\n"
                    kept.write(heading.encode() + excerpt(output, secrets, share=8))
            if withheld:
                note = f"\n[oomedic] withheld for want of --pass-env: {', '.join(withheld)}\n"
                kept.write(note.encode(errors="replace"))


def excerpt(source: Path, secrets: Sequence[str], share: int = 1) -> bytes:
    """Returns the start and the end of an output, masked. Only this leaves the scratch folder."""
    head, tail = _HEAD_BYTES // share, _TAIL_BYTES // share
    with source.open("rb") as file:
        content = file.read(head)
        if (left_out := source.stat().st_size - head - tail) > 0:
            content += f"\n[oomedic] {format_size(left_out)} left out\n".encode()
            file.seek(-tail, os.SEEK_END)
        content += file.read(tail)
    text = mask_secrets(content.decode(errors="surrogateescape"), secrets)
    return text.encode(errors="surrogateescape")


def last_words(path: Path, count: int = 3) -> str:
    """The lines that say why a command failed: the last errors, or else the last of all."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 8192, 0))
        text = mask_secrets(file.read().decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("[oomedic]", "==="))]
    errors = [line for line in lines if "error" in line.lower()]
    return " ".join((errors or lines)[-count:])[-600:] or "it printed nothing"
