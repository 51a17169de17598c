"""Whole investigations."""

import pytest

from oomedic_worker.investigation.meters import stalls
from support.trials import commit_all

pytestmark = pytest.mark.gpu


def repair(project, name, *, runner=None, after=()):
    for library in ("libcst", "ruamel.yaml", "jinja2"):
        pytest.importorskip(library, reason=f"a whole investigation needs {library}")
    from oomedic.records.job import Job
    from oomedic_worker.investigation.investigate import investigate

    commit_all(project.path)
    config = project.config().model_copy(update={"engine": "vllm"})
    job = Job(test=f"test_it.py::{name}", config=config, after=after)
    return investigate(job, project.path, project.folder, runner or project.gpu.runner)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("test_leak", "leak", "gpu_memory_utilization=0.8)"),
        ("test_child", "tuning", '"0.85"'),
    ],
)
def test_each_cause_gets_its_verdict_and_patch(project, name, verdict, words):
    result = repair(project, name)
    assert (result.verdict, result.meter) == (verdict, "gpu"), result.reason
    assert words in result.patch


def test_the_patch_for_fragmentation_works_after_an_earlier_cuda_test(project):
    result = repair(project, "test_fragmentation", after=("test_it.py::test_small",))
    assert (result.verdict, result.pull_request) == ("fragmentation", "ready"), result.reason
    replays = [trial for trial in result.trials if len(trial.tests) == 2]
    assert replays[-1].outcome == "passed"


def test_a_card_that_another_holds_is_residue(project, neighbour):
    runner = project.gpu.runner.model_copy(update={"idle_wait_seconds": 0})
    result = repair(project, "test_crowded", runner=runner)
    assert (result.verdict, result.patch) == ("residue", None), result.reason


def test_a_test_that_the_probe_would_hang_is_measured_without_polling(project, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 5)
    project.add("""
    def test_it():
        free_during_a_host_callback()
        LLM(0.3, gpu_memory_utilization=0.95).generate(scratch=0.11)
    """)
    result = repair(project, "test_it")
    assert (result.verdict, result.pull_request) == ("tuning", "ready"), result.reason
    assert all("made it hang" in trial.memory.limits[0] for trial in result.trials)
