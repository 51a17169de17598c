"""Plain PyTorch, which has no pool and no standard name for a size."""

from oomedic.engines._engine import Engine, Spec

_BATCHES = ("micro_batch_size", "train_batch_size", "eval_batch_size")

ENGINE = Engine(
    name="pytorch",
    packages=("torch",),
    layer=2,
    knobs=(
        Spec("batch_size", "batch", by_name=True, generic=True),
        *(Spec(name, "batch", by_name=True, generic=True, insertable=False) for name in _BATCHES),
        Spec("per_process_memory_fraction", "fraction", 1.0, 0.05, "cap", insertable=False),
    ),
    variable_prefixes=("PYTORCH", "TORCH", "NCCL", "CUDA"),
    architecture=dict.fromkeys(
        ("get_device_capability", "get_device_properties"), lambda sm, device=0: divmod(sm, 10)
    ),
)
