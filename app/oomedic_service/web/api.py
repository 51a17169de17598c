"""The JSON API. Docstrings here are its descriptions in the OpenAPI document."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer

from oomedic_service.web.evidence import download
from oomedic_service.web.guards import AppContext, admit, admit_bearer
from oomedic_service.web.rendering import PRIVATE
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
from oomedic_service.web.views.paging import RowId, View

_ACTOR = "API"


class Problem(View):
    detail: str


class Asked(View):
    waivers: int


async def _keep_private(response: Response) -> None:
    response.headers.update(PRIVATE)


router = APIRouter(
    prefix="/api",
    # HTTPBearer only declares the scheme; `admit` checks it.
    dependencies=[Depends(HTTPBearer(auto_error=False)), Depends(admit), Depends(_keep_private)],
    responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    generate_unique_id_function=lambda route: route.name,
)


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> dict[str, Any]:
    document: dict[str, Any] = request.app.openapi()
    return document


@router.get("/bugs")
def list_bugs(context: AppContext, query: Annotated[bugs.BugQuery, Query()]) -> bugs.BugList:
    """Bugs in the order of their states; the open ones unless `state` says otherwise."""
    with context.session() as session:
        return bugs.list_bugs(session, query)


@router.get("/bugs/{bug_id}")
def read_bug(context: AppContext, bug_id: RowId) -> bug.BugDetail:
    """A bug with its failures, investigations and history."""
    with context.session() as session:
        return bug.read_bug(session, bug_id)


@router.post("/bugs/{bug_id}/{action}", dependencies=[Depends(admit_bearer)])
def act_on_bug(
    context: AppContext,
    bug_id: RowId,
    action: bug.Action,
    commit: Annotated[
        str, Query(max_length=64, description="To approve or decline: its full id.")
    ] = "",
) -> bug.BugDetail:
    """Retries, cancels, approves, declines or ignores. 409 if that does not apply now."""
    with context.transaction() as session:
        bug.act(session, bug_id, action, commit, _ACTOR)
    return read_bug(context, bug_id)


@router.get("/investigations")
def list_investigations(
    context: AppContext, query: Annotated[investigations.InvestigationQuery, Query()]
) -> investigations.InvestigationList:
    """Repairs and verifications, newest first."""
    with context.session() as session:
        return investigations.list_investigations(session, query)


@router.get("/investigations/{investigation_id}")
def read_investigation(
    context: AppContext, investigation_id: RowId
) -> investigations.InvestigationDetail:
    """An investigation with its trials so far, its result and the names of its evidence."""
    with context.session() as session:
        return investigations.read_investigation(session, investigation_id)


@router.get(
    "/investigations/{investigation_id}/evidence/{path:path}",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def read_evidence(context: AppContext, investigation_id: RowId, path: str) -> Response:
    """One file of the result folder."""
    return download(context, investigation_id, path)


@router.get("/runners")
def read_runners(context: AppContext) -> runners.Fleet:
    """Runners, their queues, and service work that is held up."""
    with context.session() as session:
        return runners.read_fleet(session)


@router.get("/repositories")
def list_repositories(context: AppContext) -> list[repositories.Budget]:
    """The watched repositories, with their budgets and faults."""
    with context.session() as session:
        return repositories.list_budgets(session, context.settings)


@router.get("/impact")
def read_impact(
    context: AppContext, query: Annotated[impact.ImpactQuery, Query()]
) -> impact.Impact:
    """GPU time spent, tests given back to CI, and debt."""
    with context.session() as session:
        return impact.read_impact(session, query)


@router.get("/backlog")
def read_backlog(
    context: AppContext, query: Annotated[backlog.BacklogQuery, Query()]
) -> backlog.Backlog:
    """The waivers on each default branch, oldest first."""
    with context.session() as session:
        return backlog.read_backlog(session, query)


@router.post("/backlog/{waiver_id}/rerun", dependencies=[Depends(admit_bearer)])
def rerun_waived_test(context: AppContext, waiver_id: RowId) -> bug.BugDetail:
    """Reruns a waived test, and answers with the bug that follows it."""
    with context.transaction() as session:
        bug_id = backlog.rerun(session, waiver_id, _ACTOR)
    return read_bug(context, bug_id)


@router.post("/backlog/rerun", dependencies=[Depends(admit_bearer)])
def rerun_backlog(context: AppContext, repository: Annotated[str, Query(max_length=255)]) -> Asked:
    """Reruns a repository's waived tests, one at a time and within its budget."""
    with context.transaction() as session:
        return Asked(waivers=backlog.rerun_all(session, context.settings, repository, _ACTOR))


@router.get("/deliveries")
def list_deliveries(
    context: AppContext, query: Annotated[deliveries.DeliveryQuery, Query()]
) -> deliveries.DeliveryList:
    """What came in, newest first, each with why it was acted on or ignored."""
    with context.session() as session:
        return deliveries.list_deliveries(session, query)
