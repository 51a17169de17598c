"""What an investigation has learnt so far, and the verdict that follows from it."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from oomedic.records.remedy import Remedy
from oomedic.records.result import CURES, Check, CheckName, Culprit, Shift, Verdict
from oomedic.records.trial import Trial


@dataclass
class Evidence:
    checks: dict[CheckName, Check] = field(default_factory=dict)
    # The verdict and reason that hold if no defect is found and nothing is left in doubt.
    benign: tuple[Verdict, str] | None = None
    # Sentences, each of which is enough to withhold a benign verdict.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    remedy: Remedy | None = None
    culprit: Culprit | None = None
    shifts: tuple[Shift, ...] = ()
    failing: Trial | None = None
    patched: Trial | None = None
    green: Trial | None = None

    def add(self, check: Check) -> None:
        self.checks[check.name] = check

    def found(self, name: CheckName) -> bool:
        return name in self.checks and self.checks[name].state == "found"

    def verdict(self) -> tuple[Verdict, str]:
        """A defect outranks everything, and a doubt outranks every benign reading."""
        if self.found("residue"):
            return "residue", self.checks["residue"].detail
        if self.found("leak"):
            return "leak", self.checks["leak"].detail
        if self.found("regression"):
            return "regression", self.checks["regression"].detail
        if self.doubts or self.benign is None:
            return "inconclusive", " ".join(self.doubts)
        return self.benign

    def pull_request(self) -> Literal["ready", "draft"]:
        return "ready" if self.verdict()[0] in CURES else "draft"

    def all_checks(self) -> tuple[Check, ...]:
        detail = "The investigation ended before this check."
        return tuple(
            self.checks.get(name) or Check(name=name, state="not_checked", detail=detail)
            for name in get_args(CheckName)
        )
