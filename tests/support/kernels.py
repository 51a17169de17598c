"""Wrappers under which the kernel lacks a feature, as it does in a container or on an older box."""

import os
import platform
import shutil
import sys

NAMESPACES = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK = 444
# A seccomp filter that answers these system calls with EPERM, as Docker's does.
_WITHOUT = """
import ctypes, os, signal, struct, sys
steps = [(0x20, 0, 0, 0)]
for call in sys.argv[1].split(","):
    steps += [(0x15, 0, 1, int(call)), (0x06, 0, 0, 0x50001)]
steps.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[2], sys.argv[2:])
"""
# Empty unless the tests run as root. The checkout becomes that user's, as a worker's is its own.
AS_NOBODY = (
    (
        *("sh", "-c", 'chown -R 65534:65534 {checkout}; exec "$@"', "-"),
        *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
        *("env", "PATH=/usr/bin:/bin"),
    )
    if os.getuid() == 0 and shutil.which("setpriv")
    else ()
)


def without(*calls):
    return (sys.executable, "-I", "-S", "-c", _WITHOUT, ",".join(map(str, calls)))
