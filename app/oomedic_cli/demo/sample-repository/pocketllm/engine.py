"""Loads the weights, profiles one step, gives the KV pool its share of the rest, and runs."""

import time

from pocketllm import gpu
from pocketllm.gpu import GIB, MIB
from pocketllm.kv_cache import LAYERS, KvCache, KvCacheConfig
from pocketllm.sampler import Sampler

WEIGHTS_BYTES = {"pocket-600m": 1200 * MIB, "pocket-100m": 200 * MIB}
ACTIVATION_BYTES_PER_SEQUENCE = 8 * MIB
GRAPH_BYTES = 350 * MIB


class LLM:
    def __init__(self, model, *, kv_cache_config=None, max_batch_size=32):
        self.max_batch_size = max_batch_size
        self.weights = self.load_weights(WEIGHTS_BYTES[model])
        self.kv_cache = KvCache(kv_cache_config or KvCacheConfig(), self.profile())
        self.graphs = self.capture_graphs()
        self.sampler = Sampler()

    def load_weights(self, size):
        print(f"[TRT-LLM] [I] Use {size / GIB:.2f} GB for model weights.")
        return [gpu.tensor(size // LAYERS) for _ in range(LAYERS)]

    def profile(self):
        with self.forward() as activations:
            print(
                "[TRT-LLM] [I] Memory dynamically allocated during inference (inside torch) "
                f"in memory usage profiling: {len(activations) / GIB:.2f} GiB"
            )
            return gpu.in_use()

    def capture_graphs(self):
        # After the pool was sized, so the graphs must fit in what the fraction leaves.
        return gpu.tensor(GRAPH_BYTES)

    def forward(self):
        return gpu.tensor(self.max_batch_size * ACTIVATION_BYTES_PER_SEQUENCE)

    def generate(self, steps, *, logprobs=False):
        tokens = []
        for step in range(steps):
            with self.forward():
                time.sleep(0.003)
                tokens.append(self.sampler.sample(step, logprobs))
        return tokens

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.weights = self.kv_cache = self.graphs = self.sampler = None
