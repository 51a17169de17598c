"""What a remedy is applied to, and what it may do there."""

from dataclasses import dataclass

from oomedic.config import Config
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree


@dataclass(frozen=True)
class Target:
    tree: Tree
    config: Config
    test: NodeId


@dataclass(frozen=True)
class Allowance:
    """The bounds that a job and its device set on a remedy."""

    platforms: frozenset[str]
    bugs: frozenset[str]
    # The size of the device that was found too small, if one was.
    too_small_bytes: int = 0
