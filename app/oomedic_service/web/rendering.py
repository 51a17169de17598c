"""Turns a template into a response that a browser may do nothing else with."""

import hashlib
import shlex
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request

from oomedic.report import wording
from oomedic.sizes import format_size
from oomedic_service.web import formats, words

STATIC = Path(__file__).parent / "static"
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _page_headers(form_target: str) -> dict[str, str]:
    return PRIVATE | {
        "Content-Security-Policy": (
            "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
            f"connect-src 'self'; form-action {form_target}; base-uri 'none'; "
            "frame-ancestors 'none'"
        ),
        "Referrer-Policy": "same-origin",
    }


def render(
    request: Request,
    template: str,
    *,
    status: int = 200,
    form_target: str = "'self'",
    **values: Any,
) -> HTMLResponse:
    """`refresh` is the seconds after which the page renews itself; `section` names its tab."""
    defaults = {
        "visitor": getattr(request.state, "visitor", None),
        "url_with": lambda **changes: url_with(request, **changes),
        "refresh": 0,
        "section": None,
    }
    page = _environment().get_template(template).render(defaults | values)
    return HTMLResponse(page, status, _page_headers(form_target))


def url_with(request: Request, **changes: object) -> str:
    """This page's address with other filters, from the first page unless `page` is among them."""
    query = {**request.query_params, "page": None, **changes}
    kept = urlencode({name: value for name, value in query.items() if value})
    return request.scope["path"] + f"?{kept}" * bool(kept)  # type: ignore[no-any-return]


@cache
def _asset(name: str) -> str:
    """The digest keeps a browser from using an older version's copy."""
    return f"/static/{name}?{hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8]}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=formats.visible,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        asset=_asset, STATES=words.STATES, STEPS=words.STEPS, wording=wording
    )
    environment.filters.update(
        age=formats.age,
        breakable=formats.breakable,
        duration=wording.duration,
        label=words.label,
        link_bugs=formats.link_bugs,
        page_of=formats.page_of,
        shell_word=shlex.quote,
        short_commit=formats.short_commit,
        size=format_size,
        test_parts=formats.test_parts,
        thousands="{:,}".format,
        web_address=formats.web_address,
    )
    return environment
