"""The ways in which GitHub fails, on demand."""

import math
import random
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from oomedic_cli.standin.server import Request, Response, answer

# lost_reply and disconnect carry the request out, then answer 502 or hang up.
# hang carries it out and holds the answer for `seconds`, or until `clear`.
Kind = Literal["502", "lost_reply", "disconnect", "rate_limit", "secondary_limit", "hang"]
_CHAOS: tuple[Kind, ...] = ("502", "lost_reply", "disconnect", "rate_limit", "secondary_limit")


@dataclass
class Fault:
    kind: Kind
    method: str | None = None
    path: str = ""
    times: int = 1
    seconds: float = 1
    # How often it has struck.
    hits: int = 0


class Faults:
    def __init__(self) -> None:
        self.struck: list[Kind] = []
        self._planned: list[Fault] = []
        self._chaos = (0.0, random.Random(0))
        self._lock = threading.Lock()
        self._cleared = threading.Event()

    def add(
        self,
        kind: Kind,
        method: str | None = None,
        path: str = "",
        times: int = 1,
        seconds: float = 1,
    ) -> Fault:
        """Strikes the next `times` requests whose path has the regular expression `path`."""
        if kind not in get_args(Kind):
            raise ValueError(f"{kind!r} is not one of {get_args(Kind)}")
        fault = Fault(kind, method, path, times, seconds)
        with self._lock:
            self._planned.append(fault)
        return fault

    def chaos(self, rate: float, seed: int = 0) -> None:
        """Strikes this share of all requests, each with a fault picked at random."""
        self._chaos = (rate, random.Random(seed))

    def clear(self) -> None:
        with self._lock:
            self._planned.clear()
            self.chaos(0)
            self._cleared.set()
            self._cleared = threading.Event()

    def around(self, request: Request, serve: Callable[[], Response]) -> Response | None:
        cleared = self._cleared
        fault = self._pick(request)
        if fault is None:
            return serve()
        response = serve() if fault.kind in ("lost_reply", "disconnect", "hang") else None
        fault.hits += 1
        self.struck.append(fault.kind)
        if fault.kind == "hang":
            cleared.wait(fault.seconds)
            return response
        return None if fault.kind == "disconnect" else _failure(fault)

    def _pick(self, request: Request) -> Fault | None:
        with self._lock:
            for fault in self._planned:
                matches = fault.method in (None, request.method)
                if fault.times > 0 and matches and re.search(fault.path, request.path):
                    fault.times -= 1
                    return fault
            rate, dice = self._chaos
            return Fault(dice.choice(_CHAOS)) if dice.random() < rate else None


def _failure(fault: Fault) -> Response:
    if fault.kind == "rate_limit":
        return answer(
            {"message": "API rate limit exceeded for this installation."},
            403,
            x_ratelimit_limit="5000",
            x_ratelimit_remaining="0",
            x_ratelimit_reset=str(math.ceil(time.time() + fault.seconds)),
        )
    if fault.kind == "secondary_limit":
        message = {"message": "You have exceeded a secondary rate limit."}
        return answer(message, 429, retry_after=str(math.ceil(fault.seconds)))
    return Response(502, b"<html><h1>Bad Gateway</h1></html>", {"content-type": "text/html"})
