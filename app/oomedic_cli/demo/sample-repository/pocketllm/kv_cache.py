"""The KV pool takes a fraction of what profiling left free, as TensorRT-LLM's does."""

from dataclasses import dataclass

from pocketllm import gpu
from pocketllm.gpu import GIB

BYTES_PER_TOKEN = 32768
LAYERS = 8
LONGEST_SEQUENCE = 8192


@dataclass
class KvCacheConfig:
    free_gpu_memory_fraction: float = 0.9


class KvCache:
    def __init__(self, config, profiled_peak):
        fraction = config.free_gpu_memory_fraction
        size = int(fraction * (gpu.capacity() - profiled_peak))
        print(
            "[TRT-LLM] [I] Peak memory during memory usage profiling (torch + non-torch): "
            f"{profiled_peak / GIB:.2f} GiB, available KV cache memory when calculating max "
            f"tokens: {size / GIB:.2f} GiB, fraction is set {fraction}, kv size is "
            f"{BYTES_PER_TOKEN}. device total memory {gpu.capacity() / GIB:.2f} GiB"
        )
        tokens = size // BYTES_PER_TOKEN
        if tokens < LONGEST_SEQUENCE:
            raise ValueError("Impossible to fit in any sequence in kvCache")
        self.layers = [gpu.tensor(size // LAYERS) for _ in range(LAYERS)]
        print(
            f"[TensorRT-LLM][INFO] [MemUsageChange] Allocated {size / GIB:.2f} GiB "
            f"for max tokens in paged KV cache ({tokens})."
        )
