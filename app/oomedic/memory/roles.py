"""Tells from a frame's name what kind of work it does."""

import re
from functools import lru_cache

from oomedic.memory.record import Frame

_SET_UP = re.compile(
    r"(?:^|_)(?:init|initialize|load|reload|pretrained|quantize|compile|capture|warmup|warm_up)(?:_|$)"
)
_TEST_FILE = re.compile(r"(^|/)(tests?/|conftest\.py$|test_[^/]*$)|_test\.py$")
_DECODING = re.compile(r"(?:^|_)(?:generate|decode|sample|search)(?:_|$)")


def decodes(frame: Frame) -> bool:
    return not frame.function.startswith("test") and bool(_DECODING.search(frame.function))


def is_test_code(frame: Frame) -> bool:
    return bool(_TEST_FILE.search(frame.path))


def runs_a_model(frame: Frame) -> bool:
    return frame.function == "forward"


def runs_backward(frame: Frame) -> bool:
    return frame.path.startswith("torch/autograd/")


def sets_up(frame: Frame) -> bool:
    """Returns whether a frame builds, loads or warms up something, or an optimizer's state."""
    return _names_set_up(frame.function) or frame.path.startswith("torch/optim/")


@lru_cache(maxsize=4096)
def _names_set_up(function: str) -> bool:
    return not function.startswith("test") and bool(_SET_UP.search(function))
