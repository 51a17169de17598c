"""The probe's overhead on a real PyTorch workload.

    python bench/probe.py [--python PYTHON_WITH_TORCH] [--gpu] [--rounds N]

A transformer trains and then runs inference, as a bare pytest and as a trial in turn. The test
times its own work, which may take 10% more. From the start to the finished record, the worker
and the test's processes together may take 15% more CPU time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.sizes import GIB
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import run_trial

WORK_TARGET, WHOLE_TARGET = 0.10, 0.15
TEST = "test_work.py::test_work"
WORKLOAD = """
import json, os, pathlib, time
import torch

def test_work():
    device = os.environ["DEVICE"]
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True, dropout=0.0)
    model = torch.nn.TransformerEncoder(layer, 4).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(64 if device == "cuda" else 4, 128, 512, device=device)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            return float(model(batch).mean())

    step()
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(500 if device == "cuda" else 8):
        step()
    seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    pathlib.Path("seconds.json").write_text(json.dumps(seconds))
"""


def measure(folder: Path, config: Config, runner: Runner | None) -> dict[str, float]:
    started, used = time.perf_counter(), sum(os.times()[:4])
    if runner is None:
        command, environment = [*config.tests.command, TEST], os.environ | config.tests.env
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"the workload needs torch and pytest:\n{done.stdout}{done.stderr}")
    else:
        options = {"platform": None, "folder": folder / "trial", "deadline_seconds": 1200}
        seen = run_trial(folder, config, [TEST], runner=runner, meter=open_meter(runner), **options)
        if seen.outcome != "passed" or not seen.memory.sites:
            raise InputError(f"the trial was not measured: {seen.outcome} {seen.reason}")
    whole = {"whole wall": time.perf_counter() - started, "whole cpu": sum(os.times()[:4]) - used}
    return {**json.loads((folder / "seconds.json").read_text()), **whole}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=os.environ.get("OOMEDIC_TEST_PYTHON", sys.executable))
    parser.add_argument("--gpu", action="store_true", help="the GPU meter, on a CUDA device")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    variables = {"DEVICE": "cuda" if arguments.gpu else "cpu", "OMP_NUM_THREADS": "1"}
    tests = {"command": [arguments.python, "-m", "pytest"], "env": variables}
    config = Config.model_validate({"tests": tests})
    runner = Runner() if arguments.gpu else Runner(memory_limit_bytes=8 * GIB)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_work.py").write_text(WORKLOAD)
        rounds = [
            (measure(folder, config, None), measure(folder, config, runner))
            for _ in range(arguments.rounds)
        ]
    overheads = {}
    labels = {
        "wall": "work, elapsed",
        "cpu": "work, CPU",
        "whole wall": "start to record, elapsed",
        "whole cpu": "start to record, CPU",
    }
    for key, label in labels.items():
        bare, probed = (statistics.median(pair[side][key] for pair in rounds) for side in (0, 1))
        overheads[key] = statistics.median(pair[1][key] / pair[0][key] for pair in rounds) - 1
        print(f"{label:26}bare {bare:6.2f} s   probed {probed:6.2f} s   {overheads[key]:+.1%}")
    clock = "wall" if arguments.gpu else "cpu"
    work, whole = overheads[clock], overheads[f"whole {clock}"]
    print(
        f"work {work:+.1%} (at most {WORK_TARGET:.0%}), start to record {whole:+.1%} "
        f"(at most {WHOLE_TARGET:.0%}), medians of {len(rounds)} rounds"
    )
    return int(work > WORK_TARGET or whole > WHOLE_TARGET)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
