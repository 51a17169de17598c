"""A script that runs one command and outlives its owner just long enough to end the whole tree.

    python -I -S supervisor.py OWNER_PID SECONDS OUTPUT SCRATCH COMMAND...

It is a subreaper, so a process that detaches itself is still its descendant. It stops when the
command exits, at the deadline, or when standard input closes, as it does if the owner is killed.
It uses the standard library only, to start quickly. Its last line says how the command ended.
"""

import collections
import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
# A wrapper such as `docker run` or `srun` needs a moment to pass SIGTERM on.
_GRACE_SECONDS = 3
# A process inside a driver call can outlast SIGKILL.
_KILL_SECONDS = 60
_HEAD_BYTES = 2**28
_TAIL_BYTES = 2**25


class _Output:
    """Copies the tree's output to a file. Of an endless one it keeps the start and the end."""

    def __init__(self, path: str) -> None:
        self.source, self.sink = os.pipe()
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        self._room = _HEAD_BYTES
        self._tail: collections.deque[bytes] = collections.deque()
        self._tail_bytes = 0

    def copy(self, seconds: float) -> bool:
        if not select.select([self.source], [], [], seconds)[0]:
            return False
        chunk = os.read(self.source, 2**16)
        if self._room > 0:
            self._room -= len(chunk)
            self._write(chunk)
        else:
            self._tail.append(chunk)
            self._tail_bytes += len(chunk)
            while self._tail_bytes > _TAIL_BYTES:
                self._tail_bytes -= len(self._tail.popleft())
        return True

    def finish(self) -> None:
        for _ in range(64):
            if not self.copy(0):
                break
        if self._tail:
            self._write(b"\n[oomedic] output may have been left out here\n" + b"".join(self._tail))

    def _write(self, content: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep the tree alive.
            os.write(self._file, content)


def _descendants() -> list[int]:
    children = collections.defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            children[int(stat.read().rpartition(b")")[2].split()[1])].append(int(name))
    found = list(children[os.getpid()])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def _reap(statuses: dict[int, int]) -> bool:
    """Returns whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _end_tree(output: _Output) -> None:
    started, asked = time.monotonic(), set()
    while _reap({}) and (waited := time.monotonic() - started) < _KILL_SECONDS:
        for pid in _descendants():
            with contextlib.suppress(OSError):
                if waited > _GRACE_SECONDS:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    asked.add(pid)
                    os.kill(pid, signal.SIGTERM)
        output.copy(0.02)


def _wait(child: int, owner: int, seconds: float, output: _Output, signals: int) -> str:
    deadline, statuses = time.monotonic() + seconds, dict[int, int]()
    while _reap(statuses) and child not in statuses:
        if time.monotonic() >= deadline:
            return "timeout"
        wait = min(max(deadline - time.monotonic(), 0), 1)
        ready = select.select([0, signals, output.source], [], [], wait)[0]
        told = signals in ready and set(os.read(signals, 256)) != {signal.SIGCHLD}
        # A fork of the owner may hold its end of the pipe, so the parent is checked as well.
        if told or 0 in ready or os.getppid() != owner:
            return "stopped"
        output.copy(0)
    return f"exit {statuses[child]}"


def _main(owner: str, seconds: str, output_path: str, scratch: str, *command: str) -> str:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    output = _Output(output_path)
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, output.sink, 1),
                (os.POSIX_SPAWN_DUP2, output.sink, 2),
            ],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        return f"unstarted {error.strerror}"
    try:
        ending = _wait(child, int(owner), float(seconds), output, signals)
    finally:
        _end_tree(output)
    output.finish()
    if scratch and os.getppid() != int(owner):
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    return ending


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        os.write(1, _main(*sys.argv[1:]).encode())
