"""Reads an engine's own account of its memory from the lines that it prints as it starts.

The figures that an engine's `Line` can name:

- `weights`; `loaded`, the same after loading; `consumed`, with what is outside torch
- `activations`; `torch_peak`, with the weights; `non_torch`; `graphs`; `estimated_graphs`
- `peak`, that of a profiling run; `temporary`, the pool in that peak
- `planned`, a pool that was worked out; `available`, one that is about to be allocated;
  `pool`, one that was; `fitted`, one that was grown into what a warm-up left free
- counts: `tokens` in the pool, `profiled_tokens`, `usable_tokens` once it is ready, the model's
  `context`, and the length that a sequence was `shortened` to
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from oomedic.config.logs import compile_pattern
from oomedic.config.pool import Pool
from oomedic.engines import ENGINES, Engine, Line
from oomedic.errors import InputError
from oomedic.logs.lines import plain, ranks
from oomedic.logs.rules import rulebook
from oomedic.memory.engine import EngineReport
from oomedic.sizes import GIB, MIB, parse_size

_MAX_LINE = 65_536
_FAILURE = "rror|emory|kvCache"
_LINES = [(engine, line) for engine in ENGINES.values() for line in engine.lines]
_CUES = re.compile("|".join({re.escape(line.cue) for _, line in _LINES}))
_COUNTS = frozenset({"tokens", "shortened", "profiled_tokens", "usable_tokens", "context"})
_NUMBER = r"\d{1,18}(?:\.\d+)?"
_UNITS = {"MiB": MIB, "MB": MIB, "B": 1}
_UNDECLARED = Pool()

_Figures = dict[str, int]
# A process's ranks, or none for lines that name none.
_Process = tuple[int, ...]


@dataclass
class _Start:
    """One engine's start."""

    engine: Engine
    ranks: dict[_Process, _Figures] = field(default_factory=dict)
    settings: dict[str, int | float] = field(default_factory=dict)
    awaits_tokens: bool = False
    failure: str | None = None

    def is_over_for(self, line: Line, groups: dict[str, str], on: _Process) -> bool:
        if not (line.opens or "weights" in groups):
            return False
        if self.failure:
            return True
        # A draft model is loaded after the first pool.
        late = {"usable_tokens"} if "weights" in self.engine.adds_up and not line.opens else None
        seen = self.ranks.values() if line.opens else [self.ranks.get(on, {})]
        return any((late or {"pool", "planned", "available"}) & each.keys() for each in seen)

    def note(self, groups: dict[str, str], on: _Process) -> None:
        unit = _UNITS.get(groups.pop("unit", ""), GIB)
        figures = self.ranks.setdefault(on, {})
        if "peak" in groups:
            # All that was allocated or shortened so far was for the profiling run.
            for each in (figures, self.ranks.get((), {})):
                for name in ("pool", "tokens", "shortened"):
                    each.pop(name, None)
        for name, text in groups.items():
            number = float(text.replace(",", ""))
            if any(spec.name == name for spec in self.engine.knobs):
                self.settings[name] = _setting(number)
                continue
            value = round(number * (1 if name in _COUNTS else unit))
            if name in self.engine.adds_up:
                value += figures.get(name, 0)
            elif name in ("weights", "pool", "fitted"):
                # Ranks that do not name themselves repeat the line.
                value = max(value, figures.get(name, 0))
            figures[name] = value

    def note_listed_settings(self, text: str) -> None:
        for spec in self.engine.knobs:
            if found := re.search(rf"\b{spec.name}(?:=|': )({_NUMBER})", text):
                self.settings[spec.name] = _setting(float(found[1]))


def read_engine_lines(lines: Iterable[str], declared: Pool = _UNDECLARED) -> EngineReport:
    """Returns the report of the engine that took most memory; of its ranks, the fullest.

    A pool whose line the repository declares replaces the one in that report.
    """
    pools: list[int] = []
    if declared.line:
        lines = _noting_pools(lines, declared.line, pools)
    report = max(map(_report, _starts(lines)), key=_footprint, default=EngineReport())
    return report.model_copy(update={"pool_bytes": max(pools)}) if pools else report


def _noting_pools(lines: Iterable[str], pattern: str, pools: list[int]) -> Iterator[str]:
    compiled = compile_pattern(pattern)
    for line in lines:
        if found := compiled.search(plain(line[:_MAX_LINE])):
            size = f"{found['size']} {found.groupdict().get('unit') or ''}"
            with suppress(InputError):
                pools.append(parse_size(size.replace(",", "").strip()))
        yield line


def _starts(lines: Iterable[str]) -> Iterator[_Start]:
    start: _Start | None = None
    for raw in lines:
        text = raw[:_MAX_LINE]
        if _CUES.search(text):
            text = plain(text)
            on = ranks(text[:120])
            for engine, line in _LINES:
                if (groups := line.read(text)) is None:
                    continue
                if start and (engine is not start.engine or start.is_over_for(line, groups, on)):
                    yield start
                    start = None
                start = start or _Start(engine)
                start.note(groups, on)
                start.awaits_tokens |= line.awaits_tokens
                if line.lists_settings:
                    start.note_listed_settings(text)
        elif start and re.search(_FAILURE, text) and (phrase := rulebook().match(text.strip())):
            start.failure = start.failure or phrase.rule.kind
    if start:
        yield start


def _setting(number: float) -> int | float:
    """TensorRT-LLM echoes 0.9 as a 32-bit float."""
    return int(number) if number.is_integer() else round(number, 6)


def _report(start: _Start) -> EngineReport:
    # Some lines come from one rank only, so the others fill in what the fullest did not print.
    figures: _Figures = {}
    for each in sorted(start.ranks.values(), key=_fullness):
        figures |= each
    weights = figures.get("weights", figures.get("loaded"))
    activations = figures.get("activations")
    if "torch_peak" in figures and weights is not None:
        activations = figures["torch_peak"] - weights
    if "consumed" in figures and weights is not None:
        figures["non_torch"] = figures["consumed"] - weights
    planned = figures.get("planned", figures.get("available"))
    shortened = figures.get("shortened")
    if figures.get("usable_tokens", 0) < figures.get("context", 0):
        shortened = figures["usable_tokens"]
    fractions = [start.settings.get(s.name, 1) for s in start.engine.knobs if s.role == "fraction"]
    return EngineReport(
        engine=start.engine.name,
        weights_bytes=weights,
        activations_bytes=activations,
        graphs_bytes=figures.get("graphs", figures.get("estimated_graphs")),
        non_torch_bytes=figures.get("non_torch"),
        profiled_bytes=_profiled(figures, weights, activations),
        pool_bytes=_final_pool(start, figures),
        planned_pool_bytes=planned,
        pool_tokens=_tokens(start, figures),
        settings=start.settings,
        shortened_length=shortened if _got_past_profiling(start, figures) else None,
        awaits_pool=start.awaits_tokens and "tokens" not in figures,
        sizes_itself="fitted" in figures and all(each == 1 for each in fractions),
    )


def _fullness(figures: _Figures) -> tuple[int, int]:
    held = sum(figures.get(name, 0) for name in ("weights", "activations", "non_torch"))
    return figures.get("peak", held), -figures.get("available", 0)


def _profiled(figures: _Figures, weights: int | None, activations: int | None) -> int | None:
    if "peak" in figures:
        return figures["peak"] - figures.get("temporary", 0)
    if weights is None or activations is None or "non_torch" not in figures:
        return None
    return weights + activations + figures["non_torch"]


def _got_past_profiling(start: _Start, figures: _Figures) -> bool:
    """A pool to profile with is the last only if the engine neither profiled nor failed."""
    if not start.engine.profiles_with_pool or "peak" in figures:
        return True
    return not start.failure and "loaded" not in figures


def _final_pool(start: _Start, figures: _Figures) -> int | None:
    if "fitted" in figures:
        return figures["fitted"]
    if "available" in figures:
        # The size is printed before the pool is checked and allocated.
        refused = start.failure == "starved" or figures["available"] <= 0
        pending = start.awaits_tokens and "tokens" not in figures
        return None if refused or pending else figures["available"]
    return figures.get("pool") if _got_past_profiling(start, figures) else None


def _tokens(start: _Start, figures: _Figures) -> int | None:
    if not _got_past_profiling(start, figures):
        return None
    return figures.get("usable_tokens", figures.get("tokens", figures.get("profiled_tokens")))


def _footprint(report: EngineReport) -> int:
    return (report.profiled_bytes or report.weights_bytes or 0) + (report.pool_bytes or 0)
