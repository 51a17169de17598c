"""The list of bugs. It takes the same few queries however many there are."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Text, case, cast, func, select
from sqlalchemy.orm import Session, joinedload

from oomedic.records.result import Verdict
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    BugState,
    Investigation,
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
    waiting_for: str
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


_ORDERS: dict[str, ColumnElement[Any]] = {
    "recent": Bug.last_seen.desc(),
    "oldest": Bug.first_seen.asc(),
    "frequent": Bug.count.desc(),
}


def list_bugs(session: Session, query: BugQuery) -> BugList:
    filters = _filters(query)
    counted = select(Bug.state, func.count()).join(Bug.repository).where(*filters)
    states = dict.fromkeys(BugState, 0)
    states.update((state, count) for state, count in session.execute(counted.group_by(Bug.state)))
    wanted = {"open": OPEN_STATES, "all": tuple(BugState)}.get(query.state) or (
        BugState(query.state),
    )
    rank = case(*((Bug.state == state, place) for place, state in enumerate(BugState)))
    order = (rank, _ORDERS[query.sort], Bug.id.desc())
    # Only ids go through the large sort, and only one page of rows is read whole.
    ids = select(Bug.id).join(Bug.repository).where(Bug.state.in_(wanted), *filters)
    rows = (
        select(Bug)
        .options(joinedload(Bug.repository).load_only(Repository.full_name))
        .where(Bug.id.in_(cut(ids.order_by(*order), query).correlate(None)))
        .order_by(*order)
    )
    return BugList(
        bugs=summarise(session, session.scalars(rows).all()),
        states=states,
        **locate(query, sum(states[state] for state in wanted)),
    )


def list_platforms(session: Session) -> list[str]:
    lists = session.scalars(select(cast(Bug.platforms, Text)).distinct())
    return sorted({platform for text in lists for platform in json.loads(text)})


def summarise(session: Session, bugs: Sequence[Bug]) -> list[BugSummary]:
    counted = (
        select(Investigation.bug_id, func.count())
        .join(TrialRow, TrialRow.investigation_id == Investigation.id)
        .where(Investigation.bug_id.in_([bug.id for bug in bugs]))
        .group_by(Investigation.bug_id)
    )
    trials = {row.bug_id: row[1] for row in session.execute(counted)}
    return [_summary(bug, trials.get(bug.id, 0)) for bug in bugs]


def _filters(query: BugQuery) -> list[ColumnElement[bool]]:
    platforms = cast(Bug.platforms, Text)
    pull_request = "#" + cast(Bug.pr_number, Text)
    filters = query.matches(Bug.test, Repository.full_name, Bug.bug_url, platforms, pull_request)
    if query.repository:
        filters.append(func.lower(Repository.full_name) == query.repository.lower())
    if query.verdict:
        filters.append(Bug.verdict == query.verdict)
    if query.platform:
        # With its quotes, so that H100 does not find DGX_H100.
        filters.append(platforms.icontains(json.dumps(query.platform), autoescape=True))
    return filters


def _summary(bug: Bug, trials: int) -> BugSummary:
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
        waiting_for=bug.waiting_for,
        verdict=bug.verdict,
        platforms=bug.platforms,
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
