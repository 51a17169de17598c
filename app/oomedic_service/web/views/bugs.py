"""The list of bugs. It takes the same few queries however many there are."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Text, case, cast, func, or_, select
from sqlalchemy.orm import Session, joinedload

from oomedic.records.result import Verdict
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    BugState,
    Failure,
    Investigation,
    InvestigationState,
    Repository,
    TrialRow,
)
from oomedic_service.web.views.paging import Page, SearchQuery, View, cut, locate


class BugQuery(SearchQuery):
    state: Literal["open", "all"] | BugState = "open"
    verdict: Verdict | None = None
    platform: str = Field("", max_length=255)
    sort: Literal["recent", "oldest", "frequent"] = Field(
        "recent", description="The order within each state."
    )


class PullRequest(View):
    number: int
    url: str | None
    state: str | None
    draft: bool


class Issue(View):
    number: int
    url: str | None


class BugSummary(View):
    id: int
    repository: str
    test: str
    state: BugState
    step: str | None = Field(description="What led to the state.")
    waiting_for: str
    awaits_approval: bool = Field(description="A fork's commit does, whatever the state.")
    lead_id: int | None = Field(description="The bug whose cause and thread it shares.")
    verdict: str | None
    platforms: list[str]
    count: int = Field(description="Failures in CI.")
    trials: int = Field(description="Trials of all its investigations.")
    first_seen: datetime
    last_seen: datetime
    fixed_at: datetime | None
    pull_request: PullRequest | None
    issue: Issue | None
    bug_url: str | None = Field(description="The bug in the project's own tracker.")
    times_tuned: int
    mitigated: bool


class BugList(Page):
    bugs: list[BugSummary]
    states: dict[BugState, int] = Field(description="Counts under every filter but `state`.")
    awaiting_approval: int = Field(description="Likewise. `state=needs_approval` lists them all.")


# The bugs of one cause stand together, where the foremost of them would.
_CAUSE = func.coalesce(Bug.lead_id, Bug.id)
_ORDERS: dict[str, ColumnElement[Any]] = {
    "recent": func.max(Bug.last_seen).over(partition_by=_CAUSE).desc(),
    "oldest": func.min(Bug.first_seen).over(partition_by=_CAUSE).asc(),
    "frequent": func.sum(Bug.count).over(partition_by=_CAUSE).desc(),
}

_SEVERAL = {"open": OPEN_STATES, "all": tuple(BugState)}
_DEEPEST_PATH = 12
_FORKS_WAITING = select(Investigation.bug_id).filter_by(state=InvestigationState.NEEDS_APPROVAL)
_AWAITS_APPROVAL = (Bug.state == BugState.NEEDS_APPROVAL) | Bug.id.in_(_FORKS_WAITING)


def list_bugs(session: Session, query: BugQuery) -> BugList:
    filters = _filters(query)
    counted = select(Bug.state, func.count(), func.count().filter(_AWAITS_APPROVAL))
    counts = session.execute(counted.join(Bug.repository).where(*filters).group_by(Bug.state)).all()
    states = dict.fromkeys(BugState, 0) | {state: count for state, count, _ in counts}
    awaiting = sum(count for _, _, count in counts)
    wanted: ColumnElement[bool] = _AWAITS_APPROVAL
    total = awaiting
    if query.state != BugState.NEEDS_APPROVAL:
        named = _SEVERAL.get(query.state) or (BugState(query.state),)
        wanted, total = Bug.state.in_(named), sum(states[state] for state in named)
    rank = case(
        (_AWAITS_APPROVAL, -1), *((Bug.state == state, at) for at, state in enumerate(BugState))
    )
    order = (rank, _ORDERS[query.sort], _CAUSE.desc(), Bug.lead_id.is_not(None), Bug.id)
    # Only ids go through the large sort, and only one page of rows is read whole.
    found = select(Bug.id).join(Bug.repository).where(wanted, *filters)
    ids = session.scalars(cut(found.order_by(*order), query)).all()
    whole = select(Bug).options(joinedload(Bug.repository).load_only(Repository.full_name))
    rows = {bug.id: bug for bug in session.scalars(whole.where(Bug.id.in_(ids)))}
    return BugList(
        bugs=summarise(session, [rows[each] for each in ids]),
        states=states,
        awaiting_approval=awaiting,
        **locate(query, total),
    )


def list_platforms(session: Session) -> list[str]:
    lists = session.scalars(select(cast(Bug.platforms, Text)).distinct())
    in_pulls = session.scalars(select(Failure.platform).where(Failure.pr_number > 0).distinct())
    named = {platform for text in lists for platform in json.loads(text)}
    return sorted(named.union(filter(None, in_pulls)))


def summarise(session: Session, bugs: Sequence[Bug]) -> list[BugSummary]:
    ids = [bug.id for bug in bugs]
    counted = (
        select(Investigation.bug_id, func.count())
        .join(TrialRow, TrialRow.investigation_id == Investigation.id)
        .where(Investigation.bug_id.in_(ids))
        .group_by(Investigation.bug_id)
    )
    trials = {row.bug_id: row[1] for row in session.execute(counted)}
    awaiting = set(session.scalars(_FORKS_WAITING))
    # A bug's own platforms are those of the default branch.
    in_pulls: defaultdict[int, list[str]] = defaultdict(list)
    seen = select(Failure.bug_id, Failure.platform).where(Failure.pr_number > 0).distinct()
    for bug_id, platform in session.execute(seen.where(Failure.bug_id.in_(ids))):
        in_pulls[bug_id] += filter(None, [platform])
    return [
        _summary(bug, trials.get(bug.id, 0), bug.id in awaiting, in_pulls[bug.id]) for bug in bugs
    ]


def _filters(query: BugQuery) -> list[ColumnElement[bool]]:
    filters = [_matches(word) for word in query.words]
    if query.repository:
        filters.append(func.lower(Repository.full_name) == query.repository.lower())
    if query.verdict:
        filters.append(Bug.verdict == query.verdict)
    if query.platform:
        # With its quotes, so that H100 does not find DGX_H100.
        own = cast(Bug.platforms, Text).icontains(json.dumps(query.platform), autoescape=True)
        filters.append(own | _failed(func.lower(Failure.platform) == query.platform.lower()))
    return filters


def _matches(word: str) -> ColumnElement[bool]:
    if re.fullmatch(r"#[0-9]{1,9}", word):
        number = int(word[1:])
        ours = (Bug.pr_number == number) | (Bug.issue_number == number)
        return ours | _failed(Failure.pr_number == number)
    columns = Bug.test, Repository.full_name, Bug.bug_url, cast(Bug.platforms, Text)
    found = [column.icontains(word, autoescape=True) for column in columns]
    if "/" in word and ".py" in word:
        # An id starts at `tests.root`, and a path that was pasted may start above that.
        folders = re.finditer("/", word.partition(".py")[0])
        tails = [word[slash.end() :] for slash in folders][-_DEEPEST_PATH:]
        found += (Bug.test.istartswith(tail, autoescape=True) for tail in tails)
    return or_(*found, _failed(Failure.platform.icontains(word, autoescape=True)))


def _failed(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether the bug failed so in a pull request."""
    return Bug.id.in_(select(Failure.bug_id).where(Failure.pr_number > 0, condition))


def _summary(bug: Bug, trials: int, awaits_approval: bool, in_pulls: list[str]) -> BugSummary:
    pull_request = issue = None
    if bug.pr_number is not None:
        pull_request = PullRequest(
            number=bug.pr_number, url=bug.pr_url, state=bug.pr_state, draft=bug.pr_draft
        )
    if bug.issue_number is not None:
        issue = Issue(number=bug.issue_number, url=bug.issue_url)
    return BugSummary(
        id=bug.id,
        repository=bug.repository.full_name,
        test=bug.test,
        state=bug.state,
        step=bug.step,
        lead_id=bug.lead_id,
        waiting_for=bug.waiting_for,
        verdict=bug.verdict,
        platforms=[*bug.platforms, *sorted(set(in_pulls) - set(bug.platforms))],
        awaits_approval=awaits_approval or bug.state == BugState.NEEDS_APPROVAL,
        count=bug.count,
        trials=trials,
        first_seen=bug.first_seen,
        last_seen=bug.last_seen,
        fixed_at=bug.fixed_at,
        pull_request=pull_request,
        issue=issue,
        bug_url=bug.bug_url,
        times_tuned=bug.times_tuned,
        mitigated=bug.mitigated,
    )
