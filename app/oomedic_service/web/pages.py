"""The dashboard's pages."""

from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from oomedic.records.result import Verdict
from oomedic.report import charts
from oomedic_service.store.models import OPEN_STATES, BugState, DeliveryState, InvestigationState
from oomedic_service.web.evidence import readable
from oomedic_service.web.findings import lay_out
from oomedic_service.web.guards import AppContext, admit
from oomedic_service.web.rendering import render, url_with
from oomedic_service.web.views import (
    backlog,
    bug,
    bugs,
    deliveries,
    impact,
    investigations,
    repositories,
    runners,
)
from oomedic_service.web.views.paging import Page, RowId

# Seconds between refreshes, of a page on which trials are running and of any other.
_LIVE, _CALM = 3, 20
_UNDER_WAY = (InvestigationState.QUEUED, InvestigationState.RUNNING)
router = APIRouter(include_in_schema=False, dependencies=[Depends(admit)])


@router.get("/")
def bug_list(
    request: Request, context: AppContext, query: Annotated[bugs.BugQuery, Query()]
) -> Response:
    with context.session() as session:
        listing = bugs.list_bugs(session, query)
        return _list_page(
            request,
            "Bugs",
            listing,
            query=query,
            refresh=_LIVE if listing.states[BugState.RUNNING] or not listing.total else _CALM,
            open_states=OPEN_STATES,
            verdicts=get_args(Verdict),
            platforms=bugs.list_platforms(session),
            repositories=repositories.list_repositories(session, context.settings),
            stalled=runners.count_stalled(session),
            trouble=deliveries.newest_trouble(session),
        )


@router.get("/bugs/{bug_id}")
def bug_page(request: Request, context: AppContext, bug_id: RowId) -> Response:
    with context.session() as session:
        found = bug.read_bug(session, bug_id)
        current, concluded = (
            investigations.read_investigation(session, each.id) if each else None
            for each in _worth_showing(found)
        )
    busy = found.state in (BugState.WAITING, BugState.RUNNING)
    return render(
        request,
        "bug.html",
        section="Bugs",
        refresh=_LIVE if busy else _CALM,
        bug=found,
        current=_shown(current) if current else None,
        concluded=_shown(concluded) if concluded else None,
        readable=lambda log: readable(log, context),
    )


def _worth_showing(
    found: bug.BugDetail,
) -> tuple[investigations.InvestigationSummary | None, investigations.InvestigationSummary | None]:
    """What is under way or has just failed, and the repair that gave the bug its verdict."""
    everything = found.investigations
    running = [each for each in everything if each.state == InvestigationState.RUNNING]
    queued = [each for each in everything if each.state == InvestigationState.QUEUED]
    failed = [each for each in everything[:1] if each.state == InvestigationState.FAILED]
    done = [e for e in everything if e.state == InvestigationState.DONE and e.kind == "repair"]
    # A pull request's result is shown only where the default branch has none.
    done = [each for each in done if not each.pr_number] or done
    # With several platforms the gravest verdict counts, and it need not be the newest.
    deciding = [each for each in done if each.verdict == found.verdict]
    return next(iter(running + queued + failed), None), next(iter(deciding + done), None)


def _shown(investigation: investigations.InvestigationDetail) -> dict[str, Any]:
    result, trials = investigation.result, investigation.trials
    return {
        "investigation": investigation,
        "findings": lay_out(result, investigation.repository_url) if result else None,
        "trials": trials,
        "sweep": charts.sweep_svg(trials, result.required_headroom_bytes if result else 0),
        "files": {file.path: file.size for file in investigation.evidence},
    }


@router.get("/investigations/{investigation_id}")
def investigation_page(request: Request, context: AppContext, investigation_id: RowId) -> Response:
    with context.session() as session:
        found = investigations.read_investigation(session, investigation_id)
    refresh = _LIVE if found.state in _UNDER_WAY else 0
    return render(
        request, "investigation.html", section="Bugs", refresh=refresh, shown=_shown(found)
    )


@router.get("/runners")
def runners_page(
    request: Request,
    context: AppContext,
    query: Annotated[investigations.InvestigationQuery, Query()],
) -> Response:
    with context.session() as session:
        listing = investigations.list_investigations(session, query)
        fleet = runners.read_fleet(session)
    return _list_page(
        request, "Runners", listing, fleet=fleet, refresh=_LIVE if fleet.queues else _CALM
    )


@router.get("/impact")
def impact_page(
    request: Request, context: AppContext, query: Annotated[impact.ImpactQuery, Query()]
) -> Response:
    with context.session() as session:
        listing = impact.read_impact(session, query)
        budgets = repositories.list_budgets(session, context.settings)
    return _list_page(request, "Impact", listing, query=query, budgets=budgets)


@router.get("/backlog")
def backlog_page(
    request: Request, context: AppContext, query: Annotated[backlog.BacklogQuery, Query()]
) -> Response:
    with context.session() as session:
        listing = backlog.read_backlog(session, query)
    return _list_page(
        request,
        "Backlog",
        listing,
        query=query,
        names=context.settings.repositories,
        refresh=_LIVE if listing.being_read else _CALM,
    )


@router.get("/deliveries")
def deliveries_page(
    request: Request, context: AppContext, query: Annotated[deliveries.DeliveryQuery, Query()]
) -> Response:
    with context.session() as session:
        listing = deliveries.list_deliveries(session, query)
    return _list_page(
        request,
        "Deliveries",
        listing,
        query=query,
        states=list(DeliveryState),
        names=context.settings.repositories,
        public_url=context.settings.public_url or "",
        refresh=_CALM if listing.total else _LIVE,
    )


@router.get("/api")
def api_page(request: Request) -> Response:
    return render(request, "api.html", paths=request.app.openapi()["paths"])


def _list_page(request: Request, section: str, listing: Page, **values: Any) -> Response:
    if listing.page > listing.pages:
        return RedirectResponse(url_with(request, page=listing.pages), 303)
    return render(request, f"{section.lower()}.html", section=section, listing=listing, **values)
