"""Stands in for a GPU. The capacity is the process's data limit, which the kernel enforces.

Tensors are mapped and never written to, so they count against the limit and take no RAM.
"""

import mmap
import resource
from pathlib import Path

MIB = 2**20
GIB = 2**30


class OutOfMemoryError(RuntimeError):
    """Worded as PyTorch words it."""


def capacity():
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if limit == resource.RLIM_INFINITY:
        raise RuntimeError("pocketllm needs a data limit for its device: ulimit -d 4194304")
    return limit


def in_use():
    with Path("/proc/self/status").open(encoding="ascii", errors="replace") as status:
        return next(int(row.split()[1]) * 1024 for row in status if row.startswith("VmData"))


def tensor(size):
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        pass
    raise OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {size / MIB:.2f} MiB. GPU 0 has a total capacity "
        f"of {capacity() / GIB:.2f} GiB of which {(capacity() - in_use()) / MIB:.2f} MiB is free."
    )
