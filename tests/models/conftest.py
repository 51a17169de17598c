"""Real PyTorch on the CPU. OOMEDIC_TEST_PYTHON names a Python that has it; else this one must."""

import os
import subprocess
import sys

import pytest

_CHECK = "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"


@pytest.fixture(scope="session")
def python():
    chosen = os.environ.get("OOMEDIC_TEST_PYTHON", sys.executable)
    command = [chosen, "-c", _CHECK, "torch", "transformers", "pytest"]
    if subprocess.run(command, check=False).returncode:
        assert chosen == sys.executable, f"{chosen} lacks torch, transformers or pytest"
        pytest.skip("needs torch and transformers; see OOMEDIC_TEST_PYTHON in docs/contributing.md")
    return chosen
