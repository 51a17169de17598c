"""What an engine says of its own memory while it starts."""

from pydantic import Field

from oomedic.records.model import Model


class EngineReport(Model):
    """For one device. A figure is None where the engine did not print it."""

    engine: str | None = None
    weights_bytes: int | None = None
    activations_bytes: int | None = None
    graphs_bytes: int | None = None
    non_torch_bytes: int | None = None
    # The engine's profiled peak, less any temporary pool.
    profiled_bytes: int | None = None
    # The final KV pool, once it was allocated; never the temporary one of profiling.
    pool_bytes: int | None = None
    # The pool that the engine worked out, also when that was too small (even negative) to use.
    planned_pool_bytes: int | None = None
    pool_tokens: int | None = None
    # The settings that the engine says it ran with, by knob name.
    settings: dict[str, int | float] = Field(default_factory=dict)
    # The length that the engine cut the sequence to, where it did.
    shortened_length: int | None = None
    # No fraction held it back: it grew its pool into what was free, less a margin of its own.
    sizes_itself: bool = False
    # It began a start that always prints the pool, and has not got that far.
    awaits_pool: bool = False
