from pocketllm import LLM, KvCacheConfig


def test_small_model():
    with LLM("pocket-100m", kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=0.5)) as llm:
        assert len(llm.generate(8)) == 8


def test_long_context():
    kv_cache_config = KvCacheConfig(free_gpu_memory_fraction=0.7)
    with LLM("pocket-600m", kv_cache_config=kv_cache_config, max_batch_size=32) as llm:
        assert len(llm.generate(64)) == 64


def test_logprobs():
    kv_cache_config = KvCacheConfig(free_gpu_memory_fraction=0.8)
    with LLM("pocket-600m", kv_cache_config=kv_cache_config, max_batch_size=32) as llm:
        assert len(llm.generate(64, logprobs=True)) == 64
