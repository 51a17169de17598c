"""What the dashboard's buttons do."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from oomedic_service.web.guards import AppContext, OwnForm
from oomedic_service.web.views import backlog, bug
from oomedic_service.web.views.paging import RowId

_ACTOR = "dashboard"
router = APIRouter(include_in_schema=False)


@router.post("/bugs/{bug_id}/{action}")
def act_on_bug(
    request: Request, context: AppContext, form: OwnForm, bug_id: RowId, action: bug.Action
) -> Response:
    page = request.state.back = f"/bugs/{bug_id}"
    with context.transaction() as session:
        commit = form.get("commit", "")
        if not bug.was_just_done(session, bug_id, action, commit, _ACTOR):
            bug.act(session, bug_id, action, commit, _ACTOR)
    return RedirectResponse(page, 303)


@router.post("/backlog/{waiver_id}/rerun")
def rerun(request: Request, context: AppContext, _: OwnForm, waiver_id: RowId) -> Response:
    request.state.back = "/backlog"
    with context.transaction() as session:
        bug_id = backlog.rerun(session, waiver_id, _ACTOR)
    return RedirectResponse(f"/bugs/{bug_id}", 303)


@router.post("/backlog/sync")
def sync(context: AppContext, _: OwnForm) -> Response:
    with context.transaction() as session:
        backlog.read_again(session, context.settings)
    return RedirectResponse("/backlog", 303)


@router.post("/backlog/rerun")
def rerun_all(request: Request, context: AppContext, form: OwnForm) -> Response:
    request.state.back = "/backlog"
    with context.transaction() as session:
        backlog.rerun_all(session, context.settings, form.get("repository", ""), _ACTOR)
    return RedirectResponse("/backlog", 303)
