"""Stands in for a trial's conditional skips, and journals those whose condition held."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any

from oomedic_probe import session


def held(key: str) -> None:
    """Takes the place of a guarded `pytest.skip()`."""
    if current := session.start():
        current.journal.write("held_skip", key=key)


def watch(key: str, skip: Any) -> Any:
    """Returns a decorator, or a mark, that skips nothing in place of `skip`."""
    if not hasattr(skip, "mark"):
        # unittest has judged the condition, and flags what it decorates.
        if getattr(skip(lambda: None), "__unittest_skip__", False):
            held(key)
        return lambda test: test
    conditions = [skip.kwargs["condition"]] if "condition" in skip.kwargs else skip.args
    # pytest evaluates a string among these modules and the test's own names.
    names = {"os": os, "sys": sys, "platform": platform, **sys._getframe(1).f_globals}
    try:
        if any(eval(each, names) if isinstance(each, str) else each for each in conditions):
            held(key)
    except Exception:
        return skip
    return sys.modules["pytest"].mark.skipif(False, reason="")
