"""The lines that hold the memory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from oomedic.memory.blame import Blame
from oomedic.memory.record import Frame
from oomedic.records.result import Result, Shift, Verification
from oomedic.records.trial import Trial
from oomedic.report.breakdown import compared_trials
from oomedic.report.document import Block, Bullets, Code, Line, Need, Paragraph, Section, Table
from oomedic.report.links import Links, line_link
from oomedic.sizes import format_size

_LARGEST = 8
_SHIFTS = 5
_MOST_FRAMES = 5
# What decorators call the function that they put around another.
_WRAPPERS = re.compile(r"_*(wrap\w*|inner|decorate\w*|<\w+comp>|<genexpr>)")


class Stacks:
    def __init__(self, result: Result | Verification, links: Links) -> None:
        self.result, self.links = result, links
        self.trials = compared_trials(result)
        self.blamed = Blame(trial.memory for trial in result.trials).frame
        ran_out = (t for t in self.trials.values() if t.outcome in ("oom", "starved"))
        self.failing = next(ran_out, None)

    def refused(self) -> Frame | None:
        """Returns the line whose request was refused."""
        record = self.failing and self.failing.memory
        named = self.result.refused if isinstance(self.result, Result) else None
        return named or (self.blamed(record.refused_stack) if record else None)

    def place(self, frame: Frame | None, commit: str | None = None) -> Line:
        if frame is None:
            return ["allocations without a stack"]
        where = Code(str(frame))
        if frame.in_repository:
            where = line_link(self.links, commit or self.result.commit, frame.path, frame.line)
        return [where, " in ", Code(frame.function)] if frame.function else [where]

    def commit_of(self, shift: Shift) -> str:
        """Line numbers hold only at a commit whose trial recorded this stack."""
        commits = [
            trial.commit
            for trial in self.result.trials
            if trial.memory and any(site.stack == shift.stack for site in trial.memory.sites)
        ]
        return commits[0] if commits and self.result.commit not in commits else self.result.commit

    def held(self, trial: Trial) -> dict[Frame, int]:
        """Returns what each line held at the trial's peak, largest first."""
        sizes: dict[Frame, int] = defaultdict(int)
        for site in trial.memory.sites if trial.memory else ():
            if site.peak_bytes and (frame := self.blamed(site.stack)):
                sizes[frame] += site.peak_bytes
        return dict(sorted(sizes.items(), key=lambda item: -item[1]))

    def sections(self) -> Iterator[Section]:
        shifts = self.result.shifts[:_SHIFTS]
        if shifts:
            grew = shifts[0].after_bytes > shifts[0].before_bytes
            yield Section("What grew" if grew else "What shrank", self._shift(shifts[0]))
        if shifts[1:]:
            blocks = [block for shift in shifts[1:] for block in self._shift(shift)]
            yield Section("Other stacks that changed", blocks, Need.DETAIL, folded=True)
        yield Section(
            "Largest at the peak",
            self._largest(),
            Need.DETAIL,
            folded=True,
            topic="largest",
        )

    def _shift(self, shift: Shift) -> list[Block]:
        commit = self.commit_of(shift)
        figures = (
            f": {format_size(shift.before_bytes)} → {format_size(shift.after_bytes)} "
            f"({format_size(shift.after_bytes - shift.before_bytes, signed=True)})."
        )
        title = [*self.place(self.blamed(shift.stack), commit), figures]
        callers = [self.place(frame, commit) for frame in self._callers(shift.stack)]
        if len(callers) > _MOST_FRAMES:
            callers[_MOST_FRAMES - 2 : -1] = [[f"{len(callers) - _MOST_FRAMES + 1} more"]]
        return (
            [Paragraph([*title, " Called from:"]), Bullets(callers)]
            if callers
            else [Paragraph(title)]
        )

    def _callers(self, stack: Sequence[Frame]) -> list[Frame]:
        """Returns the repository's frames around the blamed one. The flame graph has the rest."""
        blamed = str(self.blamed(stack))
        inner = next((at for at, frame in enumerate(stack) if str(frame) == blamed), 0)
        own = (frame for frame in stack[inner:] if frame.in_repository and str(frame) != blamed)
        return list(dict.fromkeys(f for f in own if not _WRAPPERS.fullmatch(f.function)))

    def _largest(self) -> list[Block]:
        columns = {label: held for label, t in self.trials.items() if (held := self.held(t))}
        if not columns:
            measured = any(trial.memory for trial in self.trials.values())
            return [Paragraph(["No stacks were recorded."])] if measured else []
        # Another commit's line numbers differ, so only trials of one commit share a table.
        lead = next((k for k in columns if self.trials[k].commit == self.result.commit), None)
        commit = self.trials[lead or next(iter(columns))].commit
        columns = {k: held for k, held in columns.items() if self.trials[k].commit == commit}
        least = self.result.noise_floor_bytes / 10
        frames = sorted(
            dict.fromkeys(f for held in columns.values() for f in held if held[f] > least),
            key=lambda frame: -max(held.get(frame, 0) for held in columns.values()),
        )[:_LARGEST]
        rows = [
            [
                self.place(frame, commit),
                *([format_size(h[frame]) if frame in h else "·"] for h in columns.values()),
            ]
            for frame in frames
        ]
        pools = [self._pool_without_stack(self.trials[label]) for label in columns]
        if any(pools):
            rows.insert(0, [["The KV pool, outside PyTorch"], *([format_size(n)] for n in pools)])
        rest = [self._unlisted(self.trials[k], held, frames) for k, held in columns.items()]
        rows.append([["Elsewhere, or not attributed"], *([format_size(size)] for size in rest)])
        return [Table(["Allocated at", *columns], rows, range(1, len(columns) + 1))]

    @staticmethod
    def _pool_without_stack(trial: Trial) -> int:
        sites = trial.memory.sites if trial.memory else ()
        return sum(site.peak_bytes for site in sites if site.pool and not site.stack)

    def _unlisted(self, trial: Trial, held: dict[Frame, int], shown: list[Frame]) -> int:
        own = trial.memory.peak_bytes - trial.memory.others_bytes if trial.memory else 0
        own -= self._pool_without_stack(trial)
        return max(0, own - sum(held.get(frame, 0) for frame in shown))
