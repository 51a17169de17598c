"""Limits how fast one client can guess the dashboard's token."""

import ipaddress
import math
import time
from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request

MOST_GUESSES = 10
WINDOW_SECONDS = 300
_MOST_CLIENTS = 10_000


class Throttle:
    """Only different guesses count, so a scraper with last month's token locks nobody out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # By client: the hash of each wrong guess, and when it stops counting.
        self._wrong: dict[str, dict[int, float]] = {}

    def judge(self, request: Request, guess: str, is_right: bool) -> bool:
        """Returns `is_right`. A client that has guessed too often gets 429, right or wrong."""
        client, now = _client(request), self._clock()
        recent = {key: end for key, end in self._wrong.pop(client, {}).items() if end > now}
        spent = len(recent) >= MOST_GUESSES
        if not (spent or is_right):
            recent.setdefault(hash(guess), now + WINDOW_SECONDS)
        if recent:
            self._wrong[client] = recent
        if len(self._wrong) > _MOST_CLIENTS:
            del self._wrong[next(iter(self._wrong))]
        if spent:
            wait = math.ceil(min(recent.values()) - now)
            problem = f"Too many wrong tokens came from your address. Try again in {wait} seconds."
            raise HTTPException(429, problem, {"Retry-After": str(wait)})
        return is_right


def _client(request: Request) -> str:
    host = request.client.host if request.client else ""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    # One IPv6 subscriber has a whole /64.
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
