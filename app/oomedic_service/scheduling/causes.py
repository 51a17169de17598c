"""Finds the bugs that share a lead's cause: a line to edit, or a guilty commit.

They are not investigated. One short investigation of the lead's, a join, runs them all.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.diagnosis.shared import Sharing, is_among, sharing
from oomedic.records.job import Job, Shared
from oomedic.records.result import CURES, Result
from oomedic_service.bugs import followers, ledger
from oomedic_service.scheduling import queueing
from oomedic_service.scheduling.planning import DEFECTS
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    Failure,
    Investigation,
    InvestigationState,
)
from oomedic_service.store.results import load_result
from oomedic_service.store.runners import live_runners

JOIN = "join"
# A session's time limit grows with its tests, and a workflow's input has a limit too.
_MOST_AT_ONCE = 50


@dataclass
class Finding:
    """One platform's result, and what joins have shown about it since."""

    investigation: Investigation
    result: Result
    tried: set[str] = field(default_factory=set)
    shown: dict[str, Sharing] = field(default_factory=dict)
    # The tests that are still to be tried with the patch, and at the guilty commit.
    reached: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)

    @property
    def commit(self) -> str | None:
        return self.result.culprit.commit if self.result.culprit else None


@dataclass
class Survey:
    findings: list[Finding]
    # Each with whether it passes with the lead's patch.
    sharing: dict[Bug, bool] = field(default_factory=dict)
    untried: list[Bug] = field(default_factory=list)
    leaving: list[Bug] = field(default_factory=list)

    def has_news(self, lead: Bug) -> bool:
        return bool(self.untried or self.leaving) or any(
            bug.lead_id != lead.id for bug in self.sharing
        )


def survey(session: Session, lead: Bug, results: Sequence[Investigation]) -> Survey:
    """Sorts the repository's other open bugs by what is known of them. It changes nothing."""
    found = Survey([_finding(session, each) for each in results])
    own = ledger.branch_failures(session, lead)
    others = select(Bug).filter_by(repository_id=lead.repository_id, fixed_at=None, alone=False)
    others = others.where(Bug.id != lead.id, Bug.state.in_(OPEN_STATES), ~Bug.held)
    for bug in sorted(session.scalars(others), key=lambda bug: appetite(session, bug)):
        _sort_in(session, found, lead, own, bug)
    return found


def gather(session: Session, lead: Bug, results: Sequence[Investigation]) -> Investigation | None:
    """Attaches and releases followers. Returns the join, if some have yet to be tried."""
    found = survey(session, lead, results)
    for bug, patched in found.sharing.items():
        if ledger.lock_bug(session, bug).state in OPEN_STATES:
            followers.attach(session, lead, bug, patched=patched)
            # Its own followers have passed only with the patch that this one replaces.
            for each in ledger.followers(session, bug):
                each.lead_id, each.patched = lead.id, found.sharing.get(each, False)
                if each not in found.sharing and each not in found.untried:
                    found.leaving.append(each)
    for bug in found.leaving:
        why = f"It does not have the cause that bug {lead.id} now has."
        followers.release(session, ledger.lock_bug(session, bug), why)
    for finding in found.findings:
        if finding.reached or finding.suspects:
            return _queue_join(session, lead, finding)
    return None


def appetite(session: Session, bug: Bug) -> tuple[int, list[str]]:
    """Orders tests by their likely need: the refused request, then the numbers in their ids."""
    newest = select(Failure.finding).filter_by(bug_id=bug.id).order_by(Failure.id.desc())
    request = (session.scalar(newest.limit(1)) or {}).get("requested_bytes") or 0
    return request, [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", bug.test)
    ]


def began_together(ones: Sequence[Failure], others: Sequence[Failure]) -> bool:
    """Whether two bugs have a failing commit or a last green one in common."""
    return any(
        {getattr(each, key) for each in ones} & {getattr(each, key) for each in others} - {None, ""}
        for key in ("commit", "good")
    )


def _finding(session: Session, investigation: Investigation) -> Finding:
    result = load_result(investigation)
    assert isinstance(result, Result)
    finding = Finding(investigation, result)
    joins = select(Investigation).filter_by(
        bug_id=investigation.bug_id, kind=JOIN, platform=investigation.platform
    )
    ended = Investigation.id > investigation.id, Investigation.state.not_in(queueing.ACTIVE)
    for join in session.scalars(joins.where(*ended)):
        shared = Shared.model_validate(join.job["shared"])
        finding.tried |= {*shared.reached, *shared.suspects}
        if joined := load_result(join):
            finding.shown |= sharing(joined.trials, joined.noise_floor_bytes, _ready_need(result))
    return finding


def _ready_need(result: Result) -> int | None:
    if result.verdict not in CURES:
        return None
    patched = result.trial(result.patched_trial)
    return patched.memory.need_bytes if patched and patched.memory else 0


def _sort_in(session: Session, found: Survey, lead: Bug, own: list[Failure], bug: Bug) -> None:
    failures = ledger.branch_failures(session, bug)
    platforms = {each.platform for each in failures}
    findings = [each for each in found.findings if each.investigation.platform in platforms]
    if not (findings and platforms <= {each.platform for each in own}):
        found.leaving += [bug] if bug.lead_id == lead.id else []
        return
    together = began_together(own, failures)
    ways = [_ways(session, each, lead, bug, together) for each in findings]
    shown = [
        each.shown.get(bug.test) or way.proof for each, way in zip(findings, ways, strict=True)
    ]
    runners = live_runners(session)
    untried = [
        (each, way)
        for each, way in zip(findings, ways, strict=True)
        if bug.test not in each.tried
        and (way.reached or way.suspect)
        and queueing.served(runners, queueing.place_of_investigation(each.investigation))
    ]
    for each, way in untried:
        each.reached += [bug.test] * way.reached
        each.suspects += [bug.test] * way.suspect
    if untried:
        found.untried.append(bug)
    elif all(shown) and (bug.lead_id == lead.id or any(way != _NO_WAY for way in ways)):
        found.sharing[bug] = set(shown) == {"patch"}
    elif bug.lead_id == lead.id:
        found.leaving.append(bug)


@dataclass(frozen=True)
class _Ways:
    """How a bug may share a finding's cause."""

    reached: bool = False
    suspect: bool = False
    # Its own investigation has shown it already.
    proof: Sharing | None = None


_NO_WAY = _Ways()


def _ways(session: Session, finding: Finding, lead: Bug, bug: Bug, together: bool) -> _Ways:
    result = finding.result
    readers = [reader for change in result.changes for reader in change.readers]
    reads = bool(result.remedy) and is_among(bug.test, readers)
    suspect = bool(finding.commit) and together
    reached = (suspect or (reads and together)) if result.fix else reads
    if not (reached or suspect or finding.commit):
        return _NO_WAY
    if bug.lead_id == lead.id:
        return _Ways(reached, suspect)
    # A pull request is taken over only by a lead that has none, and never while it is being made.
    holder = session.get_one(Bug, bug.lead_id) if bug.lead_id else bug
    if holder.branch and (holder.pr_state != "open" or lead.branch or not reached):
        return _NO_WAY
    latest = select(Investigation).filter_by(bug_id=holder.id, round=holder.round, pr_number=None)
    last = session.scalar(
        latest.filter_by(kind="repair").order_by(Investigation.id.desc()).limit(1)
    )
    theirs = load_result(last) if last else None
    if not isinstance(theirs, Result):
        running = last is not None and last.state == InvestigationState.RUNNING
        return _NO_WAY if running else _Ways(reached, suspect)
    if finding.commit and theirs.culprit and theirs.culprit.commit == finding.commit:
        # The first to be answered keeps the thread.
        answered = holder.branch or holder.issue_number
        return _NO_WAY if answered else _Ways(bool(result.fix) or reads, proof="commit")
    return (
        _Ways(reached)
        if _needs_only_settings(theirs) and result.verdict not in DEFECTS
        else _NO_WAY
    )


def _needs_only_settings(result: Result) -> bool:
    """A defect is never folded into another test's tuning."""
    for_others = any(each.name == "breakage" and each.state != "excluded" for each in result.checks)
    return bool(result.remedy) and (
        result.verdict in CURES or (result.verdict == "inconclusive" and for_others)
    )


def _queue_join(session: Session, lead: Bug, finding: Finding) -> Investigation:
    result, row = finding.result, finding.investigation
    now = [*dict.fromkeys([*finding.reached, *finding.suspects])][:_MOST_AT_ONCE]
    shared = Shared(
        verdict=result.verdict,
        remedy=result.fix.remedy if result.fix else result.remedy,
        reached=tuple(test for test in finding.reached if test in now),
        commit=finding.commit,
        suspects=tuple(test for test in finding.suspects if test in now),
    )
    changes: dict[str, object] = {"shared": shared, "commit": lead.repository.default_branch}
    changes |= dict.fromkeys(("good", "failed", "max_minutes"))
    job = Job.model_validate(row.job).model_copy(update=changes)
    return queueing.queue(session, lead.repository, lead, job, queueing.place_of_investigation(row))
