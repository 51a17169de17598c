"""Runs `find_knobs` over the tests of a checkout: the share resolved, crashes, and time.

    python bench/knobs.py CHECKOUT [--under tests] [--sample 400] [--show]

Without a checkout it writes a test file of the size of TensorRT-LLM's largest, and uses that.
It exits with 1 on a crash, or if the command takes 2 s or more for any of the slowest tests.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs import find_knobs
from oomedic.knobs._repository import Repository, is_test_module, python_files
from oomedic.knobs._trace.fixtures import tests_in
from oomedic.knobs._trace.frames import Trace
from oomedic.knobs.knob import Knobs
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

LIMIT_SECONDS = 2.0
# Chosen by text, not by the tracer, so that a test that it misreads still counts against it.
STARTS_ENGINE = re.compile(
    r"\b(LLM|vllm_runner|VllmRunner|RemoteOpenAIServer|popen_launch_server|sgl\.Engine)\("
)
CLASS = """
class TestModel{n}(Harness):
    config = KvCacheConfig(free_gpu_memory_fraction=0.8)

    def _make(self, **options):
        return LLM("model-{n}", kv_cache_config=self.config, **options)
"""
METHOD = """
    @pytest.mark.parametrize("graphs", [False, True])
    @pytest.mark.parametrize("overlap", [False, True])
    @pytest.mark.parametrize("backend", ["a", "b", "c"])
    @pytest.mark.parametrize("tp,pp", [(1, 1), (4, 1), (2, 2)], ids=["one", "tp4", "tp2pp2"])
    def test_variant_{n}(self, tp, pp, backend, overlap, graphs):
        options = dict(disable_overlap_scheduler=not overlap, attn_backend=backend)
        if graphs:
            options["cuda_graph_config"] = CudaGraphConfig(max_batch_size=64)
        with self._make(tensor_parallel_size=tp, pipeline_parallel_size=pp, **options) as llm:
            assert self.accuracy(llm) > 0.8
"""


def write_checkout(root: Path) -> None:
    header = "import pytest\nfrom tensorrt_llm import LLM\n"
    header += "from tensorrt_llm.llmapi import CudaGraphConfig, KvCacheConfig\n"
    header += "from harness import Harness\n"
    methods = "".join(METHOD.format(n=n) for n in range(10))
    (root / "test_models.py").write_text(
        header + "".join(CLASS.format(n=n) + methods for n in range(60))
    )


def list_tests(tree: Tree, under: str) -> list[NodeId]:
    found = []
    for path in filter(is_test_module, python_files(tree, under)):
        if STARTS_ENGINE.search(tree.read(path).decode(errors="replace")):
            try:
                repository = Repository(tree, Config(), NodeId(path, (), "test"))
            except InputError as error:
                print(f"unreadable: {error}")
                continue
            listed = tests_in(repository.test_source, Trace(repository))
            found += [NodeId(path, classes, name) for classes, name in listed]
    return found


def outcome(found: Knobs) -> str:
    """Judged by the fraction, which is the knob that a search starts from."""
    for knob in found.knobs:
        if knob.role == "fraction":
            return "fraction written" if knob.path else "fraction insertable"
    if any(re.search("fraction|utilization", each.name) for each in found.refusals):
        return "fraction refused"
    return "other knobs only" if found.knobs else "no engine found"


def command_seconds(root: Path, test: NodeId) -> float:
    command = [sys.executable, "-m", "oomedic_cli", "knobs", str(test), "--repo", str(root)]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(root: Path, arguments: argparse.Namespace) -> int:
    tests = list_tests(Tree(root), arguments.under)
    chosen = random.Random(0).sample(tests, min(arguments.sample, len(tests)))
    outcomes, seconds = Counter[str](), {}
    for test in sorted(chosen, key=str):
        start = time.process_time()
        try:
            found = find_knobs(Tree(root), Config(), test)
            seconds[test] = time.process_time() - start
            outcomes[outcome(found)] += 1
            if arguments.show:
                knobs = [f"{k.name}={k.value}@{k.line}" for k in found.knobs if k.path]
                refused = [f"{r.name} {r.path}:{r.line} {r.reason}" for r in found.refusals[:1]]
                print(f"{outcome(found)}: {test}", *knobs, *refused, sep=" | ")
        except Exception:
            outcomes["crashed"] += 1
            print(f"crashed: {test}\n{traceback.format_exc()}")
    print(f"{len(chosen)} of the {len(tests)} tests in files that start an engine")
    for name, count in outcomes.most_common():
        print(f"  {name:22}{count:6}  {count / len(chosen):.1%}")
    slowest = {t: command_seconds(root, t) for t in sorted(seconds, key=seconds.__getitem__)[-3:]}
    for test, wall in slowest.items():
        print(f"  {wall:.2f} s with process start ({seconds[test]:.2f} s of CPU warm)  {test}")
    return int(outcomes["crashed"] > 0 or max(slowest.values(), default=0) >= LIMIT_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?")
    parser.add_argument("--under", default=".", help="the folder of tests")
    parser.add_argument("--sample", type=int, help="how many tests to draw; all by default")
    parser.add_argument("--show", action="store_true", help="print every answer")
    arguments = parser.parse_args()
    arguments.sample = arguments.sample or (sys.maxsize if arguments.checkout else 10)
    if arguments.checkout:
        return measure(arguments.checkout, arguments)
    with tempfile.TemporaryDirectory() as folder:
        write_checkout(Path(folder))
        return measure(Path(folder), arguments)


if __name__ == "__main__":
    sys.exit(main())
