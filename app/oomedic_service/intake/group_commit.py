"""Deliveries that arrive while one commit is on its way to the disk share the next."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from oomedic_service.context import Context
from oomedic_service.intake import inbox


@dataclass
class _Group:
    rows: list[inbox.Arrival] = field(default_factory=list)
    outcome: Future[list[bool]] = field(default_factory=Future)
    # Waking a loop from another thread costs a system call, so each is woken once for all.
    ended: dict[asyncio.AbstractEventLoop, asyncio.Event] = field(default_factory=dict)


class GroupCommit:
    def __init__(self, context: Context) -> None:
        self._context = context
        # A thread of its own, so that slow dashboard pages cannot keep a webhook waiting.
        self._thread = ThreadPoolExecutor(1, "deliveries")
        self._lock = threading.Lock()
        self._next = _Group()

    async def store(self, row: inbox.Arrival) -> bool:
        """Whether it is new. It returns only after the commit, and raises what that raised."""
        loop = asyncio.get_running_loop()
        with self._lock:
            group = self._next
            position = len(group.rows)
            group.rows.append(row)
            if loop not in group.ended:
                group.ended[loop] = asyncio.Event()
        if position == 0:
            # After the requests that have already been read, so that they can join.
            loop.call_soon(self._thread.submit, self._commit)
        await group.ended[loop].wait()
        return group.outcome.result()[position]

    def _commit(self) -> None:
        with self._lock:
            group, self._next = self._next, _Group()
        try:
            with self._context.transaction() as session:
                new = inbox.store(session, group.rows)
        except Exception as error:
            group.outcome.set_exception(error)
        else:
            group.outcome.set_result(new)
        for loop, ended in group.ended.items():
            # A loop that has closed has nobody left to answer.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(ended.set)
