"""A function's name makes a loop set-up only in the product, not in a test's own file."""

import pytest

from oomedic.memory.record import Frame
from support import scripted_memory
from support.scripted_memory import FLOOR, grown, play


def forward(device, kept):
    device.take(200)
    kept.append(device.take(20))


def load_and_evaluate(device):
    kept = []
    for _ in range(40):
        forward(device, kept)


@pytest.mark.parametrize(("path", "leaks"), [("tests/test_a.py", True), ("engine.py", False)])
def test_a_helpers_name_does_not_excuse_a_leak(monkeypatch, path, leaks):
    monkeypatch.setattr(scripted_memory, "Frame", lambda **place: Frame(**place | {"path": path}))
    assert (grown(play(load_and_evaluate)) > FLOOR) == leaks
