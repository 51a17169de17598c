"""PyTorch's CUDA allocator: on the first GPU, or without a driver on the simulated card.

Run `make test-engines`, or `python -m pytest tests/gpu` where PyTorch is, with nothing of ours
installed.
"""

# ruff: noqa: F811 (fixtures are imported, and then taken as arguments)
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

_HERE = Path(__file__).parent
if not importlib.util.find_spec("oomedic_worker"):
    sys.path += [str(_HERE.parents[1] / root) for root in ("app", "workers")]

from support.cuda import cards, gpu, python_with  # noqa: E402, F401
from support.trials import Project  # noqa: E402


@pytest.fixture(scope="session")
def python():
    return python_with("torch", "triton", "pytest")


class CudaProject(Project):
    def __init__(self, folder, gpu):
        super().__init__(folder)
        self.gpu = gpu
        self.write("engine.py", (_HERE / "project/engine.py").read_text())
        self.write("test_it.py", (_HERE / "project/cases.py").read_text())

    def add(self, source):
        """Adds tests to those of project/cases.py."""
        self.write("added.py", source)
        self.write("test_it.py", self.read("test_it.py") + "\n\n" + self.read("added.py"))
        (self.path / "added.py").unlink()

    def config(self, **tests):
        variables = self.gpu.variables | tests.pop("env", {})
        return super().config(python=self.gpu.python, env=variables, **tests)

    def run(self, *names, runner=None, **options):
        return super().run(*names, runner=runner or self.gpu.runner, **options)


@pytest.fixture
def project(tmp_path, gpu):
    return CudaProject(tmp_path, gpu)


@pytest.fixture
def neighbour(project):
    """Another process, which holds half of the card."""
    gpu = project.gpu
    with subprocess.Popen(
        [gpu.python, project.path / "engine.py", "--hold", "0.5"],
        env={**os.environ, **gpu.variables, "CUDA_VISIBLE_DEVICES": gpu.runner.devices[0]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == b"holding\n"
        yield process
