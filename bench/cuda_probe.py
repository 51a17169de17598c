"""The CUDA probe's overhead, on the simulated card.

    python bench/cuda_probe.py --python PYTHON_WITH_CUDA_TORCH [--rounds N]

The workload is bench/probe.py's. No kernel runs here, so it allocates as fast as Python can ask,
and nothing hides the probe's work: a real GPU should show less. The test's own work may take 10%
more CPU time.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from probe import WORK_TARGET, WORKLOAD, measure

from oomedic.config import Config
from oomedic_worker.investigation.runner import Runner

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.card import simulated_cards


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=".venv-engines/bin/python", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    python = str(arguments.python.absolute())
    with tempfile.TemporaryDirectory() as name, simulated_cards(Path(name, "cards")) as cards:
        folder = Path(name, "project")
        folder.mkdir()
        (folder / "test_work.py").write_text(WORKLOAD)
        variables = {"DEVICE": "cuda", "OMP_NUM_THREADS": "1", **cards.variables(python)}
        tests = {"command": [python, "-m", "pytest"], "env": variables}
        config = Config.model_validate({"tests": tests})
        rounds = [
            (measure(folder, config, None)["cpu"], measure(folder, config, Runner())["cpu"])
            for _ in range(arguments.rounds)
        ]
    for bare, probed in rounds:
        print(f"bare {bare:6.2f} s   probed {probed:6.2f} s   {probed / bare - 1:+.1%}")
    overhead = statistics.median(probed / bare for bare, probed in rounds) - 1
    print(f"overhead {overhead:+.1%}, median of {len(rounds)} rounds (at most {WORK_TARGET:.0%})")
    return int(overhead > WORK_TARGET)


if __name__ == "__main__":
    sys.exit(main())
