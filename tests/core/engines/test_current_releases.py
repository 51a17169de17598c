"""The start-up lines and frames of each engine's current release."""

import pytest

from oomedic.config import Config, parse_config
from oomedic.config.pool import Pool
from oomedic.engines import likeliest_engine
from oomedic.errors import InputError
from oomedic.memory.engine_lines import read_engine_lines
from oomedic.memory.pool_frames import is_cache, is_pool
from oomedic.memory.record import Frame, MemoryRecord
from oomedic.records.trial import Observation
from oomedic.search import Reading, Readings
from oomedic.sizes import GIB, MIB

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB."
VLLM_START = (
    "Initializing a V1 LLM engine (v0.35.0) with config: model='m'",
    "Model loading took 4.00 GiB memory and 1.0 seconds",
    "Available KV cache memory: 70.00 GiB",
)
VLLM_EXTENDS = ("GPU KV cache size: 9,000 tokens, ", "Extended KV cache to 141 blocks (62.50 GiB).")


def test_vllms_extensible_pool_is_what_was_committed():
    report = read_engine_lines([*VLLM_START, *VLLM_EXTENDS])
    assert (report.pool_bytes, report.sizes_itself) == (62.5 * GIB, True)


def test_a_fraction_keeps_vllm_from_sizing_itself():
    given = "non-default args: {'gpu_memory_utilization': 0.9}"
    assert not read_engine_lines([given, *VLLM_START, *VLLM_EXTENDS]).sizes_itself


def test_vllms_estimate_is_no_pool_if_the_warm_up_runs_out():
    report = read_engine_lines([*VLLM_START, OOM])
    assert (report.pool_bytes, report.planned_pool_bytes) == (None, 70 * GIB)


@pytest.mark.parametrize("how", ["Auto", "Explicitly"])
def test_reads_vllms_pool_on_the_cpu(how):
    line = f"{how} set (3.50/23.54) GiB for KV cache on node 0."
    report = read_engine_lines([VLLM_START[0], line, "CPU KV cache size: 900 tokens, "])
    assert report.pool_bytes == 3.5 * GIB


@pytest.mark.parametrize("prefix", ["DP{}", "PP{}", "DP{} TP0", "DP{} ATTN_CP0 TP0 PID7"])
def test_sglangs_processes_do_not_add_up(prefix):
    line = "[2031-01-02 03:04:05 %s] KV Cache is allocated. #tokens: 9, KV size: 50.00 GB"
    assert read_engine_lines(line % prefix.format(n) for n in (0, 1)).pool_bytes == 50 * GIB


@pytest.mark.parametrize(
    ("name", "value", "before", "after", "status"),
    [
        ("max_seq_len", 4096, 8193, 4097, "safe"),
        ("max_seq_len", 4096, None, 4100, "safe"),
        ("chunked_prefill_size", 4096, 1024, 512, "safe"),
        ("chunked_prefill_size", 4096, 1024, 1024, "blocked"),
        ("max_seq_len", 4096, None, 8193, "blocked"),
        ("mem_fraction_static", 0.85, None, 0.9, "blocked"),
    ],
)
def test_an_echo_may_be_derived_from_the_edit(name, value, before, after, status):
    readings = Readings(lambda _: Reading("passed", GIB, echoed={name: after}), 80 * GIB, MIB)
    readings.note({}, Reading("oom", echoed={name: before} if before else {}))
    assert readings.judge({name: value}).status == status


def stack(place):
    path, function = place.split(":")
    return [Frame(path="torch/x.py", line=1), Frame(path=path, line=1, function=function)]


@pytest.mark.parametrize(
    ("place", "pool", "cache"),
    [
        ("vllm/v1/worker/gpu_model_runner.py:_allocate_kv_cache_tensors", True, False),
        ("vllm/v1/worker/utils.py:allocate_kv_cache", True, False),
        ("vllm/v1/worker/gpu/model_runner.py:execute_model", False, False),
        ("python/sglang/srt/mem_cache/memory_pool.py:__init__", True, False),
        ("src/transformers/cache_utils.py:DynamicLayer.update", True, True),
        (
            "transformers/generation/continuous_batching/input_outputs.py:_setup_static_tensors",
            True,
            False,
        ),
        ("my_transformers/cache_utils.py:update", False, False),
        ("own/blocks.py:build", True, False),
        ("own/blocks.py:step", False, False),
        ("own/history.py:append", True, True),
    ],
)
def test_frames_tell_pools_and_caches(place, pool, cache):
    declared = Pool(frames=("own/blocks.py:build",), caches=("own/history.py",))
    assert (is_pool(stack(place), declared), is_cache(stack(place), declared)) == (pool, cache)


def test_a_repository_declares_its_pools_line():
    config = parse_config(b"[pool]\nline = 'blocks take (?P<size>[\\d.,]+) (?P<unit>\\w+)'")
    lines = ["blocks take 1,024 MiB\r\n", "blocks take 3 apples", "\x1b[1mblocks take 0.5 GiB"]
    assert read_engine_lines(lines, config.pool).pool_bytes == GIB


@pytest.mark.parametrize("text", ["line = 'no group'", "line = '('", "frames = ['*']"])
def test_a_declaration_that_cannot_serve_is_refused(text):
    with pytest.raises(InputError, match="pool"):
        parse_config(f"[pool]\n{text}".encode())


def test_a_serving_engine_outranks_the_libraries():
    texts = ["import torch", "import transformers", "import transformers"]
    assert likeliest_engine(texts) == "transformers"
    assert likeliest_engine([*texts, "'--mem-fraction-static'"]) == "sglang"


def test_a_stored_config_is_read_back():
    assert Config.model_validate_json(Config().model_dump_json()) == Config()


def test_vllm_tells_its_step_and_that_it_has_no_pool_yet():
    config = VLLM_START[0] + ", compilation_config={'compile_ranges_endpoints': [32, 16384], "
    report = read_engine_lines([config, VLLM_START[1], OOM])
    assert (report.settings, report.awaits_pool) == ({"max_num_batched_tokens": 16384}, True)
    assert not read_engine_lines([*VLLM_START, *VLLM_EXTENDS]).awaits_pool
    memory = MemoryRecord(meter="gpu", capacity_bytes=80 * GIB, peak_bytes=70 * GIB, engine=report)
    assert Reading.of(Observation(outcome="oom", seconds=1, memory=memory)).before_pool
