"""A stand-in for GitHub, served over HTTP on real git repositories, for the demo and the tests."""

from oomedic_cli.standin.hub import StandIn
from oomedic_cli.standin.repository import Repository

__all__ = ["Repository", "StandIn"]
