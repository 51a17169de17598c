"""Small workloads on real PyTorch and transformers. They run in a trial, not in this suite.

A name that begins with `test_leak` keeps growing. The others are healthy.
"""

import functools
import random

import torch
from torch import nn


def encoder(depth=3):
    layer = nn.TransformerEncoderLayer(32, 2, 512, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Embedding(100, 32), *(layer for _ in range(depth)), nn.Linear(32, 256))


def perceptron(depth, width=512):
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(width, width), nn.ReLU())))


def batches(count, size=16, length=64):
    return torch.randint(100, (count * size, length)).split(size)


def language_model():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=64, n_layer=3, n_embd=128, n_head=2, eos_token_id=None)
    return GPT2LMHeadModel(config).eval()


def generate(model, **options):
    prompts = torch.randint(64, (96, 8))
    return model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)


def train(model, data, on_step=lambda logits, loss: None):
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in data:
        optimizer.zero_grad()
        logits = model(tokens)
        loss = logits.square().mean()
        loss.backward()
        optimizer.step()
        on_step(logits, loss)


def attend_at_random_lengths(bound):
    @functools.lru_cache(maxsize=bound)
    def mask(length):
        return torch.ones(16, length, length).tril_()

    lengths = random.Random(1)
    for _ in range(60):
        length = lengths.randrange(200, 300)
        (torch.rand(16, length, length) * mask(length)).softmax(-1).square().sum()


def test_generation():
    generate(language_model(), max_new_tokens=40)


def test_training():
    train(encoder(), batches(8))


def test_an_optimizers_first_step():
    model = perceptron(12)
    model(torch.randn(4, 512)).sum().backward()
    torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=0.1).step()


def test_one_pass_that_is_never_followed_by_a_backward_pass():
    assert perceptron(24, 128)(torch.randn(4096, 128)).requires_grad


def test_hidden_states_of_one_pass():
    with torch.no_grad():
        language_model()(torch.randint(64, (64, 128)), output_hidden_states=True)


def test_passes_without_no_grad():
    model = encoder(6)
    for tokens in batches(4):
        model(tokens).mean().item()


def test_loading_and_converting():
    saved = {name: each.half() for name, each in perceptron(24).state_dict().items()}
    model = perceptron(24)
    model.load_state_dict(saved)
    model.double()(torch.randn(2, 512, dtype=torch.double))


def test_a_bounded_cache():
    attend_at_random_lengths(4)


def test_leak_in_an_unbounded_cache():
    attend_at_random_lengths(None)


def test_leak_of_each_steps_logits_before_an_evaluation():
    model, history = encoder(), []
    train(model, batches(16), lambda logits, loss: history.append(logits.detach()))
    with torch.no_grad():
        for tokens in batches(40):
            model(tokens)


def test_leak_of_graphs_in_a_list():
    model = encoder()
    assert [model(tokens) for tokens in batches(6)]


def test_leak_through_views():
    model = encoder(1).requires_grad_(False)
    torch.cat([model(tokens)[:, 0] for tokens in batches(30)])


def test_leak_in_a_hook():
    model, seen = encoder(), []
    model[1].linear1.register_forward_hook(lambda _, __, output: seen.append(output.detach()))
    train(model, batches(5))


def test_leak_of_each_requests_cache():
    model = language_model()
    assert [generate(model, max_new_tokens=6, return_dict_in_generate=True) for _ in range(6)]


def test_one_backward_pass_through_small_activations():
    model = nn.Sequential(*(nn.TransformerEncoderLayer(512, 8) for _ in range(8)))
    model(torch.randn(2, 13, 512)).sum().backward()
    with torch.no_grad():
        model(torch.randn(2, 13, 512))
