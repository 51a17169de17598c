"""Defects that one look at the fullest process, or at the passing run, would call tuning."""

from support.pocket_project import ENGINE, LOGPROBS, LONG, SAMPLER, TESTS, states

TABLE = "self.recent = []\n        self.table = gpu.tensor(600 * gpu.MIB)"


def test_a_leak_in_a_smaller_process_is_a_leak(project):
    project.append(
        "pocketllm/router.py",
        """
        from pocketllm import gpu
        seen = []
        for _ in range(64):
            with gpu.tensor(16 * gpu.MIB):
                seen.append(gpu.tensor(4 * gpu.MIB))
        """,
    )
    start = """import subprocess, sys
        command = [sys.executable, "-m", "pocketllm.router"]
        subprocess.run(command, cwd=__file__.rpartition("/pocketllm/")[0], check=True)
        tokens = []"""
    project.change(ENGINE, "tokens = []", start)
    project.make_greedy()
    result = project.investigate(LONG)
    assert (result.verdict, result.pull_request) == ("leak", "draft")
    assert "pocketllm/router.py:6" in result.culprit.stack


def test_a_leak_that_a_smaller_batch_takes_under_the_noise_floor_is_a_leak(project):
    project.append(
        "tests/test_training.py",
        """
        from pocketllm import gpu
        def test_steps():
            batch_size = 64
            losses = []
            for _ in range(64):
                with gpu.tensor(batch_size * 64_000 * 1024):
                    losses.append(gpu.tensor(batch_size * 19 * 1024))
        """,
    )
    project.change(".oomedic.toml", "tensorrt-llm", "pytorch")
    result = project.investigate("test_training.py::test_steps")
    assert (result.verdict, result.remedy.settings) == ("leak", {"batch_size": 32})


def test_a_pool_that_is_sized_larger_than_before_is_no_tuning(project):
    project.change("pocketllm/kv_cache.py", "- profiled_peak)", "- profiled_peak + 500 * 2**20)")
    result = project.investigate(LOGPROBS, good=project.green)
    assert (result.verdict, result.pull_request) == ("inconclusive", "draft")
    assert "the way the pool is sized has changed" in result.reason


def test_a_pool_whose_setting_was_not_found_is_no_hardware_floor(project):
    project.append(TESTS, "def test_default():\n    eval('LLM')('pocket-600m').generate(8)\n")
    result = project.investigate("test_generation.py::test_default")
    assert (result.verdict, result.patch) == ("inconclusive", None)
    assert states(result)["fit"] == "not_checked"


def test_a_regression_in_one_parameter_is_compared_with_that_parameter(project):
    green = project.append(
        TESTS,
        """
        import pytest
        @pytest.mark.parametrize("model", ["pocket-100m", "pocket-600m"])
        def test_models(model):
            cache = KvCacheConfig(free_gpu_memory_fraction=0.8)
            with LLM(model, kv_cache_config=cache, max_batch_size=32) as llm:
                llm.generate(16)
        """,
    )
    table = 'self.table = gpu.tensor(500 * MIB if "100m" in model else MIB)\n        self.graphs ='
    culprit = project.change(ENGINE, "self.graphs =", table)
    result = project.investigate("test_generation.py::test_models", good=green)
    assert (result.verdict, result.culprit.commit) == ("regression", culprit)
    assert result.trial(result.green_trial).tests == (
        "test_generation.py::test_models[pocket-100m]",
    )


def test_bisection_follows_a_merge_into_its_branch(project):
    project.git("checkout", "-b", "topic")
    project.append(ENGINE, "BUILD = 1\n")
    culprit = project.change(SAMPLER, "self.recent = []", TABLE)
    project.append(ENGINE, "BUILD = 2\n")
    project.git("checkout", "-")
    project.git("merge", "--no-ff", "--message", "Merge the topic", "topic")
    result = project.investigate(LONG, good=project.green)
    assert (result.verdict, result.culprit.commit) == ("regression", culprit)


def test_a_regression_is_found_behind_a_rename_in_a_partial_clone_with_no_green_commit(project):
    culprit = project.change(SAMPLER, "self.recent = []", TABLE)
    project.git("mv", TESTS, "tests/test_moved.py")
    project.change("tests/test_moved.py", "def test_long_context", "def test_renamed")
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--filter=blob:none", f"file://{project.path}", "../partial")
    project.path = project.path.with_name("partial")
    result = project.investigate("test_moved.py::test_renamed")
    assert (result.verdict, result.culprit.commit) == ("regression", culprit)
    assert (result.trial(result.green_trial).tests, result.fix.kind) == ((LONG,), "revert")
