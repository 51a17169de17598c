"""The meters. Each yields the same record, so that one diagnosis serves both."""

import resource
import sys

from oomedic.errors import InputError
from oomedic.sizes import format_size
from oomedic_worker.investigation.meters.gpu import GpuMeter
from oomedic_worker.investigation.meters.host import HostMeter
from oomedic_worker.investigation.meters.locks import hold_devices
from oomedic_worker.investigation.meters.meter import Meter
from oomedic_worker.investigation.runner import Runner

__all__ = ["Meter", "hold_devices", "open_meter"]


def open_meter(runner: Runner) -> Meter:
    if not sys.platform.startswith("linux"):
        raise InputError("trials need Linux; on another system, run oomedic in a container")
    if runner.memory_limit_bytes is None:
        return GpuMeter(runner)
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard != resource.RLIM_INFINITY and hard < runner.memory_limit_bytes:
        raise InputError(f"--memory-limit is above this user's `ulimit -Hd`, {format_size(hard)}")
    return HostMeter(runner.memory_limit_bytes)
