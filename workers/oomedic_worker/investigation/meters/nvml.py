"""The GPUs, as NVML shows them: whole cards, MIG instances, and cards that share host memory."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psutil
import pynvml

from oomedic.errors import InputError
from oomedic.memory.record import Device


@dataclass(frozen=True)
class Card:
    device: Device
    handle: Any
    # What CUDA_VISIBLE_DEVICES calls it: its index, since some engines read no UUID there.
    visible_as: str
    # The driver's own share. It is no process's, and no test can have it.
    reserved_bytes: int = 0
    unified: bool = False
    # For a MIG instance, its whole card's.
    parent_uuid: str | None = None

    def used_bytes(self) -> int | None:
        if self.unified:
            host = psutil.virtual_memory()
            return host.total - host.available
        try:
            return int(_memory(self.handle).used)
        except pynvml.NVMLError:
            return None

    def processes(self) -> dict[int, int | None]:
        """In a container the pids may be the host's, or the list may be empty."""
        try:
            listed = pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)
        except pynvml.NVMLError:
            return {}
        return {process.pid: process.usedGpuMemory for process in listed}


def find_cards(wanted: Sequence[str]) -> list[Card]:
    """Those named by index or UUID; else those in CUDA_VISIBLE_DEVICES; else all."""
    try:
        pynvml.nvmlInit()
        cards = [card for index in range(pynvml.nvmlDeviceGetCount()) for card in _cards(index)]
    except pynvml.NVMLError as error:
        raise _no_gpu(f"NVML says: {error}") from None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not cards:
        raise _no_gpu("NVML lists none")
    if not wanted and visible is not None:
        wanted = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
        if not wanted:
            raise _no_gpu("CUDA_VISIBLE_DEVICES hides them all")
    chosen = {card.visible_as: card for card in (_named(cards, name) for name in wanted)}
    return list(chosen.values()) or cards


def _no_gpu(why: str) -> InputError:
    return InputError(
        f"no NVIDIA GPU was found ({why}); to run under a limit on host memory instead, pass "
        "--memory-limit, such as --memory-limit 8GiB"
    )


def _named(cards: Sequence[Card], name: str) -> Card:
    found = [
        card
        for card in cards
        if name == card.visible_as
        or (not name.isdecimal() and (card.device.uuid or "").startswith(name))
    ]
    if len(found) != 1:
        known = ", ".join(
            dict.fromkeys(n for c in cards for n in (c.visible_as, c.device.uuid) if n)
        )
        raise InputError(f"{name!r} does not name one GPU of this machine; it has {known}")
    return found[0]


def _memory(handle: Any) -> Any:
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:  # Drivers before 510 have only the first version.
        return pynvml.nvmlDeviceGetMemoryInfo(handle)


def _cards(index: int) -> Iterator[Card]:
    try:
        parent = pynvml.nvmlDeviceGetHandleByIndex(index)
    except (pynvml.NVMLError_NoPermission, pynvml.NVMLError_GpuIsLost):
        return
    sm = None
    with contextlib.suppress(pynvml.NVMLError):
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(parent)
        sm = major * 10 + minor
    instances = _mig_instances(parent)
    for handle in [parent] if instances is None else instances:
        name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
        try:
            memory = _memory(handle)
            total, reserved, unified = memory.total, getattr(memory, "reserved", 0), False
        except pynvml.NVMLError_NotSupported:
            total, reserved, unified = psutil.virtual_memory().total, 0, True
        device = Device(name=name, capacity_bytes=total, uuid=uuid, sm=sm)
        if instances is None:
            yield Card(device, handle, str(index), reserved, unified)
        else:
            yield Card(device, handle, uuid, reserved, unified, pynvml.nvmlDeviceGetUUID(parent))


def _mig_instances(parent: Any) -> list[Any] | None:
    """None unless the card is divided. Reading a divided card itself takes privileges."""
    try:
        if pynvml.nvmlDeviceGetMigMode(parent)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
    except pynvml.NVMLError:
        return None
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        with contextlib.suppress(pynvml.NVMLError):
            instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot))
    return instances
