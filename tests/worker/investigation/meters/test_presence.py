"""How the probe's processes ask each other, and how the worker sees one hang."""

import subprocess
import sys

import pytest

from oomedic_probe import layout, presence
from oomedic_probe.pieces import TRACE_ENTRIES, Packer
from oomedic_worker.investigation.meters import stalls

LISTENER = """
import sys, time
from oomedic_probe.presence import Presence
own = Presence(sys.argv[1])
if sys.argv[2] == "hangs":
    with own.calling():
        print(flush=True), time.sleep(300)
print(flush=True)
while True:
    with own.answering() as asked:
        time.sleep(0.05)
        if asked:
            open(sys.argv[1], "a").write("answer ")
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / layout.PROCESSES).mkdir()
    started = []

    def start(manner):
        command = [sys.executable, "-c", LISTENER, tmp_path / layout.PROCESSES / manner, manner]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_asking_waits_for_each_answer(tmp_path, start):
    start("answers")
    for count in (1, 2):
        presence.ask_others(tmp_path, None)
        assert (tmp_path / layout.PROCESSES / "answers").read_text() == "answer " * count


def test_a_process_that_hangs_is_waited_for_once(tmp_path, start, monkeypatch):
    start("hangs")
    clock = iter(range(1000))
    monkeypatch.setattr(presence, "_TIME", (lambda: next(clock), lambda _: None))
    presence.ask_others(tmp_path, None)
    waited = next(clock)
    presence.ask_others(tmp_path, None)
    assert (waited > 10, next(clock) - waited) == (True, 2)


def test_a_call_is_a_stall_only_while_its_process_lives(tmp_path, start, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0)
    start("answers")
    hanging, seen = start("hangs"), []
    stalls.StallWatch(tmp_path, lambda: seen.append("alive")).check()
    hanging.kill()
    hanging.wait()
    stalls.StallWatch(tmp_path, lambda: seen.append("dead")).check()
    assert seen == ["alive"]


def test_pieces_join_although_each_snapshot_dates_the_trace_anew():
    packer = Packer()

    def pack(first, end, drift):
        trace = [
            {"action": "alloc", "addr": n % 7, "size": 8, "time_us": 10**9 + 50 * n + drift}
            for n in range(first, end)
        ]
        piece = packer.pack({"segments": [], "device_traces": [trace]}, TRACE_ENTRIES)
        return len(piece["traces"][0]), piece["overrun"]

    assert pack(0, 100, 0) == (100, [])
    assert pack(20, 130, -3) == (30, [])
    assert pack(2000, 2100, 2) == (100, [0])
