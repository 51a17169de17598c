import pytest

from support.trials import commit_all

pytestmark = pytest.mark.gpu


def repair(project, runner, name):
    for library in ("libcst", "ruamel.yaml", "jinja2"):
        pytest.importorskip(library, reason=f"a whole investigation needs {library}")
    from oomedic.records.job import Job
    from oomedic_worker.investigation.investigate import investigate

    commit_all(project.path)
    config = project.config().model_copy(update={"engine": "vllm"})
    job = Job(test=f"test_it.py::{name}", config=config)
    return investigate(job, project.path, project.folder, runner)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("test_greedy", "tuning", "gpu_memory_utilization=0.85"),
        ("test_leak", "leak", "gpu_memory_utilization=0.8)"),
        ("test_fragmentation", "fragmentation", "expandable_segments:True"),
        ("test_child", "tuning", '"0.85"'),
    ],
)
def test_each_cause_gets_its_verdict_and_patch(runner, project, name, verdict, words):
    result = repair(project, runner, name)
    assert (result.verdict, result.meter) == (verdict, "gpu"), result.reason
    assert words in result.patch


def test_a_card_that_another_holds_is_residue(runner, project, neighbour):
    result = repair(project, runner.model_copy(update={"idle_wait_seconds": 0}), "test_crowded")
    assert (result.verdict, result.patch) == ("residue", None), result.reason
