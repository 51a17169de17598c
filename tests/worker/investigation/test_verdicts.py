"""Each verdict, reached with real git, real pytest processes and real OOMs."""

from oomedic.sizes import MIB
from support.pocket_project import (
    ENGINE,
    LOGPROBS,
    LONG,
    SAMPLER,
    SMALL,
    TESTS,
    WAIVES,
    purposes,
    states,
)

FRACTION = "free_gpu_memory_fraction"
MARKER = """

def pytest_runtest_setup(item):
    from pocketllm import gpu

    floor = item.get_closest_marker("skip_less_device_memory")
    if floor and floor.args[0] > gpu.capacity() / gpu.MIB:
        pytest.skip("the device is too small")
"""


def hold_more(project, mebibytes):
    held = f"self.recent = []\n        self.table = gpu.tensor({mebibytes} * gpu.MIB)"
    return project.change(SAMPLER, "self.recent = []", held)


def test_a_greedy_fraction_is_tuning(project):
    project.make_greedy()
    project.waive(LONG)
    result = project.investigate(LONG, good=project.green)
    assert (result.verdict, result.pull_request) == ("tuning", "ready")
    assert result.remedy.settings == {FRACTION: 0.8}
    assert [waiver.test for waiver in result.waivers.removed] == [LONG]
    assert {"leak": "excluded", "regression": "excluded"}.items() <= states(result).items()
    assert result.trial(result.green_trial).settings == {FRACTION: 0.8}
    patched = [t for t in result.trials if t.commit == result.commit and t.safe]
    assert [trial.settings for trial in patched[-2:]] == [{FRACTION: 0.8}] * 2


def test_a_waived_leak_gets_its_line_its_commit_and_a_revert(project):
    commit = project.make_leak()
    project.waive(LOGPROBS)
    result = project.investigate(LOGPROBS)
    assert result.culprit.commit == commit
    assert (result.verdict, result.pull_request) == ("leak", "draft")
    assert f"{SAMPLER}:14" in result.culprit.stack
    assert f"{SAMPLER}:14" in result.reason
    assert (result.fix.kind, result.trial(result.fix.trials[0]).settings) == ("revert", {})
    project.git("apply", str(project.out / "real-fix.patch"))
    assert project.git("diff", "--name-only", project.green) == ""


def test_a_leak_that_no_setting_can_hold_is_no_hardware_floor(project):
    project.make_leak()
    project.change(SAMPLER, "8 * gpu.MIB", "64 * gpu.MIB")
    project.append("tests/conftest.py", MARKER)
    result = project.investigate(LOGPROBS)
    assert (result.verdict, result.patch) == ("leak", None)
    assert f"{SAMPLER}:14" in result.culprit.stack


def test_a_cache_that_fills_is_no_leak(project):
    project.change(SAMPLER, "del self.recent[:-1]", "del self.recent[:-32]")
    project.change(TESTS, "def test_logprobs():\n", "def test_logprobs():\n    print()\n")
    assert project.investigate(LOGPROBS).verdict == "tuning"


def test_a_regression_is_bisected_to_its_commit(project):
    for number in range(6):
        project.append(ENGINE, f"BUILD = {number}\n")
        if number == 1:
            culprit = hold_more(project, 600)
    result = project.investigate(LONG, good=project.green)
    assert (result.verdict, result.pull_request) == ("regression", "draft")
    assert result.culprit.commit == culprit
    assert f"{SAMPLER}:11" in result.culprit.stack
    grown = result.shifts[0]
    assert abs(grown.after_bytes - grown.before_bytes - 600 * MIB) < MIB
    assert purposes(result).count("bisect") <= 2


def test_a_regression_is_seen_when_the_engine_does_not_print_its_pool(project):
    silent = project.change(
        "pocketllm/kv_cache.py", "\nLAYERS", "\nprint = lambda text: None\nLAYERS"
    )
    culprit = project.change(ENGINE, "1200 * MIB", "1400 * MIB")
    project.make_greedy()
    result = project.investigate(LONG, good=silent)
    assert (result.verdict, result.culprit.commit) == ("regression", culprit)


def test_a_regression_that_nothing_fits_is_no_hardware_floor(project):
    culprit = project.change(ENGINE, "1200 * MIB", "4200 * MIB")
    result = project.investigate(LONG, good=project.green)
    assert (result.verdict, result.patch, result.culprit.commit) == ("regression", None, culprit)


def test_a_model_that_never_fitted_is_a_hardware_floor(project):
    project.change(ENGINE, "1200 * MIB", "4200 * MIB")
    project.change(TESTS, "def test_long_context():\n", "def test_long_context():\n    print()\n")
    project.append("tests/conftest.py", MARKER)
    project.change(TESTS, "from pocketllm", "import pytest\n\nfrom pocketllm")
    project.change(
        TESTS, "def test_long", "@pytest.mark.skip_less_device_memory(2000)\ndef test_long"
    )
    project.waive(LONG)
    result = project.investigate(LONG)
    assert (result.verdict, result.pull_request) == ("hardware_floor", "ready")
    assert 4200 < result.changes[0].new < 4200 * 1.1
    assert result.trials[-1].outcome == "skipped"


def test_stranded_memory_that_expandable_segments_cure_is_fragmentation(project):
    project.change(
        "pocketllm/gpu.py",
        'MiB is free."',
        'MiB is free."\n        " Of the allocated memory 3.00 GiB is allocated by PyTorch, and'
        ' 600.00 MiB is reserved by PyTorch but unallocated."',
    )
    stranded = """import os
        if "expandable_segments:True" not in os.getenv("PYTORCH_CUDA_ALLOC_CONF", ""):
            self.stranded = gpu.tensor(600 * MIB)
        self.graphs ="""
    project.change(ENGINE, "self.graphs =", stranded)
    result = project.investigate(LONG)
    assert (result.verdict, result.pull_request) == ("fragmentation", "ready")
    assert result.remedy.settings == {}
    assert "expandable_segments:True" in result.patch


def test_a_test_that_is_safe_at_the_tip_is_only_unwaived(project):
    failed = hold_more(project, 600)
    project.waive(LONG)
    project.change(SAMPLER, "600 * gpu.MIB", "gpu.MIB")
    result = project.investigate(LONG, failed=failed)
    assert (result.verdict, result.pull_request) == ("already_fixed", "ready")
    assert [line for line in result.patch.splitlines() if line[:3] == "+++"] == [f"+++ b/{WAIVES}"]


def test_residue_is_narrowed_to_the_test_that_left_it(project):
    project.append(
        TESTS,
        """
        KEPT = []
        def test_keeps():
            KEPT.append(LLM("pocket-100m", kv_cache_config=KvCacheConfig(0.7)))
        def test_idle():
            pass
        """,
    )
    keeps, idle, gone = (f"test_generation.py::test_{name}" for name in ("keeps", "idle", "gone"))
    result = project.investigate(LONG, after=(SMALL, gone, keeps, idle))
    assert (result.verdict, result.patch, result.culprit.test) == ("residue", None, keeps)
    assert result.trial(result.failing_trial).tests == (keeps, LONG)


def test_three_passes_are_not_reproduced_and_keep_the_waiver(project):
    project.waive(LONG)
    result = project.investigate(LONG, after=(SMALL,))
    assert (result.verdict, result.patch) == ("not_reproduced", None)
    assert purposes(result).count("reproduce") == 3
    assert states(result)["residue"] == "excluded"


def test_a_setting_that_fits_but_fails_is_inconclusive(project):
    project.make_greedy()
    check = "assert llm.generate(8) and len(llm.kv_cache.layers[0]) > 290 << 20, 'too few tokens'\n"
    project.change(TESTS, "assert len(llm.generate(64)) == 64\n", check)
    result = project.investigate(LONG)
    assert (result.verdict, result.patch) == ("inconclusive", None)
    assert "failed with AssertionError" in result.reason
    assert "too few tokens" not in result.reason


def test_a_green_commit_that_cannot_run_leaves_only_a_draft(project):
    broken = project.change(ENGINE, "import time", "import time_of_day")
    project.change(ENGINE, "import time_of_day", "import time")
    project.make_greedy()
    result = project.investigate(LONG, good=broken)
    assert (result.verdict, result.pull_request) == ("inconclusive", "draft")
    assert states(result)["regression"] == "not_checked"


def test_other_readers_of_an_edited_value_are_run_and_can_stop_a_ready_patch(project):
    project.append(
        TESTS,
        """
        SHARED = KvCacheConfig(free_gpu_memory_fraction=0.95)
        def test_shared():
            with LLM("pocket-600m", kv_cache_config=SHARED, max_batch_size=32) as llm:
                llm.generate(32)
        def test_wants_a_large_pool():
            from pocketllm.kv_cache import KvCache
            assert len(KvCache(SHARED, 3 * 2**30).layers[0]) > 115 * 2**20
        """,
    )
    result = project.investigate("test_generation.py::test_shared")
    assert (result.verdict, result.pull_request) == ("inconclusive", "draft")
    assert "reaches test_generation.py::test_wants_a_large_pool, which failed" in result.reason


def test_another_platforms_settings_are_kept_if_they_are_safe_here(project):
    project.make_greedy()
    result = project.investigate(LONG, start={"settings": {FRACTION: 0.6}})
    assert (result.verdict, result.remedy.settings) == ("tuning", {FRACTION: 0.6})
