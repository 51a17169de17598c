import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cuda import python_with

_HERE = Path(__file__).parent


@pytest.mark.engines
@pytest.mark.timeout(2400)
def test_a_failed_job_of_real_vllm_ends_in_a_ready_pull_request():
    variables = {"OOMEDIC_TEST_CUDA_PYTHON": python_with("vllm"), "PYTHONPATH": str(_HERE.parent)}
    command = [sys.executable, _HERE / "demo.py", "--once", "--json"]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    (pull,) = json.loads(done.stdout)["pull_requests"]
    assert (pull["verdict"], pull["draft"]) == ("tuning", False)
    changed = [line for line in pull["diff"].splitlines() if line.startswith(("+ ", "- ", "-@"))]
    assert changed == [
        '-@pytest.mark.skip(reason="CUDA out of memory")',
        "-        gpu_memory_utilization=0.99,",
        "+        gpu_memory_utilization=0.95,",
    ]
    assert "KV pool" in pull["body"]
