"""The system calls that Python's library lacks."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
# DAC_READ_SEARCH, SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN, PERFMON and BPF: each gets
# past a mount, or into another process's memory.
_PRYING = (2, 16, 17, 19, 21, 38, 39)


def call(what: str, function: str, *arguments: object) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {what} ({os.strerror(number)})")
    return result


def give_up_prying() -> None:
    """Takes those capabilities from this process and its programs. Root keeps the others."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    call("read the capabilities", "capget", header, sets)
    for capability in _PRYING:
        # This fails for one who could not regain it anyway.
        _LIBC.prctl(_PR_CAPBSET_DROP, ctypes.c_long(capability), 0, 0, 0)
        word, bit = divmod(capability, 32)
        for place in range(3 * word, 3 * word + 3):
            sets[place] &= ~(1 << bit)
    call("drop capabilities", "capset", header, sets)
    call("forgo new privileges", "prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
