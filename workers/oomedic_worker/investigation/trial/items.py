"""What the plugin saw of each pytest item."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from oomedic_worker.investigation.meters.journals import Entry, Journal


@dataclass
class Item:
    test: str
    # Whether the trial's last id selected it. The others are a replay.
    judged: bool
    started: Entry
    called: float = math.inf
    # None if the process ended within the item.
    done: Entry | None = None
    reports: list[Entry] = field(default_factory=list)
    subtests: list[Entry] = field(default_factory=list)
    # Each exception that ended a phase or a subtest, also in an attempt that was never reported.
    raised: list[Entry] = field(default_factory=list)


@dataclass
class Session:
    installed: list[str]
    # Every collected id, with whether it is judged. None if collection did not finish.
    collected: dict[str, bool] | None = None
    not_collected: list[Entry] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)


def read_session(journals: Sequence[Journal]) -> Session | None:
    """None if pytest did not load the plugin. A script may run several; the last one counts."""
    pytests = [journal for journal in journals if journal.all("pytest")]
    if not pytests:
        return None
    session = Session(pytests[-1].all("pytest")[0]["installed"])
    for entry in pytests[-1].entries:
        match entry["event"]:
            case "collected":
                session.collected = dict(entry["items"])
            case "not_collected":
                session.not_collected.append(entry)
            case "item":
                judged = (session.collected or {}).get(entry["test"], False)
                session.items.append(Item(entry["test"], judged, entry))
            case "report" if session.items:
                item = session.items[-1]
                (item.reports if entry["subtest"] is None else item.subtests).append(entry)
                if entry["error"]:
                    item.raised.append(entry)
            case "raised" if session.items:
                session.items[-1].raised.append(entry)
            case "called" if session.items:
                session.items[-1].called = entry["time"]
            case "item_done" if session.items:
                session.items[-1].done = entry
    return session
