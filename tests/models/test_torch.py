import json
import subprocess
import sys

import pytest

from oomedic.records.result import read_result
from oomedic.sizes import MIB
from support.trials import Project, commit_all

pytestmark = [pytest.mark.models, pytest.mark.timeout(1200)]

# GPT-2's architecture with random weights, so that nothing is downloaded. Its logits take
# batch x 128 x 50,257 x 4 bytes: 1.5 GiB at 64, and the loss needs as much again.
PERPLEXITY = """\
import torch
from transformers import GPT2Config, GPT2LMHeadModel


def mean_loss(model, tokens, batch_size):
    with torch.no_grad():
        losses = [model(batch, labels=batch).loss for batch in tokens.split(batch_size)]
    return float(torch.stack(losses).mean())


def test_perplexity():
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=64, n_head=2)).eval()
    tokens = torch.randint(50257, (64, 128))
    assert 10 < mean_loss(model, tokens, batch_size=64) < 12
"""


def test_a_transformers_model_is_repaired_by_batch_size_with_its_stacks(tmp_path, python):
    project = Project(tmp_path)
    project.write("test_it.py", PERPLEXITY)
    project.write(
        ".oomedic.toml",
        f"""
        [tests]
        command = {json.dumps([python, "-m", "pytest"])}
        env = {{ OMP_NUM_THREADS = "2", OPENBLAS_NUM_THREADS = "2", HF_HUB_OFFLINE = "1" }}
        """,
    )
    commit_all(project.path)
    command = [sys.executable, "-m", "oomedic_cli", "repair", "test_it.py::test_perplexity"]
    command += ["--repo", project.path, "--out", project.folder, "--memory-limit", "1792MiB"]
    subprocess.run(command, check=True)
    result = read_result(project.folder)
    assert (result.verdict, result.pull_request) == ("tuning", "ready"), result.reason
    assert "+    assert 10 < mean_loss(model, tokens, batch_size=16) < 12" in result.patch
    logits = 16 * 128 * 50257 * 4
    sites = result.trial(result.patched_trial).memory.sites
    large = [site for site in sites if site.stack and abs(site.peak_bytes - logits) < 8 * MIB]
    assert {site.stack[0].path for site in large} == {
        "torch/nn/modules/linear.py",
        "torch/nn/functional.py",
    }
    for site in large:
        assert "transformers/models/gpt2/modeling_gpt2.py" in {frame.path for frame in site.stack}
        assert {str(frame) for frame in site.stack if frame.in_repository} == {
            "test_it.py:7",
            "test_it.py:15",
        }
