"""SGLang up to 1.0. It means GiB where it prints GB.

`sglang.Engine` logs only errors unless a test says otherwise, so only frames show its pool.
"""

from oomedic.engines._engine import Engine, Failure, Line, Older, Server, Spec

# fmt: off
_KNOBS = (
    Spec("mem_fraction_static", "fraction", None, 0.05, "total",
         aliases=("mem_frac", "mem_fraction"), flag="--mem-fraction-static"),
    Spec("max_running_requests", "batch", flag="--max-running-requests"),
    Spec("cuda_graph_max_bs", "graph_batch", aliases=("cuda_graph_bs", "cuda_graph_bs_decode"),
         keyword="cuda_graph_max_bs_decode", flag="--cuda-graph-max-bs-decode",
         older=Older("1.0", "cuda_graph_max_bs_decode", "cuda_graph_max_bs", "--cuda-graph-max-bs"),
         at_most="max_running_requests"),
    Spec("cuda_graph_max_bs_prefill", "limit", flag="--cuda-graph-max-bs-prefill",
         insertable=False),
    Spec("chunked_prefill_size", "limit", None, 256, flag="--chunked-prefill-size"),
    Spec("max_prefill_tokens", "limit", 16384, 256, flag="--max-prefill-tokens", insertable=False),
    Spec("max_total_tokens", "limit", None, 256, flag="--max-total-tokens", insertable=False,
         generic=True),
    Spec("max_mamba_cache_size", "limit", flag="--max-mamba-cache-size", insertable=False),
    # These two divide the pool, and do not size it.
    Spec("mamba_full_memory_ratio", "related", 0.9, 0.05, flag="--mamba-full-memory-ratio"),
    Spec("swa_full_tokens_ratio", "related", 0.8, 0.05, flag="--swa-full-tokens-ratio"),
    Spec("context_length", "length", None, 64, flag="--context-length", insertable=False,
         generic=True),
    Spec("disable_decode_cuda_graph", "switch", False, saving=True, generic=True,
         aliases=("disable_cuda_graph",), flag="--disable-decode-cuda-graph",
         older=Older("1.0", "disable_decode_cuda_graph", "disable_cuda_graph",
                     "--disable-cuda-graph")),
    Spec("disable_prefill_cuda_graph", "switch", False, saving=True, generic=True,
         flag="--disable-prefill-cuda-graph", insertable=False),
)
# fmt: on

_LINES = (
    Line("server_args=", opens=True, lists_settings=True),
    Line("Load weight end", r"mem usage=<<weights>> GB"),
    Line("KV Cache is allocated", r"#tokens: <<tokens>>, "),
    Line("KV Cache is allocated", r"\bKV? size: <<pool>> GB"),
    Line("KV Cache is allocated", r"\bV size: <<pool>> GB"),
    Line("Post-capture KV sizing", r"#tokens: <<tokens>>, KV size: <<pool>> GB"),
    Line("Mamba Cache is allocated", r"\bconv_state size: <<pool>> ?GB"),
    Line("Mamba Cache is allocated", r"\bssm_state size: <<pool>> ?GB"),
    Line("Mamba Cache is allocated", r"\bintermediate_ssm_state_cache size: <<pool>> ?GB"),
    Line("Mamba Cache is allocated", r"\bintermediate_conv_window_cache size: <<pool>> ?GB"),
    Line("graph end", r"Capture .* graph end.* mem usage=<<graphs>> GB"),
    Line("larger than the profiled value", r"profiled value <<profiled_tokens>>"),
    Line(
        "max_total_num_tokens=",
        r"max_total_num_tokens=<<usable_tokens>>, .*context_len=<<context>>",
        lists_settings=True,
    ),
)

_STARVED = (
    r"Not enought? memory\. Please try to increase",
    "leave no GPU memory for the KV cache",
    "leaves no room for the full KV pool",
    "state cache is too small to serve",
    "Not enough GPU memory for hybrid",
    "alloc_req_slots runs out of memory",
    r"(Prefill|Decode) out of memory\. Try to lower",
    r"Out of memory\. Try to lower your batch size",
    "Out of memory even after retracting",
    "Not enough space for mamba",
    "KV cache is full! Bug in memory estimation",
    r"tokens\) exceeds the maximum allowed length",
)

ENGINE = Engine(
    name="sglang",
    packages=("sglang",),
    knobs=_KNOBS,
    argument_files=("srt/server_args.py", "srt/arg_groups/**/*.py"),
    foreign_sections=r"sampling_?params",
    launchers=r"Engine|Runtime|ServerArgs",
    servers=(
        Server("popen_launch_server", "other_args", 4),
        Server("popen_launch_pd_server", "other_args", 4),
    ),
    program=r"sglang(\.launch_server|\.bench_one_batch|\.bench_offline| +serve)",
    architecture={
        **dict.fromkeys(("is_hip", "is_npu", "is_in_amd_ci"), lambda sm: False),
        "get_device_sm": lambda sm: sm,
        "is_sm90_supported": lambda sm: sm // 10 == 9,
        "is_sm100_supported": lambda sm: sm // 10 == 10,
        "is_blackwell_system": lambda sm: sm >= 100,
    },
    lines=_LINES,
    adds_up=("weights", "pool", "graphs"),
    failures=(
        Failure("sglang-cache", "starved", _STARVED),
        Failure("sglang-host-cache", "host", ("Error: Not enough host memory",)),
        Failure("sglang", "device", ("The memory capacity is unbalanced",), also="Error"),
    ),
    variable_prefixes=("SGLANG", "SGL"),
    pool_frames=(
        "sglang/srt/mem_cache/*memory_pool.py:__init__",
        "sglang/srt/model_executor/model_runner.py:post_capture_resize_kv_pool",
    ),
)
