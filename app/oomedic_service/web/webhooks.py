"""The routes that take deliveries. They verify, commit and answer, and call nothing else."""

import asyncio
import codecs
import hashlib
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import SecretStr, ValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import ClientDisconnect

from oomedic.records.model import explain
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.ci.reports import MAX_BODY_BYTES
from oomedic_service.ci.system import BadDelivery, CiSystem
from oomedic_service.context import Context
from oomedic_service.intake import inbox
from oomedic_service.settings import Settings

router = APIRouter(tags=["deliveries"])

_DISCARD_SECONDS = 5
_MAX_FORM_FIELDS = 100
_ANSWERS: dict[int | str, dict[str, str]] = {
    200: {"description": "It was already stored."},
    202: {"description": "It is stored."},
    400: {"description": "The body is not what this route takes."},
    401: {"description": "The signature or secret is wrong."},
    413: {"description": "The body is over 25 MB."},
    503: {"description": "It could not be stored. Send it again."},
}
_log = logging.getLogger(__name__)


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = detail


def _endpoint(system: CiSystem) -> Callable[[Request], Awaitable[JSONResponse]]:
    async def receive(request: Request) -> JSONResponse:
        context: Context = request.app.state.context
        try:
            secret, body = await _take(request, context.settings, system)
            # asyncio's threads, so that slow dashboard pages cannot keep a webhook waiting.
            return await asyncio.to_thread(_store, context, system, secret, request.headers, body)
        except _Refusal as refusal:
            return JSONResponse({"detail": refusal.detail}, refusal.status)
        except (SQLAlchemyError, OSError) as error:
            _log.error("a delivery could not be stored: %s", error)
            detail = "The delivery could not be stored. Send it again."
            return JSONResponse({"detail": detail}, 503, {"Retry-After": "10"})

    return receive


for _system in SYSTEMS.values():
    router.post(
        _system.route,
        name=f"{_system.name}_{_system.event}",
        description=_system.__doc__,
        status_code=202,
        responses=_ANSWERS,
    )(_endpoint(_system))


def _admit(settings: Settings, system: CiSystem, headers: Mapping[str, str]) -> str:
    """Refuses what the headers alone rule out, before a body is held in memory."""
    length = headers.get("content-length", "")
    if length.isdecimal() and int(length[:30]) > MAX_BODY_BYTES:
        raise _too_large()
    secret: SecretStr | None = getattr(settings, system.secret_setting)
    if not secret:
        raise _Refusal(
            401, f"This route is off: OOMEDIC_{system.secret_setting.upper()} is not set."
        )
    if not any(proof in headers for proof in system.proofs):
        raise _Refusal(401, f"The header {' or '.join(system.proofs)} is missing.")
    return secret.get_secret_value()


async def _take(request: Request, settings: Settings, system: CiSystem) -> tuple[str, bytes]:
    stream = request.stream()
    try:
        return _admit(settings, system, request.headers), await _read(stream)
    except ClientDisconnect:
        raise _Refusal(400, "The body ended early.") from None
    except _Refusal:
        if "expect" not in request.headers:
            await _discard(stream)
        raise


async def _read(stream: AsyncIterator[bytes]) -> bytes:
    chunks, size = [], 0
    async for chunk in stream:
        size += len(chunk)
        if size > MAX_BODY_BYTES:
            raise _too_large()
        chunks.append(chunk)
    return b"".join(chunks)


async def _discard(stream: AsyncIterator[bytes]) -> None:
    """Many clients read no answer before they have sent all, and would see only a broken pipe."""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in stream:
                pass


def _too_large() -> _Refusal:
    return _Refusal(413, f"The body is over the limit of {MAX_BODY_BYTES // 10**6} MB.")


def _store(
    context: Context, system: CiSystem, secret: str, headers: Mapping[str, str], body: bytes
) -> JSONResponse:
    if not system.verify(secret, headers, body):
        raise _Refusal(401, f"It does not match OOMEDIC_{system.secret_setting.upper()}.")
    try:
        name, given_id = system.identify(headers)
        event = system.parse(name, _json_of(body, headers.get("content-type", "")))
    except BadDelivery as error:
        raise _Refusal(400, str(error)) from None
    except ValidationError as error:
        raise _Refusal(400, f"The body cannot be read: {explain(error)[:1000]}") from None
    # Without an id, the same bytes are the same delivery.
    delivery_id = given_id or hashlib.sha256(body).hexdigest()[:32]
    row = inbox.arrival(context.settings, system.name, delivery_id, name, event)
    with context.transaction() as session:
        new = inbox.store(session, row)
    status = "duplicate" if not new else "ignored" if row.decision else "accepted"
    answer = {"delivery": delivery_id, "status": status, "reason": row.reason or None}
    return JSONResponse(answer, 202 if new else 200)


def _json_of(body: bytes, content_type: str) -> bytes:
    """JSON itself, a form's field `payload`, or a form's fields as an object."""
    content = body.removeprefix(codecs.BOM_UTF8)
    # curl calls every body a form unless it is told otherwise.
    if "x-www-form-urlencoded" not in content_type.lower() or content.lstrip()[:1] in b"{[":
        return content
    try:
        text = content.decode(errors="replace")
        fields = dict(parse_qsl(text, strict_parsing=True, max_num_fields=_MAX_FORM_FIELDS))
    except ValueError:
        raise _Refusal(400, "The body is neither JSON nor a form.") from None
    return (fields["payload"] if "payload" in fields else json.dumps(fields)).encode()
