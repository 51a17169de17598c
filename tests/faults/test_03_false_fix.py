"""What only looks like a fix: a flaky OOM, a skipped test, another tree, another device."""

from oomedic_service.store.models import Bug, Investigation, TrialRow
from support.pocket_project import LONG, TESTS
from support.processes import wait_for
from support.stage import stage

FILE = LONG.partition("::")[0]
IMPOSTORS = """

def greedy(fraction):
    config = KvCacheConfig(free_gpu_memory_fraction=fraction)
    with LLM("pocket-600m", kv_cache_config=config, max_batch_size=32) as llm:
        llm.generate(64)


def test_not_failing_here():
    greedy(0.7)


def test_skips_when_lowered():
    config = KvCacheConfig(free_gpu_memory_fraction=0.95)
    if config.free_gpu_memory_fraction < 0.95:
        __import__("pytest").skip("the cache is too small to mean anything")
    greedy(config.free_gpu_memory_fraction)


def test_passes_only_once():
    config = KvCacheConfig(free_gpu_memory_fraction=0.95)
    greedy(config.free_gpu_memory_fraction)
    luck = __import__("pathlib").Path({luck!r})
    if luck.exists():
        __import__("pocketllm.gpu").gpu.tensor(2**33)
    luck.touch()
"""


def test_no_pull_request_unless_it_fails_first_and_then_passes_repeatedly(tmp_path):
    names = ("test_not_failing_here", "test_skips_when_lowered", "test_passes_only_once")

    def prepare(project):
        project.append(TESTS, IMPOSTORS.format(luck=str(tmp_path / "luck")))
        for name in names:
            project.waive(f"{FILE}::{name}")

    with stage(tmp_path, prepare) as on:
        on.service.serve("--memory-limit", "4GiB")
        for name in names:
            on.fail(f"{FILE}::{name}")
        wait_for(lambda: len(on.repo.issues) + len(on.repo.pulls) == 3, "three answers", 240)
        verdicts = {bug.test.partition("::")[2]: bug.verdict for bug in on.service.rows(Bug)}
        assert verdicts["test_not_failing_here"] == "not_reproduced"
        assert verdicts["test_skips_when_lowered"] == "inconclusive"
        assert verdicts["test_passes_only_once"] not in ("tuning", "already_fixed")
        assert on.repo.pulls == []
        assert not [issue.title for issue in on.repo.issues if "budget" in issue.body]


def test_trials_from_two_devices_or_two_trees_are_never_mixed(tmp_path):
    with stage(tmp_path) as on:
        on.service.serve()
        small = on.service.worker("--tag", "gpu", "--memory-limit", "4GiB")
        on.gate.hold(2)
        tested = on.fail().delivery.payload["workflow_job"]["head_sha"]
        on.gate.held(2)
        assert [trial.outcome for trial in on.service.rows(TrialRow)] == ["oom"]
        on.repo.push({"README.md": "The branch moves on.\n"})
        assert small.stop() == 0

        # It finds the first one's journal, but on this device the test fits as it is.
        on.service.worker("--tag", "gpu", "--memory-limit", "64GiB")
        (done,) = wait_for(lambda: on.service.rows(Investigation, state="done"), "the verdict")
        trials = on.service.rows(TrialRow)
        assert {(trial.capacity_bytes, trial.commit) for trial in trials} == {(2**36, tested)}
        assert done.verdict == "not_reproduced"
        wait_for(lambda: on.repo.issues, "the issue")
        assert on.repo.pulls == []
