"""The routes that take deliveries. They verify, commit and answer, and call nothing else."""

import asyncio
import codecs
import hashlib
import json
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import SecretStr, ValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import ClientDisconnect

from oomedic.records.model import explain
from oomedic_service.ci import buildkite, github_hooks, jenkins, reports, signatures
from oomedic_service.ci.events import Event, Skipped, Source
from oomedic_service.ci.reports import MAX_BODY_BYTES
from oomedic_service.context import Context
from oomedic_service.intake import inbox
from oomedic_service.intake.group_commit import GroupCommit
from oomedic_service.settings import Settings

router = APIRouter(tags=["deliveries"])

# Up to this size a body is checked faster than a thread could be woken for it.
_INLINE_BYTES = 128 * 1024
_DISCARD_SECONDS = 5
_MAX_HEADER = 200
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


@dataclass(frozen=True)
class _Sender:
    source: Source
    # The setting that holds its secret, and the headers that can prove knowledge of it.
    setting: str
    proofs: tuple[str, ...]
    verify: Callable[[str, Mapping[str, str], bytes], bool]
    # None for GitHub, whose events are named in a header.
    parse: Callable[[bytes], Event | Skipped] | None = None
    event: str = ""


_GITHUB = _Sender("github", "webhook_secret", ("x-hub-signature-256",), signatures.github_signed)
_JENKINS = _Sender(
    "jenkins", "jenkins_secret", ("authorization",), signatures.token_shown, jenkins.parse, "build"
)
_BUILDKITE = _Sender(
    "buildkite",
    "buildkite_secret",
    ("x-buildkite-signature", "x-buildkite-token"),
    signatures.buildkite_signed,
    buildkite.parse,
    "job",
)
_API = _Sender(
    "api", "api_secret", ("authorization",), signatures.token_shown, reports.parse, "failure"
)


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = detail


@router.post("/webhooks/github", status_code=202, responses=_ANSWERS)
async def github_webhook(request: Request) -> JSONResponse:
    """Signed with OOMEDIC_WEBHOOK_SECRET."""
    return await _receive(request, _GITHUB)


@router.post("/webhooks/jenkins", status_code=202, responses=_ANSWERS)
async def jenkins_webhook(request: Request) -> JSONResponse:
    """From the Notification plugin, with OOMEDIC_JENKINS_SECRET as password or bearer token."""
    return await _receive(request, _JENKINS)


@router.post("/webhooks/buildkite", status_code=202, responses=_ANSWERS)
async def buildkite_webhook(request: Request) -> JSONResponse:
    """With OOMEDIC_BUILDKITE_SECRET as token or signature."""
    return await _receive(request, _BUILDKITE)


@router.post("/api/failures", status_code=202, responses=_ANSWERS)
async def report_failure(request: Request) -> JSONResponse:
    """A failed job with its log, from any CI. OOMEDIC_API_SECRET is the bearer token."""
    return await _receive(request, _API)


async def _receive(request: Request, sender: _Sender) -> JSONResponse:
    context: Context = request.app.state.context
    try:
        secret, body = await _take(request, context.settings, sender)
        arguments = context.settings, sender, secret, request.headers, body
        small = len(body) <= _INLINE_BYTES
        row = _open(*arguments) if small else await run_in_threadpool(_open, *arguments)
        new = await _writer(request).store(row)
    except _Refusal as refusal:
        return JSONResponse({"detail": refusal.detail}, refusal.status)
    except (SQLAlchemyError, OSError) as error:
        _log.error("a delivery could not be stored: %s", error)
        detail = "The delivery could not be stored. Send it again."
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "10"})
    status = "duplicate" if not new else "ignored" if row["decision"] else "accepted"
    answer = {"delivery": row["delivery_id"], "status": status, "reason": row["reason"] or None}
    return JSONResponse(answer, 202 if new else 200)


def _writer(request: Request) -> GroupCommit:
    state = request.app.state
    if not hasattr(state, "deliveries"):
        state.deliveries = GroupCommit(state.context)
    writer: GroupCommit = state.deliveries
    return writer


def _admit(settings: Settings, sender: _Sender, headers: Mapping[str, str]) -> str:
    """Refuses what the headers alone rule out, before a body is held in memory."""
    length = headers.get("content-length", "")
    if length.isdecimal() and int(length[:30]) > MAX_BODY_BYTES:
        raise _too_large()
    secret: SecretStr | None = getattr(settings, sender.setting)
    if not secret:
        raise _Refusal(401, f"This route is off: OOMEDIC_{sender.setting.upper()} is not set.")
    if not any(proof in headers for proof in sender.proofs):
        raise _Refusal(401, f"The header {' or '.join(sender.proofs)} is missing.")
    return secret.get_secret_value()


async def _take(request: Request, settings: Settings, sender: _Sender) -> tuple[str, bytes]:
    stream = request.stream()
    try:
        return _admit(settings, sender, request.headers), await _read(stream)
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


def _open(
    settings: Settings, sender: _Sender, secret: str, headers: Mapping[str, str], body: bytes
) -> inbox.Arrival:
    if not sender.verify(secret, headers, body):
        raise _Refusal(401, f"It does not match OOMEDIC_{sender.setting.upper()}.")
    name = sender.event or _header(headers, "x-github-event")
    if not name:
        raise _Refusal(400, "The header x-github-event is missing.")
    content = _json_of(body, headers.get("content-type", ""))
    try:
        event = sender.parse(content) if sender.parse else github_hooks.parse(name, content)
    except ValidationError as error:
        raise _Refusal(400, f"The body cannot be read: {explain(error)[:1000]}") from None
    # Only GitHub numbers its deliveries. For the rest, the same bytes are the same delivery.
    given = "" if sender.parse else _header(headers, "x-github-delivery")
    delivery_id = given or hashlib.sha256(body).hexdigest()[:32]
    return inbox.arrival(settings, sender.source, delivery_id, name, event)


def _header(headers: Mapping[str, str], name: str) -> str:
    value = headers.get(name, "").strip()
    if len(value) > _MAX_HEADER or not (value.isascii() and value.isprintable()):
        raise _Refusal(400, f"The header {name} is not plain ASCII of up to {_MAX_HEADER} bytes.")
    return value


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
