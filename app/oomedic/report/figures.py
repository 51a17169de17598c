"""The tables of measurements: where the memory went, the checks and the trials."""

from collections.abc import Callable, Iterator, Sequence

from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.verdicts import NOT_MADE
from oomedic.memory.record import MemoryRecord
from oomedic.records.result import Check, CheckName, Result, Verification
from oomedic.records.trial import Trial
from oomedic.report import wording
from oomedic.report.breakdown import NEED_PARTS, compared_trials, left_by_earlier_tests, parts_of
from oomedic.report.document import Block, Code, Line, Paragraph, Strong, Table
from oomedic.report.links import Links, commit_link
from oomedic.sizes import format_size

_ABSENT = "·"
# A reader takes silence about these two for an all-clear.
_ALWAYS_SHOWN: tuple[CheckName, ...] = ("leak", "regression")
_NOT_REACHED = "The investigation ended before this check."
_NEED = "The need is all that the test holds beside its KV pool, which takes what is left."


def memory_table(result: Result | Verification, links: Links) -> list[Block]:
    trials = compared_trials(result)
    columns = list(trials.values())
    if not any(trial.memory for trial in columns):
        return [Paragraph(["No memory was measured."])]
    rows: list[list[Line]] = [[["Outcome"], *([wording.outcome_text(trial)] for trial in columns)]]
    if len({trial.commit for trial in columns}) > 1:
        rows.append([["Commit"], *([commit_link(links, trial.commit)] for trial in columns)])
    rows += _settings_rows(result, columns)
    figures: dict[str, Callable[[Trial], str]] = {
        "Left by earlier tests": lambda trial: _size(left_by_earlier_tests(trial)),
        "Need": lambda trial: need_text(trial, columns),
        "KV pool": _measured(lambda record: record.pool_bytes),
        "Other processes": _measured(lambda record: record.others_bytes),
        "Stranded in the allocator": _measured(
            lambda record: record.stranded_bytes if _is_fragmented(result) else None
        ),
        "Peak": wording.peak_text,
        "Headroom": wording.headroom_text,
    }
    rows += _rows(figures, columns)
    header = ["", *(f"{label} (trial {trial.number})" for label, trial in trials.items())]
    has_pool = any(trial.memory and trial.memory.pool_bytes for trial in columns)
    return [Table(header, rows, range(1, len(header))), *[Paragraph([_NEED])] * has_pool]


def parts_table(result: Result | Verification) -> list[Block]:
    """Returns the parts of each passing run's need, where the engine logged any."""
    passed = {k: t for k, t in compared_trials(result).items() if t.outcome == "passed"}
    parts = [parts_of(trial.memory) if trial.memory else {} for trial in passed.values()]
    rows: list[list[Line]] = [
        [[name], *([_size(each.get(name)) or _ABSENT] for each in parts)]
        for name in NEED_PARTS
        if any(name in each for each in parts)
    ]
    return [Table(["", *passed], rows, range(1, len(passed) + 1))] if rows[1:] else []


def need_text(trial: Trial, beside: Sequence[Trial]) -> str:
    """A run that ran out gives a lower bound, which says nothing below a passing run's need."""
    if trial.memory is None or trial.outcome == "passed":
        return _size(trial.memory.need_bytes) if trial.memory else ""
    least = least_need(trial) or 0
    whole = [t.memory.need_bytes for t in beside if t.memory and t.outcome == "passed"]
    if trial.outcome not in ("oom", "starved") or least <= max(whole, default=0):
        return "stopped early"
    return f"{format_size(least)} or more"


def _is_fragmented(result: Result | Verification) -> bool:
    return any(check.name == "fragmentation" and check.state == "found" for check in result.checks)


def _size(size: int | None) -> str:
    return format_size(size) if size and size > 0 else ""


def _measured(figure: Callable[[MemoryRecord], int | None]) -> Callable[[Trial], str]:
    return lambda trial: _size(figure(trial.memory)) if trial.memory else ""


def _rows(figures: dict[str, Callable[[Trial], str]], columns: list[Trial]) -> Iterator[list[Line]]:
    for name, figure in figures.items():
        if any(cells := [figure(trial) for trial in columns]):
            yield [[name], *([cell or _ABSENT] for cell in cells)]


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


def shown_checks(result: Result | Verification) -> list[Check]:
    """Returns the checks that were made or mattered."""
    checks = {check.name: check for check in result.checks if check.cause != NOT_MADE}
    for name in _ALWAYS_SHOWN if isinstance(result, Result) else ():
        checks.setdefault(name, Check(name=name, state="not_checked", detail=_NOT_REACHED))
    return list(checks.values())


def checks_table(result: Result | Verification) -> list[Block]:
    rows: list[list[Line]] = []
    for check in shown_checks(result):
        # That the test runs out is the premise, and no fault that was found.
        is_fault = check.state == "found" and check.name != "reproduction"
        answer = wording.STATES[check.state]
        cells = wording.CHECKS[check.name], Strong(answer) if is_fault else answer, check.detail
        rows.append([*([cell] for cell in cells), [", ".join(map(str, check.trials))]])
    return [Table(["Check", "Answer", "Figures", "Trials"], rows)] if rows else []


def trials_table(result: Result | Verification, links: Links) -> list[Block]:
    header = ["Trial", "Purpose", "Commit", "Patch", "Outcome", "Need", "Peak", "Headroom", "Time"]
    rows = [_trial_row(trial, result.trials, links) for trial in result.trials]
    return [Table(header, rows, (0, 5, 6, 7, 8))] if rows else []


def _trial_row(trial: Trial, beside: Sequence[Trial], links: Links) -> list[Line]:
    purpose = wording.PURPOSES[trial.purpose]
    if len(trial.tests) > 1:
        purpose += f" ({len(trial.tests)} tests)"
    figures = need_text(trial, beside), wording.peak_text(trial), wording.headroom_text(trial)
    return [
        [str(trial.number)],
        [purpose],
        [commit_link(links, trial.commit)],
        [wording.settings_text(trial)],
        [wording.outcome_text(trial)],
        *([figure or _ABSENT] for figure in figures),
        ["run earlier" if trial.reused else wording.duration(trial.seconds)],
    ]
