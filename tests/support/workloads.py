"""Runs the real PyTorch workloads of tests/models in a trial."""

import re
from pathlib import Path

from oomedic.sizes import GIB
from oomedic_worker.investigation.runner import Runner
from support.trials import Project

TESTS = Path(__file__).parents[1]
SOURCE = (TESTS / "models/workloads.py").read_text()
NAMES = re.findall(r"^def test_(\w+)", SOURCE, re.MULTILINE)
RECORDINGS = TESTS / "core/memory/recordings"
CAPACITY = GIB
NOISE_FLOOR = CAPACITY // 100
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def run_workload(folder, python, name):
    project = Project(folder, test_work=SOURCE)
    seen = project.run(
        f"test_work.py::test_{name}",
        config=project.config(python=python, env=ONE_THREAD),
        runner=Runner(memory_limit_bytes=CAPACITY),
    )
    assert seen.outcome == "passed", seen.reason
    return seen
