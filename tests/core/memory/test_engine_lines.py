import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.memory.engine import EngineReport
from oomedic.memory.engine_lines import read_engine_lines
from oomedic.sizes import GIB

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB."
SHORTENED = "Attention window size 8192 exceeds upper bound {0}. Reducing to {0}."
TEMPORARY = ", , tmp kv_mem 2.00 GiB"


def read(*lines):
    """The figures that were printed, with sizes in GiB."""
    report = read_engine_lines(lines).model_dump(exclude_defaults=True)
    return {
        name.removesuffix("_bytes"): round(value / GIB, 2) if name.endswith("_bytes") else value
        for name, value in report.items()
    }


def allocated(gib, tokens):
    return f"[MemUsageChange] Allocated {gib:.2f} GiB for max tokens in paged KV cache ({tokens})."


def peak(gib, pool, rank=0, temporary=TEMPORARY):
    return (
        f"[TRT-LLM] [RANK {rank}] [I] Peak memory during memory usage profiling (torch + "
        f"non-torch): {gib:.2f} GiB, available KV cache memory when calculating max tokens: "
        f"{pool:.2f} GiB, fraction is set 0.800000011920929, kv size is 9. device total memory "
        f"80.00 GiB{temporary}"
    )


PROFILING = (
    "\x1b[32m[TRT-LLM] [I] Use 20.00 GB for model weights.\x1b[0m\r\n",
    "[TRT-LLM] [I] max_seq_len=8192, max_num_requests=64, max_num_tokens=4096, max_batch_size=64",
    allocated(2, 100),
    SHORTENED.format(100),
    "Memory dynamically allocated during inference in memory usage profiling: 3.00 GiB",
    "Memory used outside torch (e.g., NCCL and CUDA graphs) in memory usage profiling: 7.00 GiB",
)


@pytest.mark.parametrize(
    ("temporary", "final"),
    [
        (TEMPORARY, allocated(40, 2000)),
        (", temporary kv cache memory during profiling 2.00 GiB", "device quota set to 40.0GiB"),
    ],
)
def test_tensorrt_llm_tells_the_final_pool_from_the_temporary(temporary, final):
    report = read(*PROFILING, peak(32, 40, temporary=temporary), final)
    assert report.pop("pool_tokens", 2000) == 2000
    assert report == {
        "engine": "tensorrt-llm",
        "weights": 20,
        "activations": 3,
        "non_torch": 7,
        "profiled": 30,
        "pool": 40,
        "planned_pool": 40,
        "settings": {
            "free_gpu_memory_fraction": 0.8,
            "max_seq_len": 8192,
            "max_num_tokens": 4096,
            "max_batch_size": 64,
        },
    }


def test_a_pool_smaller_than_the_temporary_one_shortens_the_length():
    report = read(*PROFILING, peak(78, 1), allocated(1, 50), SHORTENED.format(50))
    assert (report["pool"], report["shortened_length"]) == (1, 50)


@pytest.mark.parametrize("profiled", [(), (peak(32, 40),)])
def test_a_start_that_fails_early_has_no_pool(profiled):
    assert not {"pool", "pool_tokens", "shortened_length"} & read(*PROFILING, *profiled, OOM).keys()


def test_without_profiling_the_first_pool_is_final():
    assert read(PROFILING[0], allocated(9, 100), allocated(9, 100))["pool"] == 9


def test_the_fullest_rank_counts():
    report = read(peak(30, 42, 0), peak(36, 37, 1), peak(31, 41, 2), allocated(37, 9))
    assert (report["profiled"], report["planned_pool"], report["pool"]) == (34, 37, 37)


def test_of_several_engines_the_largest_counts():
    def engine(weights, pool, fraction):
        return (
            f"INFO non-default args: {{'gpu_memory_utilization': {fraction}, 'max_num_seqs': 8}}",
            f"(Worker_TP0 pid=1) INFO Model loading took {weights} GiB memory and 2.0 seconds",
            f"(Worker_TP1 pid=2) INFO Model loading took {weights} GiB memory and 2.0 seconds",
            f"(Worker_TP0 pid=1) INFO Available KV cache memory: {pool} GiB",
            f"(EngineCore pid=3) INFO GPU KV cache size: {pool},000 tokens",
        )

    report = read(*engine(20, 5, 0.3), *engine(10, 50, 0.8), *engine(1, 30, 0.4))
    assert (report["weights"], report["pool"], report["pool_tokens"]) == (10, 50, 50_000)
    assert report["settings"] == {"gpu_memory_utilization": 0.8, "max_num_seqs": 8}


@pytest.mark.parametrize(
    "breakdown",
    [
        "Actual usage is 10.0 GiB for weight, 2.0 GiB for peak activation, 1.0 GiB for non-torch "
        "memory, and -0.5 GiB for CUDAGraph memory. Current kv cache memory in use is 50.0 GiB.",
        "Actual usage is 11.0 GiB for consumed memory (weights + non-torch), 2.0 GiB for peak "
        "activation, and 0.5 GiB for CUDAGraph memory. Current kv cache memory in use is 50.0 GiB.",
        "model weights take 10.00GiB; non_torch_memory takes 1.00GiB; PyTorch activation peak "
        "memory takes 2.00GiB; the rest of the memory reserved for KV Cache is 50.00GiB.",
        "Memory profiling results: total_gpu_memory=70.00GiB peak_torch_memory=12.00GiB "
        "non_torch_memory=1.00GiB kv_cache_size=50.00GiB gpu_memory_utilization=0.90",
    ],
)
def test_reads_each_of_vllms_breakdowns(breakdown):
    report = read("Loading model weights took 10.0000 GB", breakdown)
    names = ("weights", "activations", "non_torch", "profiled", "pool")
    assert [report[name] for name in names] == [10, 2, 1, 13, 50]


@pytest.mark.parametrize("size", [-3, 1])
def test_a_starved_pool_was_only_planned(size):
    refusal = "ValueError: No available memory for the cache blocks."
    report = read(f"Available KV cache memory: {size}.00 GiB", refusal)
    assert report == {"engine": "vllm", "planned_pool": size}


def test_sglang_adds_up_a_rank_and_not_the_ranks():
    lines = (
        "Load weight end. type=Target, avail mem=50.00 GB, mem usage=28.00 GB.",
        "KV Cache is allocated. #tokens: 900, K size: 15.00 GB, V size: 15.00 GB",
        "Capture cuda graph end. Time elapsed: 2.00 s. mem usage=1.00 GB. avail mem=9.00 GB.",
        "Load weight end. type=Draft, avail mem=7.00 GB, mem usage=2.00 GB.",
        "KV Cache is allocated. #tokens: 900, KV size: 1.00 GB",
        "Capture draft CUDA graph end. elapsed=1.00 s, mem usage=0.50 GB, avail mem=5.00 GB.",
        "max_total_num_tokens=900, max_running_requests=48, context_len=4096",
    )
    ranks = (f"[2031-01-02 03:04:05 TP{rank}] {line}" for line in lines for rank in (0, 1))
    assert read(
        "server_args=ServerArgs(mem_fraction_static=0.75, max_total_tokens=None)", *ranks
    ) == {
        "engine": "sglang",
        "weights": 30,
        "graphs": 1.5,
        "pool": 31,
        "pool_tokens": 900,
        "shortened_length": 900,
        "settings": {"mem_fraction_static": 0.75, "max_running_requests": 48},
    }


def test_other_output_says_nothing():
    assert (
        read_engine_lines(["loading", 'print(f"Model loading took {size} GiB")']) == EngineReport()
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([*PROFILING, peak(3, 4), OOM]), st.integers(0, 300))))
def test_lines_cut_short_never_make_a_pool_up(cuts):
    assert read(*(line[:end] for line, end in cuts)).get("pool") in (None, 2)
