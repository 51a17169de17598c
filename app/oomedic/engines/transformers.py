"""Hugging Face's transformers 5: `generate`, continuous batching, and the trainers built on it."""

from oomedic.engines._engine import Engine, Line, Spec

_BATCHING = "continuous_batching_config"

# fmt: off
_KNOBS = (
    Spec("max_memory_percent", "fraction", 0.9, 0.05, "free", section=_BATCHING),
    Spec("max_batch_tokens", "limit", None, 16, section=_BATCHING, insertable=False),
    Spec(f"{_BATCHING}.num_blocks", "limit", section=_BATCHING, insertable=False),
    Spec("per_device_train_batch_size", "batch", by_name=True, generic=True, insertable=False),
    Spec("per_device_eval_batch_size", "batch", by_name=True, generic=True, insertable=False),
)
# fmt: on

ENGINE = Engine(
    name="transformers",
    packages=("transformers", "trl"),
    layer=1,
    knobs=_KNOBS,
    sections={_BATCHING: "transformers.ContinuousBatchingConfig"},
    launchers=r"generate_batch|init_continuous_batching|continuous_batching_context_manager",
    lines=(Line("available for cache allocation", r"allocation: <<planned>> (?P<unit>MB)"),),
    pool_frames=("transformers/generation/continuous_batching/cache.py:__init__",),
    # DynamicCache, StaticCache and their kin.
    cache_frames=("transformers/cache_utils.py:*",),
)
