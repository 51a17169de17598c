"""Signing in, with the token or a link, and signing out."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from oomedic_service.web.access import COOKIE, SESSION_SECONDS, NotSignedInError, local_path
from oomedic_service.web.guards import OwnForm, gate_of, read_form
from oomedic_service.web.rendering import PRIVATE, render

CHALLENGE = {"WWW-Authenticate": 'Bearer realm="oomedic"'}
router = APIRouter(include_in_schema=False)


def sign_in_form(request: Request, next_path: str, problem: str = "") -> Response:
    response = render(
        request, "sign_in.html", status=401, next=local_path(next_path), problem=problem
    )
    response.headers.update(CHALLENGE)
    return response


@router.get("/sign-in")
async def follow_link(request: Request, link: str = "", next: str = "/") -> Response:
    gate = gate_of(request)
    if gate.accepts(request, "link", link):
        return _open_session(request, next)
    try:
        gate.admit(request)
    except NotSignedInError:
        expired = "That link has expired or is not valid. Sign in with the token."
        return sign_in_form(request, next, expired if link else "")
    return RedirectResponse(local_path(next), 303, PRIVATE)


@router.post("/sign-in")
async def sign_in(
    request: Request, form: Annotated[dict[str, str], Depends(read_form)]
) -> Response:
    next_path = form.get("next", "/")
    if not gate_of(request).is_token(request, form.get("token", "")):
        return sign_in_form(request, next_path, "That is not the token.")
    return _open_session(request, next_path)


@router.post("/sign-out")
async def sign_out(_: OwnForm) -> Response:
    response = RedirectResponse("/", 303, PRIVATE)
    response.delete_cookie(COOKIE, httponly=True)
    return response


def _open_session(request: Request, next_path: str) -> Response:
    response = RedirectResponse(local_path(next_path), 303, PRIVATE)
    # Behind a proxy that ends TLS, only these headers know what the browser sees.
    schemes = (request.scope["scheme"], *map(request.headers.get, ("x-forwarded-proto", "origin")))
    response.set_cookie(
        COOKIE,
        gate_of(request).issue("session", SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        httponly=True,
        secure=any(scheme and scheme.startswith("https") for scheme in schemes),
        # Not strict: a link in a pull request must arrive signed in.
        samesite="lax",
    )
    return response
