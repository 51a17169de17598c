"""Makes a failure's report out of a log of any size, and delivers it."""

import base64
import gzip
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import ValidationError

from oomedic.config import load_config
from oomedic.errors import InputError, OomedicError
from oomedic.logs import scan
from oomedic.records.model import explain
from oomedic.tree import Tree
from oomedic_cli.output import progress
from oomedic_service.ci.events import repository_of
from oomedic_service.ci.reports import MAX_BODY_BYTES, MAX_TESTS_PER_JOB, Report
from oomedic_worker.investigation.checkout import GitError, git, resolve

# base64 adds a third, and the other fields need a little.
_MAX_GZIP_BYTES = MAX_BODY_BYTES * 2 // 3
_PAUSES = (1, 2, 4, 8)


def compose(log: str, checkout: Path, fields: Mapping[str, object]) -> bytes:
    try:
        report = Report.model_validate({**_completed(checkout, dict(fields)), "log": ""})
    except ValidationError as error:
        raise InputError(explain(error)) from None
    report = report.model_copy(update={"log": None, **_content(log, checkout)})
    return report.model_dump_json(exclude_none=True).encode()


def send(server: str, secret: str, body: bytes) -> dict[str, Any]:
    """Sending again is safe: the same bytes are the same delivery."""
    address = f"{server.strip().rstrip('/')}/api/failures"
    headers = {b"Authorization": b"Bearer " + secret.encode(), b"Content-Type": b"application/json"}
    for pause in (*_PAUSES, 0):
        try:
            response = httpx.post(address, content=body, headers=headers, timeout=120)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise InputError(f"{server!r} is not an address like https://HOST") from None
        except httpx.LocalProtocolError:
            raise InputError("OOMEDIC_API_SECRET has characters that no header can carry") from None
        except httpx.HTTPError as error:
            trouble = f"cannot reach {address}: {error}"
        else:
            if not response.is_server_error:
                return _answer(response)
            trouble = f"{address} answered {response.status_code}"
        time.sleep(pause)
    raise OomedicError(trouble)


def _answer(response: httpx.Response) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    with suppress(ValueError, TypeError):
        answer = dict(response.json())
    if response.is_success and "delivery" in answer:
        return answer
    detail = answer.get("detail") or "it does not look like an oomedic service"
    raise InputError(f"{response.url} answered {response.status_code}: {detail}")


def _completed(checkout: Path, fields: dict[str, object]) -> dict[str, object]:
    """git knows what neither the options nor the CI have said."""
    if "repository" not in fields:
        with suppress(GitError):
            fields["repository"] = repository_of(git(checkout, "remote", "get-url", "origin"))
    if not fields.get("repository"):
        raise InputError("cannot tell the repository; give it with --repository OWNER/NAME")
    fields.setdefault("commit", "HEAD")
    for name in ("commit", "good"):
        if name in fields and not re.fullmatch(r"[0-9a-fA-F]{40}", str(fields[name])):
            try:
                fields[name] = resolve(checkout, str(fields[name]))
            except InputError as error:
                raise InputError(f"{error}; give the full SHA with --{name}") from None
    return fields


def _content(log: str, checkout: Path) -> dict[str, object]:
    with tempfile.TemporaryFile() as packed:
        try:
            with (
                nullcontext(sys.stdin.buffer) if log == "-" else Path(log).open("rb") as source,
                # Without a name or a time in it, so that the same log is the same report.
                gzip.GzipFile("", "wb", 3, packed, mtime=0) as packing,
            ):
                shutil.copyfileobj(source, packing)
        except OSError as error:
            raise InputError(f"cannot read {log}: {error.strerror}") from None
        fits = packed.tell() <= _MAX_GZIP_BYTES
        packed.seek(0)
        if fits:
            return {"log_gzip": base64.b64encode(packed.read()).decode()}
        progress.print("The log is too large to send, so it is scanned here.")
        rules = load_config(Tree(checkout)).log_rules
        with gzip.GzipFile(fileobj=packed, mode="rb") as unpacked:
            findings = scan(iter(lambda: unpacked.read(2**20), b""), rules)
    return {"findings": tuple(findings[:MAX_TESTS_PER_JOB])}
