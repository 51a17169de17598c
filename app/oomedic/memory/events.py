"""The allocations and frees of a run, as every meter hands them over."""

from typing import NamedTuple

# In place of a stack: what the meter's total holds beyond the allocations that it saw.
REMAINDER = -1
_QUANTA = 8192


class Event(NamedTuple):
    seconds: float
    # An index into the stacks, or REMAINDER.
    stack: int
    # Live bytes gained, or lost if negative.
    change: int
    # The bytes that the test's own work allocated. 0 for a free, an import or a starting state.
    activity: int = 0


def quantum_bytes(capacity_bytes: int) -> int:
    """Returns the least size that is worth following on a device of this capacity."""
    return max(capacity_bytes // _QUANTA, 1)
