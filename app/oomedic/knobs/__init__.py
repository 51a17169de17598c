"""Finds and edits the settings that bear on a test's memory. It only ever reads files."""

from oomedic.engines import detect_engine
from oomedic.knobs._finding import find_knobs
from oomedic.knobs._repository import locate_test
from oomedic.knobs._setting import set_environment, set_knobs, set_memory_floor

__all__ = [
    "detect_engine",
    "find_knobs",
    "locate_test",
    "set_environment",
    "set_knobs",
    "set_memory_floor",
]
