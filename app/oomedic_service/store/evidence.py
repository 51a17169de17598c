"""The files of a result folder, kept in the database, compressed and without secrets."""

import gzip
import io
import json
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.records.result import HTML_FILE, MARKDOWN_FILE, RESULT_FILE
from oomedic.redaction import redact
from oomedic.sizes import MIB
from oomedic_service.queue.work import Claim
from oomedic_service.store.database import upsert
from oomedic_service.store.models import Evidence

log = logging.getLogger(__name__)

LOG_SUFFIXES = (".txt", ".log")
# A longer log keeps its start and its end. The other two count compressed bytes.
_LOG_BYTES = 16 * MIB
_FILE_BYTES = 128 * MIB
_FOLDER_BYTES = 512 * MIB
# The keys of a result that quote what a test printed. The rest must stay exact: ids, the patch.
_QUOTING = frozenset({"reason", "message", "excerpt", "detail", "notes", "limits"})


def store_folder(
    claim: Claim, investigation_id: int, folder: Path, secrets: Collection[str] = ()
) -> None:
    """Each file has a transaction of its own, so that others are not held up."""
    room = _FOLDER_BYTES
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        size, content = _compress(_cleaned(path, secrets))
        if len(content) > min(room, _FILE_BYTES):
            log.warning("evidence too large to keep", extra={"file": name})
            continue
        room -= len(content)
        with claim.transaction() as session:
            _put(session, investigation_id, name, size, content)


def store_evidence(session: Session, investigation_id: int, path: str, content: bytes) -> None:
    _put(session, investigation_id, path, len(content), gzip.compress(content, 6))


def read_evidence(session: Session, investigation_id: int, path: str) -> bytes | None:
    stored = select(Evidence.content).filter_by(investigation_id=investigation_id, path=path)
    content = session.scalar(stored)
    return None if content is None else gzip.decompress(content)


def redact_record(record: Any, secrets: Collection[str], *, quoting: bool = False) -> Any:
    """A result or a trial, as JSON values, with the secrets masked in what it quotes."""
    if isinstance(record, dict):
        return {
            key: redact_record(value, secrets, quoting=key in _QUOTING)
            for key, value in record.items()
        }
    if isinstance(record, list):
        return [redact_record(value, secrets, quoting=quoting) for value in record]
    return redact(record, secrets) if quoting and isinstance(record, str) else record


def _put(session: Session, investigation_id: int, path: str, size: int, content: bytes) -> None:
    row = upsert(session, Evidence).values(
        investigation_id=investigation_id, path=path, size=size, content=content
    )
    replaced = {"size": row.excluded.size, "content": row.excluded.content}
    key = ("investigation_id", "path")
    session.execute(row.on_conflict_do_update(index_elements=key, set_=replaced))


def _files(folder: Path) -> list[Path]:
    """The top-level files first, then the smallest, since room may run out. Never a link."""
    root = folder.resolve()
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and path.resolve() == root / path.relative_to(folder)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        # The journal says nothing that the result does not.
        and path.name != "trial.json"
    ]
    return sorted(files, key=lambda path: (path.parent != folder, path.stat().st_size))


def _cleaned(path: Path, secrets: Collection[str]) -> Iterator[bytes]:
    if path.name == RESULT_FILE:
        record = redact_record(json.loads(path.read_bytes()), secrets)
        yield json.dumps(record, indent=1).encode()
    elif path.suffix in LOG_SUFFIXES or path.name in (MARKDOWN_FILE, HTML_FILE):
        text = _start_and_end(path).decode(errors="surrogateescape")
        yield redact(text, secrets).encode(errors="surrogateescape")
    else:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(MIB), b"")


def _start_and_end(path: Path) -> bytes:
    surplus = path.stat().st_size - _LOG_BYTES
    if surplus <= 0:
        return path.read_bytes()
    with path.open("rb") as file:
        start = file.read(_LOG_BYTES // 2)
        file.seek(surplus, io.SEEK_CUR)
        return b"%b\n[%d bytes left out]\n%b" % (start, surplus, file.read(_LOG_BYTES // 2))


def _compress(chunks: Iterator[bytes]) -> tuple[int, bytes]:
    """Stops once it is too large to keep."""
    packed, size = io.BytesIO(), 0
    with gzip.GzipFile(None, "wb", 6, packed, mtime=0) as target:
        for chunk in chunks:
            size += target.write(chunk)
            if packed.tell() > _FILE_BYTES:
                break
    return size, packed.getvalue()
