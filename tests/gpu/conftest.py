"""Real CUDA cases: `python -m pytest tests/gpu`, from a checkout, with nothing of ours installed.

With OOMEDIC_TEST_GPU=standin they run against the stand-in driver, which checks only the cases.
"""

import contextlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

_HERE = Path(__file__).parent
if not importlib.util.find_spec("oomedic_worker"):
    sys.path += [str(_HERE.parents[1] / root) for root in ("app", "workers")]


@pytest.fixture
def runner(tmp_path):
    """The first GPU, held and idle."""
    from oomedic.errors import InputError
    from oomedic_worker.investigation.meters import open_meter
    from oomedic_worker.investigation.runner import Runner
    from support.gpu_standin import standin_gpus

    with contextlib.ExitStack() as stack:
        if os.environ.get("OOMEDIC_TEST_GPU") == "standin":
            stack.enter_context(standin_gpus(tmp_path / "gpus"))
        elif not importlib.util.find_spec("torch"):
            pytest.skip("needs PyTorch and a CUDA device")
        try:
            device = open_meter(Runner()).devices[0]
        except InputError:
            pytest.skip("needs PyTorch and a CUDA device")
        runner = Runner(devices=(device.uuid,), idle_wait_seconds=30)
        assert open_meter(runner).wait_until_idle(), "these cases need the GPU to themselves"
        yield runner


@pytest.fixture
def project(tmp_path):
    from support.trials import Project

    project = Project(tmp_path)
    project.write("engine.py", (_HERE / "project/engine.py").read_text())
    project.write("test_it.py", (_HERE / "project/cases.py").read_text())
    return project


@pytest.fixture
def neighbour(runner, project):
    """Another process, which holds half of the card."""
    with subprocess.Popen(
        [sys.executable, project.path / "engine.py", "--hold", "0.5"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": runner.devices[0]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == b"holding\n"
        yield process
