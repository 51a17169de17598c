"""Errors, as a page for a person and as JSON for a program."""

import logging
import re
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError
from starlette.exceptions import HTTPException

from oomedic.errors import InputError
from oomedic_service.web.access import NotSignedInError
from oomedic_service.web.rendering import PRIVATE, render, url_with
from oomedic_service.web.sign_in import CHALLENGE, sign_in_form

_log = logging.getLogger(__name__)
_FOR_PROGRAMS = ("/api/", "/webhooks/", "/metrics", "/healthz")


def answer_problems(app: FastAPI) -> None:
    app.exception_handler(NotSignedInError)(_not_signed_in)
    app.exception_handler(HTTPException)(_refused)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(InputError)(_does_not_apply)
    for kind in (OperationalError, InterfaceError, TimeoutError):
        app.exception_handler(kind)(_database_away)


def _is_program(request: Request) -> bool:
    return bool(request.scope["path"].startswith(_FOR_PROGRAMS))


def _answer(
    request: Request, status: int, problem: str, headers: Mapping[str, str] | None = None
) -> Response:
    if _is_program(request):
        return JSONResponse({"detail": problem}, status, {**PRIVATE, **(headers or {})})
    title = {404: "Not found", 409: "Nothing was done", 422: "That address is not valid"}.get(
        status, HTTPStatus(status).phrase
    )
    if problem == HTTPStatus.NOT_FOUND.phrase:
        problem = "There is no page at this address."
    back = getattr(request.state, "back", "/")
    response = render(
        request, "problem.html", status=status, title=title, problem=problem, back=back
    )
    response.headers.update(headers or {})
    return response


async def _not_signed_in(request: Request, _: Exception) -> Response:
    if _is_program(request):
        return _answer(
            request, 401, "Send `Authorization: Bearer` and the dashboard token.", CHALLENGE
        )
    if request.method == "GET":
        return sign_in_form(request, url_with(request, page=request.query_params.get("page")))
    # A button's address is its page's, and then what it does.
    page = re.match(r"/bugs/[0-9]+|/backlog|/", request.scope["path"])
    ended = "Your session had ended, so nothing was done. Sign in, and press the button again."
    return sign_in_form(request, page[0] if page else "/", ended)


async def _refused(request: Request, error: HTTPException) -> Response:
    return _answer(request, error.status_code, error.detail, error.headers)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    # A union reports once for each member, under the same field.
    faults = (f"{fault['loc'][:2][-1]}: {fault['msg']}" for fault in error.errors())
    return _answer(request, 422, "; ".join(faults))


async def _does_not_apply(request: Request, error: InputError) -> Response:
    return _answer(request, 409, str(error))


async def _database_away(request: Request, error: Exception) -> Response:
    _log.error("the database cannot be reached: %s", error)
    problem = "The database cannot be reached. `oomedic doctor` says why."
    return _answer(request, 503, problem, {"Retry-After": "5"})
