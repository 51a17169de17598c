"""Decides how an item, and a trial, ended."""

import re
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from oomedic.config import Config
from oomedic.logs import scan
from oomedic.logs.finding import Finding
from oomedic.records.trial import Outcome
from oomedic_probe import layout
from oomedic_worker.investigation.processes import Ending
from oomedic_worker.investigation.trial.items import Item, Session
from oomedic_worker.investigation.trial.log import Log, last_words, lines_of

_LONGEST_REASON = 1000
# Of an id's parameters, the first here decides. One that is skipped does not undo a pass.
_PRECEDENCE: tuple[Outcome, ...] = (
    "oom",
    "starved",
    "timeout",
    "failed",
    "error",
    "passed",
    "skipped",
)
_SUBTEST_PRECEDENCE = ("oom", "starved", "failed", "skipped", "passed")
_MOST_SUBTESTS = 5000
# What SGLang's, transformers' and other decorators print when they try a test's body again.
_RETRIED = re.compile(rb"retry\(\) failed|failed with .* at try \d|[Aa]ttempt \d+(/\d+)? failed")
_PYTEST_RAN = re.compile(rb"= test session starts =|\d+ (passed|failed|errors?)\b.* in [\d.]+s")


@dataclass(frozen=True)
class Judged:
    outcome: Outcome
    reason: str = ""
    finding: Finding | None = None


def why_not_run(session: Session | None, ending: Ending, output: Path, test: str) -> str:
    """For a pytest that ran none of the test's items."""
    words = last_words(output)
    if ending.status is None:
        return f"pytest had not reached {test} after {ending.seconds:.0f} s"
    if session is None and (ending.status == 0 or layout.PLUGIN in words or _pytest_ran(output)):
        return (
            "the probe did not reach pytest: the test command must run pytest, not use python -I "
            f"or -E, and keep PYTHONPATH, PYTEST_PLUGINS and {layout.VARIABLE} "
            "(in tox, by pass_env)"
        )
    if session is None:
        return f"the test command {describe(ending.status)} before pytest started: {words}"
    if session.not_collected:
        return f"pytest could not collect {test}: {session.not_collected[0]['reason'][-600:]}"
    if session.collected is not None and ending.status in (0, 5):
        return f"{test} was not collected, or was deselected"
    return f"pytest did not run {test}: {words}"


def _pytest_ran(output: Path) -> bool:
    return any(map(_PYTEST_RAN.search, lines_of(output)))


def describe(status: int) -> str:
    if status >= 0:
        return f"exited with {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Judge:
    def __init__(self, config: Config, log: Log, ending: Ending) -> None:
        self._config, self._log, self._ending = config, log, ending

    def item(self, item: Item) -> Judged:
        # Any other word is a plugin's, such as "rerun": a pass at the second try is no pass.
        reports = [*item.reports, *item.subtests, *item.raised]
        faults = [each for each in reports if each["outcome"] not in ("passed", "skipped")]
        called = any(
            each["when"] == "call" and each["outcome"] == "passed" for each in item.reports
        )
        # The exception comes first. The output matters when it was a child that ran out.
        errors = [
            text.encode(errors="replace") for text in dict.fromkeys(e["error"] for e in item.raised)
        ]
        broken = (
            faults or errors or not item.done or any(map(_RETRIED.search, self._log.lines(item)))
        )
        if broken and (
            found := self._find(errors, item) or self._find(self._log.lines(item), item)
        ):
            return found
        if item.done and called and not faults:
            return Judged("passed")
        if faults:
            # A full disk is the runner's fault, and says nothing of the test.
            unrun = faults[0]["when"] == "setup" or "No space left on device" in faults[0]["reason"]
            outcome: Outcome = "error" if unrun else "failed"
            return Judged(outcome, faults[0]["reason"][:_LONGEST_REASON])
        if item.done:
            skips = [each["reason"] for each in item.reports if each["outcome"] == "skipped"]
            if skips:
                return Judged("skipped", skips[0][:_LONGEST_REASON])
            return Judged("error", "pytest stopped without a result for the test")
        if self._ending.status is None:
            return self._timeout()
        return Judged("failed", f"pytest {describe(self._ending.status)} during the test")

    def subtests(self, item: Item) -> dict[str, Outcome]:
        """Returns the worst outcome under each label. Of very many, those that did worst."""
        found: list[tuple[Outcome, str]] = []
        for each in item.subtests:
            error = each["error"] and self._find([each["error"].encode(errors="replace")], item)
            outcome: Outcome = (
                each["outcome"] if each["outcome"] in ("passed", "skipped") else "failed"
            )
            found.append((error.outcome if error else outcome, each["subtest"]))
        worst: dict[str, Outcome] = {}
        for outcome, label in sorted(found, key=lambda each: _SUBTEST_PRECEDENCE.index(each[0])):
            if len(worst) < _MOST_SUBTESTS:
                worst.setdefault(label, outcome)
        return worst

    def trial(
        self, session: Session | None, judged: Sequence[Judged], output: Path, test: str
    ) -> Judged:
        """`judged` holds the outcomes of the last id's items."""
        if not judged:
            return self._not_run(session, output, test)
        worst = min(judged, key=lambda each: _PRECEDENCE.index(each.outcome))
        if worst.outcome != "passed":
            return worst
        if self._ending.status is None:
            return self._timeout()
        expected = sum(((session and session.collected) or {}).values())
        if len(judged) < expected:
            return Judged("error", f"pytest ran only {len(judged)} of {expected} parameters")
        return worst

    def _not_run(self, session: Session | None, output: Path, test: str) -> Judged:
        reason = why_not_run(session, self._ending, output, test)
        # An earlier test's OOM is not this one's, but one while collecting is.
        began = session.items if session else _pytest_ran(output)
        if not began and (found := self._find(self._log.lines(), None)):
            return found
        if self._ending.status is None:
            return Judged("timeout", reason)
        if session and session.not_collected and all(e["skipped"] for e in session.not_collected):
            return Judged("skipped", session.not_collected[0]["reason"][:_LONGEST_REASON])
        return Judged("error", reason)

    def _timeout(self) -> Judged:
        return Judged("timeout", f"pytest was still running after {self._ending.seconds:.0f} s")

    def _find(self, text: Iterable[bytes], item: Item | None) -> Judged | None:
        findings = scan(text, self._config.log_rules)
        if not findings:
            return None
        finding = findings[0].model_copy(update={"test": item.test if item else None, "after": ()})
        outcome: Outcome = "starved" if finding.kind == "starved" else "oom"
        return Judged(outcome, finding.message[:_LONGEST_REASON], finding)
