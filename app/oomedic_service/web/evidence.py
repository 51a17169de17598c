"""A result folder's files. They come from a runner, so none is ever served as our own page."""

import gzip
import io
import re
from collections import deque
from collections.abc import Iterator

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from oomedic.records.result import HTML_FILE
from oomedic.redaction import redact
from oomedic_service.context import Context
from oomedic_service.store.models import Evidence
from oomedic_service.web.guards import AppContext, admit
from oomedic_service.web.rendering import PRIVATE, render
from oomedic_service.web.views.paging import RowId

LOG_TAIL_BYTES = 256 * 2**10
_CHUNK_BYTES = 64 * 2**10
# With an origin of its own, and no scripts, forms or requests, a report can only be looked at.
_SANDBOX = (
    "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'"
)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
router = APIRouter(include_in_schema=False, dependencies=[Depends(admit)])


@router.get("/investigations/{investigation_id}/evidence/{path:path}")
def evidence_file(context: AppContext, investigation_id: RowId, path: str) -> Response:
    return download(context, investigation_id, path)


@router.get("/investigations/{investigation_id}/report")
def sandboxed_report(context: AppContext, investigation_id: RowId) -> Response:
    return _file(_open(context, investigation_id, HTML_FILE), "text/html", "inline")


@router.get("/investigations/{investigation_id}/log/{path:path}")
def log_page(request: Request, context: AppContext, investigation_id: RowId, path: str) -> Response:
    kept = LOG_TAIL_BYTES // _CHUNK_BYTES + 1
    content = b"".join(deque(_open(context, investigation_id, path), maxlen=kept))
    text = readable(content[-LOG_TAIL_BYTES:].decode("utf-8-sig", errors="replace"), context)
    is_cut = len(content) > LOG_TAIL_BYTES
    return render(
        request,
        "log.html",
        section="Bugs",
        investigation_id=investigation_id,
        path=path,
        # The first line of a tail is a fragment, and may be the end of a secret.
        text=(text.partition("\n")[2] or text) if is_cut else text,
        cut_to=LOG_TAIL_BYTES if is_cut else None,
    )


@router.get("/investigations/{investigation_id}/{path:path}")
def file_beside_report(context: AppContext, investigation_id: RowId, path: str) -> Response:
    """The report links to the other files of its folder by their names."""
    return download(context, investigation_id, path)


def readable(log: str, context: Context) -> str:
    plain = re.sub(r"\r\n?", "\n", _TERMINAL_CODE.sub("", log))
    return redact(plain, context.settings.secrets())


def download(context: Context, investigation_id: int, path: str) -> Response:
    name = re.sub(r"[^\w.-]", "-", path, flags=re.ASCII)[-100:]
    chunks = _open(context, investigation_id, path)
    return _file(chunks, "application/octet-stream", f'attachment; filename="{name}"')


def _file(chunks: Iterator[bytes], media_type: str, disposition: str) -> Response:
    headers = {
        "Content-Security-Policy": _SANDBOX,
        "Content-Disposition": disposition,
        "Referrer-Policy": "no-referrer",
    }
    return StreamingResponse(chunks, media_type=media_type, headers=PRIVATE | headers)


def _open(context: Context, investigation_id: int, path: str) -> Iterator[bytes]:
    """Unpacks a piece at a time, since a log can be a thousand times its stored size."""
    with context.session() as session:
        wanted = select(Evidence.content).filter_by(investigation_id=investigation_id, path=path)
        packed = session.scalar(wanted)
    if packed is None:
        raise HTTPException(404, "There is no such file. Old evidence and logs are deleted.")
    file = gzip.GzipFile(fileobj=io.BytesIO(packed))
    return iter(lambda: file.read(_CHUNK_BYTES), b"")
