"""The leak rule and the search for holders, on real PyTorch and transformers."""

import pytest

from oomedic.diagnosis.leak import find_leak
from oomedic.records.trial import Trial
from oomedic.sizes import MIB
from oomedic_worker.investigation.runner import Runner
from support.trials import Project
from support.workloads import NOISE_FLOOR, ONE_THREAD, run_workload

pytestmark = [pytest.mark.models, pytest.mark.timeout(1200)]

KEEPERS = """
import gc
import torch

class Batch:
    def __init__(self, features):
        self.features = features
        self.on_done = self.__repr__

class Trainer:
    def __init__(self):
        self.model, self.history = torch.nn.Sequential(torch.nn.Linear(64, 4096)), []

    def fit(self, keep):
        for _ in range(200):
            keep(self, self.model(torch.randn(1024, 64)))

def test_graph():
    Trainer().fit(lambda trainer, features: trainer.history.append(features.square().mean()))

@torch.no_grad()
def test_view():
    Trainer().fit(lambda trainer, features: trainer.history.append(features[:, 0]))

@torch.no_grad()
def test_cycle():
    gc.collect()
    Trainer().fit(lambda trainer, features: Batch(features))
"""


def judge(seen):
    trial = Trial(**dict(seen), number=1, purpose="reproduce", commit="a", tests=())
    return find_leak([trial], NOISE_FLOOR)


def test_stock_generation_is_no_leak_and_its_cache_is_pool(tmp_path, python):
    seen = run_workload(tmp_path, python, "generation")
    assert judge(seen).state == "excluded"
    # Keys and values: three layers, 96 prompts, 47 tokens, 128 floats.
    assert seen.memory.pool_bytes == pytest.approx(2 * 3 * 96 * 47 * 128 * 4, rel=0.25)


def test_training_is_no_leak(tmp_path, python):
    assert judge(run_workload(tmp_path, python, "training")).state == "excluded"


def test_a_leak_that_an_evaluation_follows_is_found(tmp_path, python):
    leak = judge(run_workload(tmp_path, python, "leak_of_each_steps_logits_before_an_evaluation"))
    assert leak.state == "found"
    assert leak.grown_bytes == pytest.approx(16 * MIB, rel=0.15)
    assert "train" in {frame.function for frame in leak.shifts[0].stack}


@pytest.mark.parametrize(
    ("name", "holder", "how"),
    [
        ("graph", "`Trainer.history`", "autograd graph"),
        ("view", "`Trainer.history`", "a view"),
        ("cycle", "`Batch.on_done`", "a reference cycle"),
    ],
)
def test_a_leak_that_ran_out_has_its_holder_and_its_refused_line(
    tmp_path, python, name, holder, how
):
    project = Project(tmp_path, KEEPERS)
    config = project.config(python=python, env=ONE_THREAD)
    seen = project.run(f"test_{name}", config=config, runner=Runner(memory_limit_bytes=512 * MIB))
    leak = judge(seen)
    assert (seen.outcome, leak.state) == ("oom", "found")
    assert leak.held_by[:1] == (holder,), (seen.memory.holders, seen.memory.limits)
    assert how in leak.held_by[1]
    assert "fit" in {frame.function for frame in seen.memory.refused_stack}
