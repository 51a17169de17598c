"""Runs a command out of sight of the service's secrets, and off the user's Python environments.

It runs behind the runner's wrapper, which so keeps what it needs, such as setuid and mounts.
A mount namespace is tried first, and then Landlock. Neither is trusted before it has been checked.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from oomedic_probe.isolation import landlock, mounts
from oomedic_probe.isolation.plan import REFUSAL, REFUSED, Plan

_Method = Callable[[Plan], None]
_METHODS = {"a mount namespace": mounts.enter, "Landlock": landlock.enter}


def main() -> None:
    orders, *command = sys.argv[1:]
    plan = Plan(json.loads(Path(orders).read_bytes()))
    if plan.exposed or plan.environments:
        _load_cuda_driver()
        faults = []
        for name, method in _METHODS.items():
            if not (fault := _rehearse(method, plan)):
                method(plan)
                break
            faults.append(f"{name}: {fault}")
        else:
            if plan.exposed and plan.required:
                (plan.scratch / REFUSAL).write_text("; ".join(faults))
                sys.exit(REFUSED)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)


def _load_cuda_driver() -> None:
    """After a boot, CUDA does this through a setuid helper, which isolation would stop."""
    if not Path("/dev/nvidia-uvm").exists() and (helper := shutil.which("nvidia-modprobe")):
        os.spawnv(os.P_WAIT, helper, [helper, "--unified-memory", "--create-nvidia-device-file=0"])


def _rehearse(method: _Method, plan: Plan) -> str:
    """Returns why the method does not work. A child tries it, as half of one cannot be undone."""
    source, sink = os.pipe()
    if not (child := os.fork()):
        try:
            method(plan)
            fault = _still_readable([*plan.hidden, Path(f"/proc/{os.getppid()}/environ")])
            os.write(sink, fault.encode(errors="replace"))
        except Exception as error:
            os.write(sink, (str(error) or repr(error)).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(sink)
    with os.fdopen(source) as answer:
        fault = answer.read()
    return "the attempt was killed" if os.waitpid(child, 0)[1] else fault


def _still_readable(paths: list[Path]) -> str:
    for path in paths:
        for file in filter(Path.is_file, [path, *path.glob("*")]):
            with contextlib.suppress(OSError), file.open("rb") as opened:
                if opened.read(1):
                    return f"{file} can still be read"
    return ""
