"""Who is asking: Apps with their JWTs and installation tokens, and one user's token."""

import base64
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from oomedic_cli.standin.server import Rejection, Request

BOT_USER = "oomedic-bot"


def _new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@dataclass
class App:
    """Its one installation has the App's own id, and covers every repository."""

    id: int
    slug: str
    permissions: dict[str, str]
    events: list[str]
    installed: bool = True
    key: rsa.RSAPrivateKey = field(default_factory=_new_key, repr=False)

    @property
    def private_key(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ).decode()


@dataclass
class Caller:
    login: str
    # Set for an installation token, with what it was narrowed to.
    app: App | None = None
    permissions: dict[str, str] = field(default_factory=dict)
    repositories: list[str] | None = None
    expires: float = float("inf")


def grants(permissions: dict[str, str], name: str, level: str) -> bool:
    return permissions.get(name) in (level, "write")


class Accounts:
    def __init__(self) -> None:
        self.token = f"ghp_{secrets.token_hex(18)}"
        self.apps: list[App] = []
        self.token_seconds = 3600.0
        self._callers = {self.token: Caller(BOT_USER)}

    def mint(
        self, app: App, permissions: dict[str, str], repositories: list[str] | None
    ) -> tuple[str, Caller]:
        # Installation tokens are no longer 40 characters, nor only letters and digits.
        token = f"ghs_{app.id}_{secrets.token_hex(40)}.{secrets.token_urlsafe(120)}"
        expires = time.time() + self.token_seconds
        caller = Caller(f"{app.slug}[bot]", app, permissions, repositories, expires)
        self._callers[token] = caller
        return token, caller

    def expire_tokens(self) -> None:
        for caller in list(self._callers.values()):
            if caller.app:
                caller.expires = 0

    def caller(self, request: Request) -> Caller | None:
        """None if the request has no credentials."""
        secret = _secret(request)
        if secret is None:
            return None
        caller = self._callers.get(secret)
        if not caller or caller.expires < time.time() or (caller.app and not caller.app.installed):
            raise Rejection(401, "Bad credentials")
        return caller

    def app(self, request: Request) -> App:
        token = _secret(request) or ""
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
            app = next(app for app in self.apps if str(app.id) == str(issuer))
            claims: dict[str, Any] = jwt.decode(
                token, app.key.public_key(), ["RS256"], options={"require": ["exp", "iat"]}
            )
        except (jwt.PyJWTError, StopIteration):
            raise Rejection(401, "A JSON web token could not be decoded") from None
        if claims["exp"] > time.time() + 600:
            raise Rejection(401, "'Expiration time' claim ('exp') is too far in the future")
        return app


def _secret(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return secret or None
    try:
        return base64.b64decode(secret).decode().partition(":")[2]
    except ValueError:
        return ""
