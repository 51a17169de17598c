"""Finds and edits the settings that bear on a test's memory. It only ever reads files."""

from oomedic.knobs._edit.style import write_formatted
from oomedic.knobs._finding import find_knobs
from oomedic.knobs._repository import locate_test, test_code
from oomedic.knobs._setting import set_knobs, set_memory_floor
from oomedic.knobs._variables import set_environment, switch_allocator

__all__ = [
    "find_knobs",
    "locate_test",
    "set_environment",
    "set_knobs",
    "set_memory_floor",
    "switch_allocator",
    "test_code",
    "write_formatted",
]
