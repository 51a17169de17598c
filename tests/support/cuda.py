"""The fixtures of the tests that run PyTorch's CUDA build, on a real GPU or the simulated card."""

import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from oomedic.errors import InputError
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from support.card import simulated_cards, why_unavailable

_HAS = "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"


def python_with(*modules):
    """Returns the Python that OOMEDIC_TEST_CUDA_PYTHON names, or else this one."""
    chosen = os.environ.get("OOMEDIC_TEST_CUDA_PYTHON")
    if subprocess.run([chosen or sys.executable, "-c", _HAS, *modules], check=False).returncode:
        assert not chosen, f"{chosen} lacks one of {', '.join(modules)}"
        pytest.skip(f"needs {', '.join(modules)}; `make test-engines` installs them")
    return chosen or sys.executable


@dataclass(frozen=True)
class Gpu:
    runner: Runner
    python: str
    variables: dict[str, str]


@pytest.fixture
def cards(tmp_path):
    """Two simulated cards."""
    if why := why_unavailable():
        pytest.skip(why)
    with simulated_cards(tmp_path / "cards", count=2) as cards:
        yield cards


@pytest.fixture
def gpu(request, python):
    """The first GPU, idle. Without a driver, it is a simulated one."""
    variables = {} if why_unavailable() else request.getfixturevalue("cards").variables(python)
    try:
        device = open_meter(Runner()).devices[0]
    except InputError as error:
        pytest.skip(str(error))
    runner = Runner(devices=(device.uuid,), idle_wait_seconds=30)
    assert open_meter(runner).wait_until_idle(), "these cases need the GPU to themselves"
    return Gpu(runner, python, variables)
