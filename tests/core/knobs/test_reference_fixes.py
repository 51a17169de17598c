"""The edits of five published TensorRT-LLM fixes, on tests written here in their shapes."""

import textwrap

from oomedic.knobs import find_knobs, set_knobs, set_memory_floor
from oomedic.sizes import MIB
from support.knob_repository import at, changed_lines, write

FILE = "accuracy/test_models.py"
PATH = f"tests/integration/defs/{FILE}"
IMPORTS = """\
import pytest

from tensorrt_llm import LLM
from tensorrt_llm.llmapi import CudaGraphConfig, KvCacheConfig

from ..conftest import get_sm_version, parametrize_with_ids
from .accuracy_core import Harness, Quiz

"""


def checkout(root, source, imports=IMPORTS):
    return write(root, {PATH: imports + textwrap.dedent(source)})


def test_a_token_limit_goes_to_the_failing_parameter_though_the_fraction_is_refused(tmp_path):
    tree = checkout(
        tmp_path,
        """
        class TestSparse(Harness):
            @pytest.mark.parametrize("tp,wide", [(8, False), (8, True)],
                                     ids=["latency", "throughput"])
            def test_fp4(self, tp, wide):
                share = 0.65 if get_sm_version() >= 100 else 0.75
                with LLM(self.PATH, max_num_tokens=4096, enable_attention_dp=wide,
                         kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=share)) as llm:
                    Quiz().evaluate(llm)
        """,
    )
    test = at(tree, f"{FILE}::TestSparse::test_fp4[throughput]")
    found = find_knobs(*test)
    (refusal,) = found.refusals
    assert (refusal.name, refusal.path, refusal.line) == ("free_gpu_memory_fraction", PATH, 14)
    limit = next(knob for knob in found.knobs if knob.name == "TRTLLM_DEEP_EP_TOKEN_LIMIT")
    assert (limit.value, limit.path, limit.role) == (4096, None, "limit")

    set_knobs(*test, {"TRTLLM_DEEP_EP_TOKEN_LIMIT": 256})
    assert changed_lines(tree) == [
        "-    def test_fp4(self, tp, wide):",
        "+    def test_fp4(self, tp, wide, monkeypatch):",
        "+        if wide:",
        '+            monkeypatch.setenv("TRTLLM_DEEP_EP_TOKEN_LIMIT", "256")',
    ]


def test_the_fraction_and_both_batch_sizes_change_in_one_method_only(tmp_path):
    method = """
            @parametrize_with_ids("overlap", [False, True])
            @pytest.mark.parametrize("tp", [1, 4], ids=["tp1", "tp4"])
            def test_{}(self, tp, overlap):
                cache = KvCacheConfig(free_gpu_memory_fraction=0.8,
                                      enable_block_reuse=False)
                options = dict(disable_overlap_scheduler=not overlap,
                               cuda_graph_config=CudaGraphConfig(
                                   enable_padding=True, max_batch_size=256))
                with LLM(self.PATH,
                         max_batch_size=256,
                         kv_cache_config=cache,
                         **options) as llm:
                    Quiz().evaluate(llm, max_batch_size=256)
    """
    tree = checkout(
        tmp_path,
        "\n        class TestHybrid(Harness):" + method.format("fp8") + method.format("bf16"),
    )
    test = f"{FILE}::TestHybrid::test_bf16"
    changes = set_knobs(
        *at(tree, f"{test}[tp4-overlap=True]"),
        {"free_gpu_memory_fraction": 0.75, "max_batch_size": 128},
    )
    assert [(change.name, change.old, change.new, change.line) for change in changes] == [
        ("free_gpu_memory_fraction", 0.8, 0.75, 28),
        ("max_batch_size", 256, 128, 34),
        ("cuda_graph_config.max_batch_size", 256, 128, 32),
    ]
    assert len(changed_lines(tree)) == 6
    others = ("tp1-overlap=False", "tp1-overlap=True", "tp4-overlap=False")
    assert {change.readers for change in changes} == {tuple(f"{test}[{id}]" for id in others)}


def test_one_fraction_is_changed_and_one_inserted_with_its_import(tmp_path):
    tree = checkout(
        tmp_path,
        """
        class TestQuantized(Harness):
            def test_int4(self):
                with LLM(self.PATH,
                         kv_cache_config=dict(free_gpu_memory_fraction=0.75)) as llm:
                    Quiz().evaluate(llm)

            def test_int8(self):
                with LLM(self.PATH,
                         tensor_parallel_size=2,
                         max_batch_size=32) as llm:
                    Quiz().evaluate(llm)
        """,
        IMPORTS.replace("KvCacheConfig", "MoeConfig"),
    )
    for name, fraction in (("int4", 0.6), ("int8", 0.5)):
        test = at(tree, f"{FILE}::TestQuantized::test_{name}")
        set_knobs(*test, {"free_gpu_memory_fraction": fraction})
    assert [line for line in changed_lines(tree) if line[0] == "+"] == [
        "+from tensorrt_llm.llmapi import CudaGraphConfig, KvCacheConfig, MoeConfig",
        "+                 kv_cache_config=dict(free_gpu_memory_fraction=0.6)) as llm:",
        "+                 max_batch_size=32,",
        "+                 kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=0.5)) as llm:",
    ]


def test_the_marker_rises_on_one_of_three_tests_that_share_a_helper(tmp_path):
    method = """
            @pytest.mark.skip_less_device_memory(80000)
            def test_{0}(self):
                self._run("{0}")
    """
    helper = """
        class TestDraft(Harness):
            def _run(self, kind):
                with LLM(kind, kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=0.9)) as llm:
                    Quiz().evaluate(llm)
    """
    tree = checkout(tmp_path, helper + "".join(map(method.format, ("fp8", "bf16", "fp4"))))
    change = set_memory_floor(*at(tree, f"{FILE}::TestDraft::test_bf16"), 81559 * MIB)
    assert (change.old, change.new, change.line) == (80000, 82000, 19)
    assert changed_lines(tree) == [
        "-    @pytest.mark.skip_less_device_memory(80000)",
        "+    @pytest.mark.skip_less_device_memory(82000)",
    ]


def test_a_class_attribute_behind_a_helper_changes_and_its_other_reader_is_named(tmp_path):
    tree = checkout(
        tmp_path,
        """
        class TestVision(Harness):
            MAX_BATCH_SIZE = 32
            cache = KvCacheConfig(free_gpu_memory_fraction=0.6)

            def _make_llm(self, path):
                return LLM(path, max_batch_size=self.MAX_BATCH_SIZE, kv_cache_config=self.cache)

            def test_auto(self):
                with self._make_llm(self.PATH) as llm:
                    Quiz().evaluate(llm)

            def test_fp8(self):
                with self._make_llm(self.FP8_PATH) as llm:
                    Quiz().evaluate(llm)

        class TestOtherVision(Harness):
            cache = KvCacheConfig(free_gpu_memory_fraction=0.6)

            def test_auto(self):
                Quiz().evaluate(LLM(self.PATH, kv_cache_config=self.cache))
        """,
    )
    test = at(tree, f"{FILE}::TestVision::test_auto")
    (change,) = set_knobs(*test, {"free_gpu_memory_fraction": 0.4})
    assert (change.line, change.readers) == (12, (f"{FILE}::TestVision::test_fp8",))
    assert len(changed_lines(tree)) == 2
