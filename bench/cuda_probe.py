"""The CUDA probe's overhead, on the simulated card.

    python bench/cuda_probe.py [--python PYTHON_WITH_VLLM] [--rounds N] [--only vllm|eager]

`vllm` is the demo's test of real vLLM. Its processes may take 10% more CPU time in a trial.
`eager` is the worst case, and has no target: bench/probe.py's training loop, which here waits for
no kernel, and so pays in full for the stack that PyTorch records at each allocation.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from probe import WORK_TARGET, WORKLOAD, measure

from oomedic.config import Config
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import run_trial

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from engines.demo import vllm_variables  # noqa: E402
from support.card import simulated_cards  # noqa: E402

VLLM_TEST = "tests/long_prompts_test.py::test_long_prompts"


def vllm_seconds(folder: Path, config: Config, runner: Runner | None) -> float:
    before = sum(os.times()[2:4])
    if runner is None:
        command, environment = [*config.tests.command, VLLM_TEST], os.environ | config.tests.env
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    else:
        options = {"platform": None, "folder": folder / "trial", "deadline_seconds": 1200}
        meter = open_meter(runner)
        seen = run_trial(folder, config, [VLLM_TEST], runner=runner, meter=meter, **options)
        if seen.outcome != "passed" or seen.memory.incomplete:
            sys.exit(f"the trial was not measured: {seen.outcome} {seen.reason}")
    return sum(os.times()[2:4]) - before


def eager_seconds(folder: Path, config: Config, runner: Runner | None) -> float:
    return measure(folder, config, runner)["cpu"]


def main() -> int:
    workloads = {"vllm": vllm_seconds, "eager": eager_seconds}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=".venv-engines/bin/python", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=workloads)
    arguments = parser.parse_args()
    python, overheads = str(arguments.python.absolute()), {}
    with tempfile.TemporaryDirectory() as name, simulated_cards(Path(name, "cards")) as cards:
        folder = shutil.copytree(TESTS / "engines/sample-repository", Path(name, "project"))
        (folder / "test_work.py").write_text(WORKLOAD)
        variables = {"DEVICE": "cuda", "OMP_NUM_THREADS": "1"}
        variables |= cards.variables(python) | vllm_variables(python)
        tests = {"command": [python, "-m", "pytest"], "env": variables}
        config = Config.model_validate({"tests": tests})
        for label in [arguments.only] if arguments.only else workloads:
            ratios = []
            for _ in range(arguments.rounds):
                bare, probed = (workloads[label](folder, config, by) for by in (None, Runner()))
                ratios.append(probed / bare)
                print(f"{label:6} bare {bare:6.2f} s   probed {probed:6.2f} s", flush=True)
            overheads[label] = statistics.median(ratios) - 1
            print(f"{label:6} {overheads[label]:+.1%}, median of {len(ratios)} rounds")
    return int(overheads.get("vllm", 0) > WORK_TARGET)


if __name__ == "__main__":
    sys.exit(main())
