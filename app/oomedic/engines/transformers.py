"""Hugging Face's transformers 5: `generate`, continuous batching, and the trainers built on it."""

from collections.abc import Mapping

from oomedic.engines._engine import Engine, Line, Number, Spec

_BATCHING = "continuous_batching_config"
_TRAINING = r"\w*TrainingArguments|trl\.(\w+\.)*(?!Model)\w+Config"

# fmt: off
_KNOBS = (
    Spec("max_memory_percent", "fraction", 0.9, 0.05, "free", section=_BATCHING),
    Spec("max_batch_tokens", "limit", None, 16, section=_BATCHING, insertable=False),
    Spec(f"{_BATCHING}.num_blocks", "limit", section=_BATCHING, insertable=False),
    Spec("per_device_train_batch_size", "batch", 8, by_name=True, generic=True,
         taken_by=_TRAINING),
    Spec("per_device_eval_batch_size", "batch", 8, by_name=True, generic=True, taken_by=_TRAINING,
         insertable=False),
    Spec("max_completion_length", "length", None, 4, generic=True, insertable=False,
         taken_by=r"(GRPO|RLOO)Config"),
    Spec("gradient_checkpointing", "switch", False, saving=True, generic=True, insertable=False,
         taken_by=_TRAINING),
    Spec("num_generations", "related", 8, 2, generic=True, taken_by="GRPOConfig"),
    Spec("gradient_accumulation_steps", "related", generic=True, taken_by=_TRAINING),
    Spec("steps_per_generation", "related", generic=True),
    Spec("generation_batch_size", "related", generic=True),
)
# fmt: on


def _whole_groups(values: Mapping[str, Number]) -> dict[str, Number]:
    """TRL generates whole groups of completions, so a group's size must divide the batch."""
    group = int(values.get("num_generations", 1))
    steps = values.get("steps_per_generation") or values.get("gradient_accumulation_steps", 1)
    batch = values.get("per_device_train_batch_size", 0) * steps
    batch = int(values.get("generation_batch_size", batch))
    if batch % group == 0:
        return {}
    return {"num_generations": max(n for n in range(1, min(group, 4096)) if batch % n == 0)}


ENGINE = Engine(
    name="transformers",
    packages=("transformers", "trl"),
    layer=1,
    knobs=_KNOBS,
    constraints=(_whole_groups,),
    sections={_BATCHING: "transformers.ContinuousBatchingConfig"},
    launchers=r"generate_batch|init_continuous_batching|continuous_batching_context_manager",
    lines=(Line("available for cache allocation", r"allocation: <<planned>> (?P<unit>MB)"),),
    pool_frames=(
        "transformers/generation/continuous_batching/cache.py:__init__",
        # The fraction pays for the attention masks too, and they can be far larger than the cache.
        "transformers/generation/continuous_batching/input_outputs.py:_setup_static_tensors",
    ),
    # DynamicCache, StaticCache and their kin.
    cache_frames=("transformers/cache_utils.py:*",),
)
