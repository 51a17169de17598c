"""Single requests to GitHub. Nothing here repeats a write or sleeps: the queue does the waiting."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import httpx

from oomedic_service.certificates import ca_bundle, tls_verification
from oomedic_service.github.errors import NotFound, Refused, Unavailable

_API_VERSION = "2022-11-28"
_TIMEOUT_SECONDS = 30
_LONGEST_BACKOFF_SECONDS = 300
# GitHub allows 80 writes a minute. The rest is left for the work that has already begun.
_WRITES_PER_MINUTE = 50
# A compressed answer could expand without bound within one chunk.
_UNCOMPRESSED = {"Accept-Encoding": "identity"}


class Transport:
    """`scope` names whose quota a request spends: a rate limit on one does not stop the others."""

    def __init__(self, api_url: str) -> None:
        self.api_url = api_url.rstrip("/")
        # PyGithub keeps the request in flight on its connection, so threads cannot share one.
        self._local = threading.local()
        self._limited_until: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}
        self._writes: deque[float] = deque(maxlen=_WRITES_PER_MINUTE)

    def request(
        self,
        verb: str,
        path: str,
        *,
        token: str | None,
        scope: str,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
    ) -> tuple[dict[str, str], Any]:
        """The response's headers and its JSON."""
        self._hold_back(scope)
        what = f"{verb} {path}"
        given = {key: value for key, value in (params or {}).items() if value is not None}
        if verb != "GET":
            self._writes.append(time.time())
        try:
            status, headers, text = self._client().requester.requestJson(
                verb, path, given, _headers(token), body
            )
        # requests' errors are OSErrors. PyGithub refuses a redirect elsewhere with RuntimeError.
        except (OSError, RuntimeError) as error:
            raise self._outage(what, f"cannot reach GitHub ({type(error).__name__})") from error
        self._check(what, scope, status, headers, text)
        try:
            answer = json.loads(text) if text else None
        except ValueError:
            raise self._outage(what, f"{self.api_url} did not answer with JSON") from None
        self._failing_since.pop(what, None)
        return headers, answer

    def open(self, path: str, *, token: str, scope: str) -> httpx.Response:
        """The API's answer for a log or an artifact, unread: a link to it, or the file itself."""
        self._hold_back(scope)
        what = f"GET {path}"
        headers = _headers(token) | _UNCOMPRESSED
        try:
            request = self._http.build_request("GET", self.api_url + path, headers=headers)
            answer = self._http.send(request, stream=True)
            if answer.status_code == 200 or answer.has_redirect_location:
                return answer
            with closing(answer):
                text = next(answer.iter_text(), "")
        except httpx.HTTPError as error:
            raise self._outage(what, f"cannot reach GitHub ({type(error).__name__})") from error
        self._check(what, scope, answer.status_code, answer.headers, text)
        raise Refused(answer.status_code, f"GitHub gave no link for {what}")

    @contextmanager
    def download(self, answer: httpx.Response, what: str) -> Iterator[Iterator[bytes]]:
        """The link is to another host. It gets no credentials, and may not redirect further."""
        try:
            if answer.has_redirect_location:
                answer.close()
                link = answer.url.join(answer.headers["location"])
                request = self._http.build_request("GET", link, headers=_UNCOMPRESSED)
                request.headers.pop("Cookie", None)
                answer = self._http.send(request, stream=True)
            with closing(answer):
                if answer.status_code in (404, 410):
                    raise NotFound(answer.status_code, f"GitHub does not have {what}")
                if answer.status_code != 200:
                    raise self._outage(what, f"GitHub's storage answered {answer.status_code}")
                yield answer.iter_bytes()
        except httpx.HTTPError as error:
            raise self._outage(what, f"the download broke off ({type(error).__name__})") from error
        self._failing_since.pop(what, None)

    def pace(self) -> None:
        # Enterprise Server limits no rates unless told to, and then says so in its answers.
        if len(self._writes) == _WRITES_PER_MINUTE and not self.api_url.endswith("/api/v3"):
            wait = self._writes[0] + 60 - time.time()
            if wait > 0:
                raise Unavailable(wait, "pacing writes, to stay under GitHub's rate limit")

    def close(self) -> None:
        if "_http" in vars(self):
            vars(self).pop("_http").close()
        if client := vars(self._local).pop("client", None):
            client.close()

    @cached_property
    def _http(self) -> httpx.Client:
        # An auth that does nothing keeps httpx from finding credentials of its own.
        return httpx.Client(timeout=_TIMEOUT_SECONDS, auth=httpx.Auth(), verify=tls_verification())

    def _client(self) -> Any:
        if not hasattr(self._local, "client"):
            from github import Github  # slow to import, and the web process seldom needs it

            # PyGithub's own retries repeat POSTs, and its throttle sleeps.
            self._local.client = Github(
                base_url=self.api_url,
                retry=None,
                verify=ca_bundle() or True,
                timeout=_TIMEOUT_SECONDS,
                user_agent="oomedic",
                seconds_between_requests=None,
                seconds_between_writes=None,
            )
        return self._local.client

    def _hold_back(self, scope: str) -> None:
        """Carrying on through a rate limit can get an App banned."""
        wait = self._limited_until.get(scope, 0) - time.time()
        if wait > 0:
            raise Unavailable(wait, "GitHub's rate limit is reached")

    def _check(
        self, what: str, scope: str, status: int, headers: Mapping[str, str], text: str
    ) -> None:
        if status < 300:
            return
        message = _message(text)
        if status >= 500 or status == 408:
            raise self._outage(what, f"GitHub answered {status}")
        self._failing_since.pop(what, None)
        wait = _rate_limit_wait(status, headers, message)
        if wait is not None:
            self._limited_until[scope] = time.time() + wait
            raise Unavailable(wait, "GitHub's rate limit is reached")
        kind = NotFound if status in (404, 410) else Refused
        raise kind(status, f"GitHub answered {status} to {what}: {message}")

    def _outage(self, what: str, why: str) -> Unavailable:
        """Waiting as long as the request has been failing doubles each wait."""
        now = time.time()
        if len(self._failing_since) > 10_000:
            self._failing_since.clear()
        wait = now - self._failing_since.setdefault(what, now)
        return Unavailable(min(max(wait, 1), _LONGEST_BACKOFF_SECONDS), f"{why}: {what}")


def _headers(token: str | None) -> dict[str, str]:
    headers = {
        "Accept": "application/vnd.github+json",
        "User-Agent": "oomedic",
        "X-GitHub-Api-Version": _API_VERSION,
    }
    return headers | ({"Authorization": f"Bearer {token}"} if token else {})


def _message(text: str) -> str:
    try:
        answer = json.loads(text)
        details = [
            error if isinstance(error, str) else error.get("message") or error.get("code", "")
            for error in answer.get("errors", ())
        ]
        return "; ".join([answer["message"], *details])[:500]
    except (ValueError, KeyError, TypeError, AttributeError):
        return "no reason given"


def _rate_limit_wait(status: int, headers: Mapping[str, str], message: str) -> float | None:
    """Either of GitHub's two limits may answer with either status."""
    if status not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return min(max(float(headers["retry-after"]), 1), 3600)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return min(max(float(reset) - time.time(), 1), 3600)
    return 60 if status == 429 or "rate limit" in message.lower() else None
