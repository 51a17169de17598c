"""Puts a finished pytest's journals, output and measurements together."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from oomedic.config import Config
from oomedic.logs.finding import Finding
from oomedic.memory.engine import EngineReport
from oomedic.memory.engine_lines import read_engine_lines
from oomedic.memory.record import MemoryRecord
from oomedic.records.trial import CaseRun, Observation
from oomedic.redaction import mask_secrets
from oomedic.sizes import MIB, format_size
from oomedic_worker.investigation.journal import fingerprint
from oomedic_worker.investigation.meters.journals import Entry, Journal, read_journals
from oomedic_worker.investigation.meters.meter import Reading, Run, Watch
from oomedic_worker.investigation.processes import Ending
from oomedic_worker.investigation.processes.environment import known_secrets, secret_variables
from oomedic_worker.investigation.trial.items import Item, read_session
from oomedic_worker.investigation.trial.launch import Launch
from oomedic_worker.investigation.trial.log import Log
from oomedic_worker.investigation.trial.outcome import Judge, Judged

_LOG_FILE = "log.txt"
# With less than this left, even a thread cannot start, and a crash may have no words.
_AT_THE_LIMIT = 8 * MIB
_MOST_LIMITS = 10


def observe(
    launch: Launch, tests: Sequence[str], ending: Ending, watch: Watch, started: float, folder: Path
) -> Observation:
    journals = read_journals(launch.scratch)
    session = read_session(journals)
    items = session.items if session else []
    log = Log(launch.output, journals)
    log.keep(folder / _LOG_FILE, known_secrets(launch.runner), _withheld(launch))
    judge = Judge(launch.config, log, ending)
    outcomes = [(item, judge.item(item)) for item in items]
    judged = judge.trial(
        session, [outcome for item, outcome in outcomes if item.judged], launch.output, tests[-1]
    )
    own = [item for item in items if item.judged]
    engine_at = partial(_engine, log, launch.config, own)
    reading = watch.read(
        Run(
            checkout=launch.checkout,
            folder=folder,
            journals=journals,
            started=started,
            since=own[0].started["time"] if own and not items[0].judged else -math.inf,
            active=(own[0].started["time"], own[-1].called) if own else (0, 0),
            out_of_memory=judged.outcome == "oom",
            engine_at=engine_at,
            pool=launch.config.pool,
        )
    )
    memory = None
    if reading:
        memory = _complete(reading, journals, engine_at(reading.peak_time), judged, launch)
    if memory and own and not own[-1].done and judged.outcome == "failed":
        judged = _crash_at_the_limit(judged, memory)
        outcomes[-1] = (own[-1], judged)
    cases = []
    for item, outcome in outcomes:
        test, several = _masked_id(item.test, tests, launch), len(own) > 1
        pool = _engine_in(log.lines(item), launch.config).pool_bytes if several else None
        cases.append(
            CaseRun(
                test=test,
                outcome=outcome.outcome,
                before_bytes=_used(item.started, watch),
                after_bytes=_used(item.done, watch),
                peak_bytes=_peak(item, memory, started) if several else None,
                pool_bytes=pool,
            )
        )
        for label, ended in judge.subtests(item).items():
            cases.append(CaseRun(test=f"{test} [{launch.mask(label)}]", outcome=ended))
    files = {"log": _LOG_FILE}
    if reading and reading.snapshot:
        files["snapshot"] = reading.snapshot.name
    return Observation(
        outcome=judged.outcome,
        reason=launch.mask(judged.reason),
        error_type=next((e["type"] for item in own for e in item.raised), ""),
        seconds=round(ending.seconds, 3),
        cases=tuple(cases),
        finding=judged.finding and _masked_finding(judged.finding, tests, launch),
        memory=memory,
        held_skips=tuple(sorted({e["key"] for each in journals for e in each.all("held_skip")})),
        files=files,
        environment=fingerprint(session.installed) if session else "",
    )


def _withheld(launch: Launch) -> list[str]:
    """Returns the names of the secrets that the test may have missed. The service's are none."""
    return sorted(name for name in secret_variables(launch.runner) if "OOMEDIC_" not in name)


def _masked_id(test: str, asked: Sequence[str], launch: Launch) -> str:
    """A parameter may be a variable's value. An id that only looks like a secret stays usable."""
    masked = launch.mask(test)
    return test if test in asked or masked == mask_secrets(test) else masked


def _masked_finding(finding: Finding, asked: Sequence[str], launch: Launch) -> Finding:
    test = finding.test and _masked_id(finding.test, asked, launch)
    message, excerpt = launch.mask(finding.message), launch.mask(finding.excerpt)
    return finding.model_copy(update={"test": test, "message": message, "excerpt": excerpt})


def _used(entry: Entry | None, watch: Watch) -> int | None:
    if entry is None:
        return None
    return watch.used_at(entry["time"]) if entry["used"] is None else int(entry["used"])


def _peak(item: Item, memory: MemoryRecord | None, started: float) -> int | None:
    first, last = item.started["time"] - started, item.called - started
    samples = memory.timeline if memory else ()
    return max((s.used_bytes for s in samples if first <= s.seconds <= last), default=None)


def _crash_at_the_limit(judged: Judged, memory: MemoryRecord) -> Judged:
    if memory.meter != "host" or memory.headroom_bytes >= _AT_THE_LIMIT:
        return judged
    return Judged("oom", f"{judged.reason}, {format_size(memory.headroom_bytes)} from the limit")


def _engine(log: Log, config: Config, items: Sequence[Item], moment: float) -> EngineReport:
    """The engine that was alive then: the item's own, or else a shared fixture's."""
    begun = [item for item in items if item.started["time"] <= moment]
    item = begun[-1] if begun else next(iter(items), None)
    report = _engine_in(log.lines(item), config)
    return _engine_in(log.lines(item, earlier=True), config) if report == EngineReport() else report


def _engine_in(lines: Iterable[bytes], config: Config) -> EngineReport:
    return read_engine_lines((line.decode(errors="replace") for line in lines), config.pool)


def _complete(
    reading: Reading,
    journals: Sequence[Journal],
    engine: EngineReport,
    judged: Judged,
    launch: Launch,
) -> MemoryRecord:
    record = reading.record
    foreign = launch.foreign_code(journals)
    limits = [
        *record.limits,
        *(
            f"The test imported {package} from an installed copy that was not built from this "
            "commit. A set-up command can build or install each commit."
            for package in foreign
        ),
        *(entry["sentence"] for each in journals for entry in each.all("limit")),
    ]
    refused = judged.finding if judged.outcome == "oom" else None
    figures = {"requested_bytes", "stranded_bytes", "free_bytes"}
    stated = refused.model_dump(include=figures) if refused else {}
    return record.model_copy(
        update={
            **{name: size for name, size in stated.items() if getattr(record, name) is None},
            "engine": engine,
            "foreign_code": foreign,
            "limits": tuple(dict.fromkeys(map(launch.mask, limits)))[:_MOST_LIMITS],
        }
    )
