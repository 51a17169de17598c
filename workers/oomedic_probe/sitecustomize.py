"""Copied to the front of PYTHONPATH, so that every Python process of a trial starts the probe."""

import sys


def _start() -> None:
    try:
        from oomedic_probe import installs

        installs.start()
        from oomedic_probe import session

        session.start()
    except Exception:  # An older Python, for one. The worker reports the process as missed.
        pass


def _run_the_one_that_this_hides() -> None:
    import importlib.machinery
    import importlib.util

    here = __file__.rpartition("/")[0]
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [folder for folder in sys.path if folder != here]
    )
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    try:
        _run_the_one_that_this_hides()
    finally:
        _start()
