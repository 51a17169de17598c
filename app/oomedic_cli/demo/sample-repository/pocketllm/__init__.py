"""A pocket-sized inference engine that spends memory as a real one does, and computes nothing."""

from pocketllm.engine import LLM
from pocketllm.kv_cache import KvCacheConfig

__all__ = ["LLM", "KvCacheConfig"]
