"""Which trials a report sets side by side, and the parts of each one's peak."""

from oomedic.memory.engine import EngineReport
from oomedic.memory.record import MemoryRecord
from oomedic.records.result import Result, Verification
from oomedic.records.trial import Trial

WEIGHTS = "Weights"
ACTIVATIONS = "Activations"
GRAPHS = "CUDA graphs"
NON_TORCH = "Outside torch"
REST = "Rest of the test"
UNPROFILED = "Beyond the engine's estimate"
POOL = "KV pool"
CACHED = "Freed, and kept by the allocator"
OTHERS = "Other processes"
NEED_PARTS = (WEIGHTS, ACTIVATIONS, GRAPHS, NON_TORCH, REST, UNPROFILED)


def compared_trials(result: Result | Verification) -> dict[str, Trial]:
    """By the label of their column. A trial that fills two roles stands once, in the first."""
    if isinstance(result, Verification):
        numbers = {
            "Base": result.base_trial,
            "Head": result.head_trial,
            "Head at base's settings": result.control_trial,
        }
    else:
        numbers = _roles(result)
    chosen: dict[str, Trial] = {}
    for label, number in numbers.items():
        trial = result.trial(number)
        if trial and all(other.number != number for other in chosen.values()):
            chosen[label] = _without_engine(trial) if trial.purpose == "replay" else trial
    return chosen or ({"First run": result.trials[0]} if result.trials else {})


def _roles(result: Result) -> dict[str, int | None]:
    roles = {"Failing": result.failing_trial}
    if result.fix and result.fix.trials:
        roles["Fixed"] = result.fix.trials[0]
    if result.patched_trial is not None:
        passing = "Patched" if result.pull_request == "ready" else "Mitigated"
        passing = passing if result.patch else "Passing"
        roles["Tip" if result.verdict == "already_fixed" else passing] = result.patched_trial
    for trial in result.trials if result.patched_trial is None else ():
        if trial.purpose == "search":
            roles["Last tried"] = trial.number
        elif trial.purpose == "reproduce" and trial.outcome == "passed":
            roles.setdefault("Alone", trial.number)
    return roles | {"Baseline": result.green_trial}


def left_by_earlier_tests(trial: Trial) -> int:
    if trial.purpose != "replay" or not trial.cases:
        return 0
    failed = next((case for case in trial.cases if case.outcome == "oom"), trial.cases[-1])
    first, last = trial.cases[0].before_bytes, failed.before_bytes
    return 0 if first is None or last is None else max(0, last - first)


def _without_engine(trial: Trial) -> Trial:
    """After other tests, the engine's lines describe only the last of several engines."""
    memory = trial.memory and trial.memory.model_copy(update={"engine": EngineReport()})
    return trial.model_copy(update={"memory": memory})


def parts_of(record: MemoryRecord) -> dict[str, int]:
    """They add up to the peak. Figures of the engine's that would not are left out."""
    engine, need = record.engine, record.need_bytes
    if need < 0:
        others = min(record.others_bytes, record.peak_bytes)
        return _nonzero({REST: record.peak_bytes - others, OTHERS: others})
    stated = {
        WEIGHTS: engine.weights_bytes,
        ACTIVATIONS: engine.activations_bytes,
        GRAPHS: engine.graphs_bytes,
        NON_TORCH: engine.non_torch_bytes or record.outside_torch_bytes,
    }
    parts: dict[str, int] = {}
    for name, size in stated.items():
        if size and 0 < size <= need - sum(parts.values()):
            parts[name] = size
    rest = need - sum(parts.values())
    missed = 0
    if engine.profiled_bytes is not None:
        missed = min(rest, max(0, need - engine.profiled_bytes - parts.get(GRAPHS, 0)))
    parts |= {REST: rest - missed, UNPROFILED: missed}
    parts |= {POOL: record.pool_bytes, CACHED: record.cached_bytes + record.slack_bytes}
    return _nonzero(parts | {OTHERS: record.others_bytes})


def _nonzero(parts: dict[str, int]) -> dict[str, int]:
    return {name: size for name, size in parts.items() if size}


def busy_timeline(record: MemoryRecord) -> list[tuple[float, int]]:
    """(seconds, bytes) from just before memory first moves, so that runs line up in a chart."""
    samples = record.timeline
    idle = samples[0].used_bytes + record.capacity_bytes // 100 if samples else 0
    first = next((index for index, sample in enumerate(samples) if sample.used_bytes > idle), 0)
    if not first:
        return [(sample.seconds - samples[0].seconds, sample.used_bytes) for sample in samples]
    start = samples[first].seconds
    return [
        (0, samples[first - 1].used_bytes),
        *((sample.seconds - start, sample.used_bytes) for sample in samples[first:]),
    ]
