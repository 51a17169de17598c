"""LMDeploy 0.18, with its TurboMind and PyTorch backends.

It prints its pool in blocks and never in bytes, so only frames show it. TurboMind's has none.
"""

from oomedic.engines._engine import Engine, Failure, Line, Spec

_CONFIG = "backend_config"

# fmt: off
_KNOBS = (
    Spec("cache_max_entry_count", "fraction", 0.8, 0.05, "free", section=_CONFIG,
         flag="--cache-max-entry-count"),
    Spec("max_batch_size", "batch", section=_CONFIG, flag="--max-batch-size", generic=True,
         namesake=True),
    Spec("max_prefill_token_num", "limit", 8192, 256, section=_CONFIG,
         flag="--max-prefill-token-num"),
    Spec("session_len", "length", None, 64, section=_CONFIG, flag="--session-len"),
    # Only the PyTorch backend has it.
    Spec("eager_mode", "switch", False, saving=True, section=_CONFIG, flag="--eager-mode",
         generic=True, insertable=False),
)
# fmt: on

ENGINE = Engine(
    name="lmdeploy",
    packages=("lmdeploy",),
    knobs=_KNOBS,
    sections={_CONFIG: "lmdeploy.TurbomindEngineConfig"},
    # transformers has a `pipeline` too.
    launchers=r"lmdeploy(\.\w+)*\.[Pp]ipeline",
    program=r"\blmdeploy +(serve +api_server|chat)",
    lines=(Line("updated backend_config=", lists_settings=True),),
    failures=(
        Failure("lmdeploy-cache", "starved", ("No enough gpu memory for kv cache",)),
        Failure("lmdeploy", "device", ("No enough gpu memory for (state cache|runtime)",)),
    ),
    pool_frames=(
        "lmdeploy/pytorch/engine/cache_engine*:allocate_gpu_cache",
        "lmdeploy/pytorch/engine/cache_engine*:_allocate_state_caches",
    ),
    variable_prefixes=("LMDEPLOY", "TM"),
)
