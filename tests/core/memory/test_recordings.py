"""The leak rule on recordings of real PyTorch. tests/models/record_workloads.py makes them."""

import gzip
import json

import pytest

from oomedic.config.pool import Pool
from oomedic.memory.events import Event
from oomedic.memory.pools import mark_pools
from oomedic.memory.record import Frame, MemoryRecord
from oomedic.memory.replay import replay
from support.scripted_memory import grown
from support.workloads import CAPACITY, NAMES, NOISE_FLOOR, RECORDINGS


@pytest.mark.parametrize("name", NAMES)
def test_only_a_leak_grows(name):
    recording = json.loads(gzip.decompress((RECORDINGS / f"{name}.json.gz").read_bytes()))
    events = [Event(number, *event) for number, event in enumerate(recording["events"])]
    stacks = [tuple(Frame(**frame) for frame in stack) for stack in recording["stacks"]]
    played = replay(events, stacks, CAPACITY)
    record = MemoryRecord(meter="host", capacity_bytes=CAPACITY, peak_bytes=1, rises=played.rises)
    rises = mark_pools(record, Pool()).rises
    assert played.peak_bytes > NOISE_FLOOR
    if name.startswith("leak"):
        assert grown(rises) > NOISE_FLOOR
    else:
        assert grown(rises) < NOISE_FLOOR / 10
        assert "unclear" not in {rise.shape for rise in rises}
