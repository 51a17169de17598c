"""Who may see the dashboard: holders of the token, and browsers that signed in with it.

Cookies, links and form keys are signed with the token, so every process
accepts them, and changing the token ends them all.
"""

import hashlib
import hmac
import re
import secrets
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from itsdangerous import BadData, URLSafeSerializer
from starlette.requests import Request

from oomedic_service.web.throttle import Throttle

COOKIE = "oomedic_session"
SESSION_SECONDS = 14 * 24 * 3600
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]{0,2000}")


class NotSignedInError(Exception):
    """The request has neither the token nor a valid session."""


@dataclass(frozen=True)
class Visitor:
    # What this browser's forms must send back. None for a request with the bearer token.
    form_key: str | None


class Gate:
    """A forged cookie or link tests a guess of the token as well as a sign-in does."""

    def __init__(self, token: str) -> None:
        self._token = _bytes(token.strip())
        self._throttle = Throttle()
        # Behind a proxy a guesser shares everyone's address, and must not end their sessions.
        self._sessions: set[str] = set()

    def is_token(self, request: Request, offered: str) -> bool:
        is_right = bool(self._token) and same(offered.strip(), self._token)
        return self._throttle.judge(request, offered, is_right)

    def issue(self, purpose: str, seconds: float) -> str:
        return self._signer(purpose).dumps([int(time.time() + seconds), secrets.token_urlsafe(12)])

    def accepts(self, request: Request, purpose: str, signed: str) -> bool:
        if not (signed and self._token):
            return False
        try:
            expires, _ = self._signer(purpose).loads(_bytes(signed))
        except BadData:
            return self._throttle.judge(request, signed, False)
        if signed not in self._sessions:
            self._throttle.judge(request, signed, True)
        if purpose == "session":
            self._sessions.add(signed)
        return bool(time.time() < expires)

    def admit(self, request: Request) -> Visitor:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        # Headers are decoded as Latin-1; clients send a token's other letters as UTF-8.
        offered = offered.encode("latin-1").decode(errors="replace")
        if scheme.lower() == "bearer" and self.is_token(request, offered):
            return Visitor(form_key=None)
        session = request.cookies.get(COOKIE, "")
        if not self.accepts(request, "session", session):
            raise NotSignedInError
        return Visitor(hmac.new(self._token, b"form " + _bytes(session), "sha256").hexdigest())

    def _signer(self, purpose: str) -> URLSafeSerializer:
        return URLSafeSerializer(
            self._token,
            salt=f"oomedic {purpose}",
            signer_kwargs={"key_derivation": "hmac", "digest_method": hashlib.sha256},
        )


def sign_in_link(base_url: str, token: str, next_path: str = "/", *, minutes: float = 15) -> str:
    """A link that signs a browser in. It expires, and does not reveal the token."""
    query = {"link": Gate(token).issue("link", minutes * 60)}
    if next_path != "/":
        query["next"] = next_path
    return f"{base_url.rstrip('/')}/sign-in?{urlencode(query)}"


def local_path(target: str) -> str:
    """`target` if it is a path on this site, else the front page: a redirect never leaves."""
    return target if _LOCAL_PATH.fullmatch(target) else "/"


def is_from_another_site(request: Request) -> bool:
    """SameSite cookies alone would trust another port of this host, and sibling subdomains."""
    return request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")


def same(offered: str, expected: bytes) -> bool:
    # compare_digest refuses a str that is not ASCII.
    return hmac.compare_digest(_bytes(offered), expected)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
