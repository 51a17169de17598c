from pathlib import Path

from vllm import LLM, SamplingParams

MODEL = Path(__file__).with_name("model")


def test_long_prompts():
    llm = LLM(
        model=str(MODEL),
        gpu_memory_utilization=0.9,
        enable_extensible_kv_cache=False,
        enforce_eager=True,
        load_format="dummy",
        skip_tokenizer_init=True,
    )
    prompts = [{"prompt_token_ids": [token] * 6000} for token in range(1, 7)]
    answers = llm.generate(prompts, SamplingParams(max_tokens=4, ignore_eos=True))
    assert all(len(answer.outputs[0].token_ids) == 4 for answer in answers)
