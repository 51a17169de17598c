"""TensorRT-LLM, from 0.20 to 1.3, with the PyTorch and the TensorRT backend."""

from oomedic.engines._engine import Engine, Failure, Line, Marker, Spec

# fmt: off
_KNOBS = (
    Spec("free_gpu_memory_fraction", "fraction", 0.9, 0.05, "free",
         aliases=("kv_cache_free_gpu_memory_fraction", "kv_cache_free_gpu_mem_fraction",
                  "kv_cache_fraction", "free_gpu_mem_fraction"),
         section="kv_cache_config", flag="--kv_cache_free_gpu_memory_fraction"),
    Spec("max_batch_size", "batch", 2048, flag="--max_batch_size", generic=True),
    Spec("cuda_graph_config.max_batch_size", "graph_batch", 128,
         aliases=("cuda_graph_max_batch_size", "cuda_graph_batch_sizes",
                  "cuda_graph_config.batch_sizes"),
         section="cuda_graph_config", at_most="max_batch_size"),
    Spec("max_num_tokens", "length", 8192, 64, flag="--max_num_tokens", generic=True),
    Spec("max_seq_len", "length", None, 64, flag="--max_seq_len", generic=True),
    Spec("kv_cache_config.max_tokens", "limit", None, 64,
         aliases=("max_tokens_in_paged_kv_cache",), section="kv_cache_config", insertable=False),
    Spec("max_gpu_total_bytes", "limit", section="kv_cache_config", insertable=False),
    Spec("moe_config.max_num_tokens", "limit", None, 64, aliases=("moe_max_num_tokens",),
         section="moe_config", hint=r"(?i)fused_?moe|moe_?(runner|workspace|gemm|op)"),
    Spec("TRTLLM_DEEP_EP_TOKEN_LIMIT", "limit", 8192, 16, is_env=True,
         hint=r"(?i)deep_?ep|nvshmem", at_most="max_num_tokens"),
)
# fmt: on

_LINES = (
    Line("for model weights", r"[Uu]ses? <<weights>> Gi?B for model weights"),
    Line("Loaded engine size", r"size: <<weights>> (?P<unit>MiB)"),
    Line("for execution context", r"Allocated <<activations>> (?P<unit>MiB)"),
    Line("model weights (inside torch)", r"profiling: <<loaded>> GiB"),
    Line("dynamically allocated during", r"profiling: <<activations>> GiB"),
    Line("Memory used outside torch", r"profiling: <<non_torch>> GiB"),
    Line("Peak memory during", r"non-torch\): <<peak>> GiB"),
    Line("Peak memory during", r"(?:tmp kv_mem|during profiling) <<temporary>> GiB"),
    Line("Peak memory during", r"max tokens: <<planned>> GiB"),
    Line("Peak memory during", r"fraction is set <<free_gpu_memory_fraction>>"),
    Line("Estimated max memory in KV", r": <<planned>> GiB"),
    Line("in paged KV cache", r"Allocated <<pool>> GiB for max .*\(<<tokens>>\)"),
    Line("in paged KV cache", r"Using <<tokens>> tokens"),
    Line("device quota set to", r"set to <<pool>> ?GiB"),
    Line("exceeds upper bound", r"Attention window size .* Reducing to <<shortened>>"),
    Line("Adjusted max_seq_len", r"max_seq_len to <<shortened>>"),
    Line("are reduced to", r"maxSequenceLen are reduced to <<shortened>>"),
    Line("max_num_requests=", lists_settings=True),
    Line("TRTGptModel maxBatchSize", r"Size: <<max_batch_size>>"),
    Line("TRTGptModel maxNumTokens", r"Tokens: <<max_num_tokens>>"),
)

_STARVED = (
    "Impossible to fit in any sequence in kvCache",
    "must be large enough to process at least 1 sequence",
    "No free blocks? (found|left)",
    "Can.t allocate new blocks",
    r"query length \(\d+\) should not exceed max_num_tokens",
)

ENGINE = Engine(
    name="tensorrt-llm",
    packages=("tensorrt_llm",),
    knobs=_KNOBS,
    sections={
        "kv_cache_config": "tensorrt_llm.llmapi.KvCacheConfig",
        "cuda_graph_config": "tensorrt_llm.llmapi.CudaGraphConfig",
        "moe_config": "tensorrt_llm.llmapi.MoeConfig",
    },
    foreign_sections=(
        r"speculative_?config|DecodingConfig|sampling_?params|lora_?config|calib_?config|peft|"
        r"cache_?transceiver|attention_?dp_?config"
    ),
    launchers=r"\w*LLM(_torch)?",
    launch_keywords=("kv_cache_config",),
    program=r"trtllm-(serve|eval)(?! +disaggregated)",
    config_keys=("disable_overlap_scheduler", "enable_chunked_prefill", "enable_attention_dp"),
    architecture={"get_sm_version": lambda sm: sm, "is_sm_100f": lambda sm: sm in (100, 103)},
    marker=Marker("skip_less_device_memory", "MiB"),
    lines=_LINES,
    profiles_with_pool=True,
    failures=(
        Failure("tensorrt-llm-cache", "starved", _STARVED),
        Failure("tensorrt-llm", "device", ("failed due to insufficient GPU memory",)),
    ),
    pool_frames=("tensorrt_llm/_torch/pyexecutor/*:build_managers",),
    variable_prefixes=("TRTLLM", "TLLM"),
    environment={"TLLM_LOG_LEVEL": "INFO"},
)
