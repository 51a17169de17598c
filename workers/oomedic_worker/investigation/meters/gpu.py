"""The GPU meter: NVML for each device's total, and PyTorch's allocator for what is in it."""

import time
from collections.abc import Callable
from pathlib import Path

from oomedic.memory.record import MeterName, Process
from oomedic.memory.replay import fastest_growing
from oomedic_probe import layout
from oomedic_worker.investigation.meters.card_record import CardRecord
from oomedic_worker.investigation.meters.card_users import users_by_card
from oomedic_worker.investigation.meters.card_watch import CardWatch, idle_bytes
from oomedic_worker.investigation.meters.census import Census
from oomedic_worker.investigation.meters.holders import read_holders
from oomedic_worker.investigation.meters.meter import ProbeStalledError, Reading, Run
from oomedic_worker.investigation.meters.nvml import Card, find_cards
from oomedic_worker.investigation.meters.refusal import refused_stack
from oomedic_worker.investigation.meters.stalls import StallWatch
from oomedic_worker.investigation.processes import Cancelled
from oomedic_worker.investigation.runner import Runner

# Between two tests: longer than two samples.
_PAUSE_SECONDS = 0.15


class GpuMeter:
    name: MeterName = "gpu"

    def __init__(self, runner: Runner) -> None:
        self._cards = find_cards(runner.devices)
        self._idle_wait_seconds = runner.idle_wait_seconds
        self.devices = tuple(card.device for card in self._cards)
        self._stalls = 0
        self.environment = {
            # NVML counts cards in this order, and CUDA by default does not.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(card.visible_as for card in self._cards),
        }

    @property
    def orders(self) -> dict[str, object]:
        return {"pause": _PAUSE_SECONDS, "readings": layout.READINGS[self._stalls]}

    def _stalled(self) -> None:
        self._stalls += 1
        raise ProbeStalledError("reading PyTorch's allocator made the test hang")

    def wait_until_idle(self, cancelled: Callable[[], bool] | None = None) -> bool:
        deadline = time.monotonic() + self._idle_wait_seconds
        while not all(map(_idle, self._cards)):
            if cancelled and cancelled():
                raise Cancelled
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, 0.5))
        return True

    def watch(
        self, scratch: Path | None = None, cancelled: Callable[[], bool] | None = None
    ) -> "_GpuWatch":
        return _GpuWatch(
            [CardWatch(card) for card in self._cards],
            StallWatch(scratch, self._stalled) if scratch else None,
            cancelled or (lambda: False),
            polled=not self._stalls,
        )


def _idle(card: Card) -> bool:
    return not card.processes() if card.unified else (card.used_bytes() or 0) <= idle_bytes(card)


class _GpuWatch:
    def __init__(
        self,
        watches: list[CardWatch],
        stalls: StallWatch | None,
        cancelled: Callable[[], bool],
        *,
        polled: bool,
    ) -> None:
        self._watches, self._stalls = watches, stalls
        self._cancelled, self._polled = cancelled, polled
        self._census = Census()
        self._fullest = watches[0]

    def sample(self, root: int) -> None:
        for watch in self._watches:
            watch.sample(root)
        self._census.take(root)
        if self._stalls:
            self._stalls.check()

    def used_at(self, time: float) -> int | None:
        return next((use.used for use in self._fullest.around(time)), None)

    def read(self, run: Run) -> Reading | None:
        ours = {*self._census.members, *(journal.pid for journal in run.journals)}
        contexts = sum(bool(journal.all("cuda")) for journal in run.journals)
        for watch in self._watches:
            watch.settle(ours, contexts + len(self._missed(run)), self._cancelled)
        users = users_by_card(run.journals, [watch.card for watch in self._watches])
        records = [
            CardRecord(watch, own, run, polled=self._polled)
            for watch, own in zip(self._watches, users, strict=True)
            if watch.uses
        ]
        if not records:
            return None
        # A card that the test never touched says nothing about it, however full it is.
        fullest = min(records, key=lambda each: (not each.oom, not each.touched, each.headroom))
        self._fullest = fullest.watch
        others = [each.reading().record for each in records if each.touched and each is not fullest]
        # Last, so that the snapshot which stays is this card's.
        reading = fullest.reading()
        missed = self._missed(run)
        # A card without sites may have no more than a stray context.
        reasons = [reading.record.incomplete, *(each.incomplete for each in others if each.sites)]
        if any((each.used_bytes or 0) > 2 * idle_bytes(fullest.watch.card) for each in missed):
            reasons.append("the probe did not reach a process that used the GPU")
        update = {
            "devices": tuple(each.use for each in records),
            "beside": fastest_growing(others),
            "missed": missed,
            "holders": read_holders(run),
            # An OOM outside PyTorch's allocator has only a traceback.
            "refused_stack": reading.record.refused_stack or refused_stack(run),
            "incomplete": next(filter(None, reasons), None),
        }
        return Reading(
            reading.record.model_copy(update=update), reading.peak_time, reading.snapshot
        )

    def _missed(self, run: Run) -> tuple[Process, ...]:
        unreached = {member.pid: member for member in self._census.unreached(run.journals)}
        missed = {
            pid: Process(pid=pid, name=member.name)
            for pid, member in unreached.items()
            if member.name.startswith("python")
        }
        for watch in self._watches:
            missed |= {each.pid: each for each in watch.trial_processes() if each.pid in unreached}
        return tuple(missed.values())
