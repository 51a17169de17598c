"""How a sender proves that it knows its route's secret."""

import base64
import binascii
import hmac
from collections.abc import Mapping


def sign(secret: str, content: bytes) -> str:
    return hmac.new(secret.encode(), content, "sha256").hexdigest()


def token_shown(secret: str, headers: Mapping[str, str]) -> bool:
    """Whether it is the bearer token, or the password in the URL."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return same(credentials.strip(), secret)
    if scheme.lower() != "basic":
        return False
    try:
        password = base64.b64decode(credentials.encode()).partition(b":")[2]
    except binascii.Error:
        return False
    return hmac.compare_digest(password, secret.encode())


def same(header: str, expected: str) -> bool:
    # Headers arrive decoded as Latin-1, and compare_digest refuses text that is not ASCII.
    return hmac.compare_digest(header.encode("latin-1", "replace"), expected.encode())
