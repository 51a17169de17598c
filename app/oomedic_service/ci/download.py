"""Reads from a CI's configured address, and from nowhere else."""

import base64
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import httpx
from pydantic import SecretStr, TypeAdapter, ValidationError

from oomedic.errors import OomedicError
from oomedic_service.certificates import tls_verification

_MAX_JSON_BYTES = 64 * 2**20
_MAX_SECONDS = 1800
_TIMEOUT = httpx.Timeout(60, connect=10)
_PASSING = (408, 425, 429)
_Answer = TypeVar("_Answer")


class Unreadable(OomedicError):
    """Asking again would not help."""


class NotYet(OomedicError):
    """It may be there later: a log can trail its webhook, and a server can be restarting."""


class Absent(NotYet):
    """The server is well, and does not have it."""


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    user: str | None
    token: SecretStr | None

    def stream(self, path: str, **query: str | int) -> Generator[bytes, None, None]:
        # A compressed chunk could grow a thousandfold before its size is counted.
        headers = {"Accept-Encoding": "identity"}
        if self.token and self.user:
            pair = f"{self.user}:{self.token.get_secret_value()}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif self.token:
            headers["Authorization"] = f"Bearer {self.token.get_secret_value()}"
        url = f"{self.url.rstrip('/')}/{path}"
        try:
            with httpx.stream(
                "GET",
                url,
                params=query,
                headers=headers,
                timeout=_TIMEOUT,
                verify=tls_verification(),
            ) as response:
                self._check(response, path)
                yield from response.iter_bytes()
        except httpx.InvalidURL as error:
            raise Unreadable(f"{self.name}'s address is not valid: {error}") from None
        except httpx.HTTPError as error:
            raise NotYet(f"{self.name} could not be read: {error}") from None

    def get(self, form: type[_Answer], path: str, **query: str | int) -> _Answer:
        """Returns the JSON at a path, as the given model or list of models."""
        content = Capped(self.stream(path, **query), _MAX_JSON_BYTES)
        try:
            return TypeAdapter(form).validate_json(b"".join(content))
        except ValidationError:
            fault = f"over {_MAX_JSON_BYTES >> 20} MiB" if content.cut else "of an unknown form"
            raise Unreadable(f"{self.name}'s answer for {path} is {fault}") from None

    def _check(self, response: httpx.Response, path: str) -> None:
        answer = f"{self.name} answered {response.status_code} for {path}"
        if response.status_code == 404:
            raise Absent(answer)
        if response.status_code in _PASSING or response.is_server_error:
            raise NotYet(answer)
        if response.is_redirect:
            raise Unreadable(f"{answer}, and redirects are not followed; check its address")
        if response.status_code in (401, 403):
            raise Unreadable(f"{answer}; check its API token")
        if not response.is_success:
            raise Unreadable(answer)


class Capped:
    """The start of a stream: up to a size, and for as long as one task should take."""

    def __init__(self, chunks: Iterable[bytes], limit: int) -> None:
        self._chunks = chunks
        self._limit = limit
        self.size = 0
        self.cut = False

    def __iter__(self) -> Iterator[bytes]:
        deadline = time.monotonic() + _MAX_SECONDS
        for chunk in self._chunks:
            kept = chunk[: self._limit - self.size]
            self.size += len(kept)
            yield kept
            if len(kept) < len(chunk) or time.monotonic() > deadline:
                self.cut = True
                return
