"""The edit that switches PyTorch's allocator. tests/gpu proves it on the real one."""

import pytest

from oomedic.knobs import switch_allocator
from support.knob_repository import at, repository, run_pytest, save

TORCH = """
import os
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
class _C:
    settings = []
    _accelerator_setAllocatorSettings = settings.append
"""
SEEN = "import torch\n\n\ndef seen():\n    return torch._C.settings\n\n\n"
ON, OFF = (
    "max_split_size_mb:64,expandable_segments:True",
    "expandable_segments:False,max_split_size_mb:64",
)
LATER = f"\n\ndef test_later():\n    assert seen() == {[ON, OFF]}\n"


@pytest.mark.parametrize(
    ("test", "source"),
    [
        ("test_a", f"def test_a():\n    assert seen() == {[ON]}\n"),
        (
            "test_a[1]",
            "@pytest.mark.parametrize('n', [0, 1])\n"
            f"def test_a(n):\n    assert seen() == {[ON]} * n\n",
        ),
        (
            "TestA::test_a",
            "import unittest\n\n\nclass TestA(unittest.TestCase):\n"
            f"    def test_a(self):\n        assert seen() == {[ON]}\n",
        ),
    ],
)
def test_the_option_is_on_for_this_test_alone_and_ci_keeps_its_own(tmp_path, test, source):
    tree = repository(tmp_path, SEEN + source + LATER, {"torch.py": TORCH})
    change = switch_allocator(*at(tree, test), "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments")
    assert (change.new, change.inserted) == ("expandable_segments:True", True)
    save(tree)
    output = run_pytest(tmp_path)[1]
    assert " passed" in output and "failed" not in output and "error" not in output, output
