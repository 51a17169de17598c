"""Reads what the probe wrote in each of a trial's processes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oomedic_probe import layout

Entry = dict[str, Any]


def read_entries(path: Path) -> Iterator[Entry]:
    """Skips a line that was cut short, as the last is when a process is killed."""
    if not path.is_file():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if isinstance(entry, dict) and "event" in entry and "time" in entry:
                yield entry


@dataclass(frozen=True)
class Journal:
    path: Path
    entries: list[Entry]

    @property
    def pid(self) -> int:
        return int(self.entries[0]["pid"])

    def all(self, event: str) -> list[Entry]:
        return [entry for entry in self.entries if entry["event"] == event]


def read_journals(scratch: Path) -> list[Journal]:
    """In the order in which the processes started."""
    paths = (scratch / layout.PROCESSES).glob(f"*{layout.JOURNAL}")
    journals = [Journal(path, list(read_entries(path))) for path in paths]
    started = [each for each in journals if each.entries and "pid" in each.entries[0]]
    return sorted(started, key=lambda journal: journal.entries[0]["time"])
