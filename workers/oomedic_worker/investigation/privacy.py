"""Keeps a process's secrets from the trials that run under the same user."""

import ctypes
import sys

_PR_SET_DUMPABLE = 4


def hide_process() -> None:
    """Closes this process's environment and memory in /proc to all but root."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
