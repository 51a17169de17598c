"""Builds the simulated cards, and puts them under this process and its trials. See README.md."""

import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

_HERE = Path(__file__).parent
_NVML, _DRIVER = "libnvidia-ml.so.1", "libcuda.so.1"
_FIND_TRITON = "import importlib.util as u; print(u.find_spec('triton').origin)"
CONTEXT_BYTES = 2**29


@functools.cache
def why_unavailable():
    """Returns None where this process can use the cards. Once loaded, they look like a driver."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_NVML)
        return "this machine has a real driver"
    return None if shutil.which("cc") else "the simulated cards need a C compiler"


@functools.cache
def _libraries():
    return tempfile.TemporaryDirectory(prefix="simulated-card-")


def _compile(library, *words):
    path = Path(_libraries().name, library)
    flags = ["-O1", "-Wall", "-shared", "-fPIC", "-pthread", f"-Wl,-Bsymbolic,-soname,{library}"]
    subprocess.run(["cc", *flags, "-o", path, *words], cwd=_HERE, check=True)
    return str(path)


@functools.cache
def _load_nvml():
    """Once it is loaded, asking for the library by name finds it, unless a real one is."""
    why_unavailable()
    return ctypes.CDLL(_compile(_NVML, "nvml.c"))


@functools.cache
def _driver(python):
    """Triton, which comes with PyTorch's CUDA build, has all of CUDA's headers."""
    triton = Path(subprocess.check_output([python, "-c", _FIND_TRITON], text=True).strip()).parent
    sources = ("memory.c", "device.c", "noops.c", "vllm_kernels.c")
    return _compile(_DRIVER, f"-I{triton}/backends/nvidia/include", *sources)


class Cards:
    def __init__(self, ledger):
        self._ledger = ledger

    def variables(self, python):
        """Returns what puts that Python's PyTorch on the cards."""
        return {"LD_PRELOAD": _driver(str(python))}

    def become(self, kind):
        os.environ["SIMULATED_KIND"] = kind

    def occupy(self, card, size, pid=None):
        """Holds memory for as long as that process, or else this one, lives."""
        (self._ledger / str(card) / str(pid or os.getpid())).write_text(str(size))


@contextlib.contextmanager
def simulated_cards(ledger, count=1):
    nvml = _load_nvml()
    for card in range(count):
        (ledger / str(card)).mkdir(parents=True)
    search = os.pathsep.join(filter(None, [_libraries().name, os.environ.get("LD_LIBRARY_PATH")]))
    with mock.patch.dict(os.environ, SIMULATED_CARDS=str(ledger), LD_LIBRARY_PATH=search):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        uuid = ctypes.create_string_buffer(41)
        nvml.nvmlDeviceGetUUID(ctypes.c_long(1), uuid)
        try:
            yield Cards(ledger)
        finally:
            for lock in Path("/tmp").glob(f"oomedic-???{uuid.value[3:-2].decode()}??.lock"):
                lock.unlink()
