import subprocess
import sys

# Root may read anything, so it becomes another user, as open to its own as any process starts.
SCRIPT = """
import ctypes, os, subprocess
from oomedic_worker.investigation.privacy import hide_process

def readable():
    peek = ["/bin/cat", f"/proc/{os.getpid()}/environ"]
    return b"A_SECRET" in subprocess.run(peek, capture_output=True, cwd="/").stdout

if os.getuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
before = readable()
hide_process()
print(before, readable())
"""


def test_a_child_cannot_read_a_hidden_process(monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True False\n"
