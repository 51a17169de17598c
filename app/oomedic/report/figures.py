"""The tables of measurements: where the memory went, the checks and the trials."""

from collections.abc import Callable, Iterator, Mapping

from oomedic.memory.record import MemoryRecord
from oomedic.records.result import CheckName, Result, Verification
from oomedic.records.trial import Trial
from oomedic.report import wording
from oomedic.report.breakdown import DEMAND_PARTS, OTHERS, POOL, compared_trials, parts_of
from oomedic.report.document import Block, Code, Line, Paragraph, Span, Strong, Table, listed
from oomedic.report.links import Links, commit_link
from oomedic.sizes import format_size

_ABSENT = "·"
_ALWAYS_CHECKED: tuple[CheckName, ...] = ("leak", "regression")


def memory_table(result: Result | Verification, links: Links) -> list[Block]:
    trials = compared_trials(result)
    if not any(trial.memory for trial in trials.values()):
        return [Paragraph(["No memory was measured."])]
    columns = list(trials.values())
    rows: list[list[Line]] = [
        [["Outcome"], *([wording.outcome_text(trial)] for trial in columns)],
    ]
    if len({trial.commit for trial in columns}) > 1:
        rows.append([["Commit"], *([commit_link(links, trial.commit)] for trial in columns)])
    rows += _settings_rows(result, columns)
    if any(left := [_left_by_earlier_tests(trial) for trial in columns]):
        rows.append(
            [["Left by earlier tests"], *([format_size(n) if n else _ABSENT] for n in left)]
        )
    for name, figure in _figures(columns):
        cells = [figure(trial.memory) if trial.memory else None for trial in columns]
        if any(cells):
            strong = isinstance(name, Strong)
            rows.append([[name], *([Strong(c) if c and strong else c or _ABSENT] for c in cells)])
    header = ["", *(f"{label} (trial {trial.number})" for label, trial in trials.items())]
    return [Table(header, rows, range(1, len(header))), *_reading_aid(trials)]


def _left_by_earlier_tests(trial: Trial) -> int:
    if trial.purpose != "replay" or not trial.cases:
        return 0
    failed = next((case for case in trial.cases if case.outcome == "oom"), trial.cases[-1])
    first, last = trial.cases[0].before_bytes, failed.before_bytes
    return 0 if first is None or last is None else max(0, last - first)


def _settings_rows(result: Result | Verification, columns: list[Trial]) -> Iterator[list[Line]]:
    if isinstance(result, Verification):
        for change in result.changes:
            values = [change.new if t.purpose == "head" else change.old for t in columns]
            yield [[Code(change.name)], *([str("default" if v is None else v)] for v in values)]
        return
    written = {knob.name: knob.value for knob in result.knobs if knob.value is not None}
    for name in dict.fromkeys(name for trial in columns for name in trial.settings):
        # What is written at the tip need not be what another commit has.
        own = [written if trial.commit == result.commit else {} for trial in columns]
        cells = [
            (k | t.settings).get(name, "as written") for k, t in zip(own, columns, strict=True)
        ]
        yield [[Code(name)], *([str(cell)] for cell in cells)]


def _figures(columns: list[Trial]) -> Iterator[tuple[Span, Callable[[MemoryRecord], str | None]]]:
    def size(value: int | None) -> str | None:
        return format_size(value) if value and value > 0 else None

    def part(name: str) -> Callable[[MemoryRecord], str | None]:
        return lambda record: size(parts_of(record).get(name))

    found = {name for trial in columns if trial.memory for name in parts_of(trial.memory)}
    if len(found & set(DEMAND_PARTS)) > 1:
        yield from ((name, part(name)) for name in DEMAND_PARTS)
    if found & {POOL, OTHERS}:
        yield Strong("Demand"), lambda record: size(record.demand_bytes)
    yield POOL, part(POOL)
    yield OTHERS, part(OTHERS)
    yield Strong("Peak"), lambda record: format_size(record.peak_bytes)
    yield "Headroom", lambda r: wording.size_and_share(r.headroom_bytes, r.capacity_bytes)
    yield "Refused request", lambda record: size(record.requested_bytes)
    yield "Stranded in the allocator", lambda record: size(record.stranded_bytes)


def _reading_aid(trials: Mapping[str, Trial]) -> list[Block]:
    records = [trial.memory for trial in trials.values() if trial.memory]
    sentences = []
    if any(record.engine.pool_bytes for record in records):
        sentences.append(
            "Demand is the peak less the KV pool and other processes. A pool takes what is left, "
            "so compare demand, not peaks. The pool and the named parts are as the engine "
            "logged them."
        )
    elif any(trial.outcome == "passed" for trial in trials.values()):
        sentences.append("No engine logged a KV pool, so none is set apart from the peak.")
    if any(trial.outcome != "passed" for trial in trials.values()):
        sentences.append("A run that failed stopped early, so it may need more than it shows.")
    return [Paragraph([" ".join(sentences)])]


def checks_table(result: Result | Verification) -> list[Block]:
    rows: list[list[Line]] = []
    for check in result.checks:
        state = wording.STATES[check.state]
        rows.append(
            [
                [wording.CHECKS[check.name]],
                [state if check.state == "excluded" else Strong(state)],
                [check.detail],
                [", ".join(map(str, check.trials))],
            ]
        )
    made = {check.name for check in result.checks}
    for name in _ALWAYS_CHECKED if isinstance(result, Result) else ():
        if name not in made:
            rows.append([[wording.CHECKS[name]], [Strong("not checked")], [""], [""]])
    return [Table(["Check", "Result", "Figures", "Trials"], rows)] if rows else []


def trials_table(result: Result | Verification, links: Links) -> list[Block]:
    header = [
        "Trial",
        "Purpose",
        "Commit",
        "Settings",
        "Outcome",
        "Peak",
        "Demand",
        "Headroom",
        "Time",
    ]
    rows = [_trial_row(trial, links) for trial in result.trials]
    return [Table(header, rows, (0, 5, 6, 7, 8))] if rows else []


def _trial_row(trial: Trial, links: Links) -> list[Line]:
    record = trial.memory
    sizes = (
        (record.peak_bytes, record.demand_bytes, record.headroom_bytes) if record else [None] * 3
    )
    settings = listed(Code(f"{name}={value}") for name, value in trial.settings.items())
    purpose = wording.PURPOSES[trial.purpose]
    if len(trial.tests) > 1:
        purpose += f" ({len(trial.tests)} tests)"
    return [
        [str(trial.number)],
        [purpose],
        [commit_link(links, trial.commit)],
        settings or ["as written"],
        [wording.outcome_text(trial)],
        *([_ABSENT if size is None else format_size(size)] for size in sizes),
        [wording.duration(trial.seconds)],
    ]
