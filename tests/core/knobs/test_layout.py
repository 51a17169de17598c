"""Real ruff judges the layout: it must accept every edit of a file that it accepted."""

import itertools
import subprocess
import sys

from oomedic.knobs import set_environment, set_knobs, set_memory_floor
from oomedic.sizes import GIB
from oomedic.tree import Tree
from support.knob_repository import at, save, write

FILES = {
    "pyproject.toml": '[tool.ruff]\ntarget-version = "py311"\nlint.select = ["E501", "I"]\n',
    "tests/__init__.py": "",
    "tests/utils.py": "def large_gpu_mark(min_gb): ...\n",
    "vllm/__init__.py": "",
    "vllm/platforms.py": "",
}
HEADS = (
    "import vllm\n",
    "import os\n\nimport pytest\n\nimport vllm\n\nfrom .other import helper\n",
    "import pytest\n\nimport vllm\nfrom tests.utils import {long}\n",
)
BODIES = (
    'vllm.LLM("{long}")',
    'llm = vllm.LLM("{long}", max_model_len=65536).generate(model)',
    'with vllm.LLM("{long}", max_model_len=65536) as llm: pass',
    'with open(model) as file, vllm.LLM("{long}") as llm: pass',
    'check(vllm.LLM("{long}", seed=1), model)',
    'options = {{"model": "{long}"}}; vllm.LLM(**options)',
    'run(["vllm", "serve", "{long}"], check=True)',
    'RemoteOpenAIServer("{long}", FLAGS + ["--seed", "1"])',
    'vllm.LLM(\n"{long}",  # why\n)',
)
MARKS = (
    "",
    '@pytest.mark.parametrize("model", ["a", "{long}"])\n',
    '@pytest.mark.parametrize("model", ["a", pytest.param("{long}", marks=skip)])\n',
    '@pytest.mark.parametrize("model", [Model("{long}", size=1), Model("b")], ids=["a", "b"])\n',
)
EDITS = (
    lambda *test: set_knobs(*test, {"gpu_memory_utilization": 0.5}),
    lambda *test: set_knobs(*test, {"max_model_len": 64, "enforce_eager": 1}),
    lambda *test: set_memory_floor(*test, 80 * GIB),
    lambda *test: set_environment(*test, "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
)


def ruff(root, *arguments):
    command = [sys.executable, "-m", "ruff", *arguments, "--no-cache", "--quiet"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_ruff_accepts_every_edit(tmp_path):
    shapes = itertools.product(BODIES, MARKS, EDITS)
    sizes, heads = itertools.cycle((9, 28, 37, 46, 58)), itertools.cycle(HEADS)
    files, edits = dict(FILES), {}
    for n, (body, mark, edit) in enumerate(shapes):
        path = f"tests/{n}/test_it.py"
        text = f"{next(heads)}FLAGS = []\n{mark}def test_a(model):\n    {body}\n"
        files[path] = text.format(long="m" * next(sizes))
        if n % 7 == 0:
            files[path] = files[path].replace("\n", "\r\n").encode()
        edits[f"{path}::test_a{'[a]' * bool(mark)}"] = edit
    write(tmp_path, files)
    assert ruff(tmp_path, "check", "--select=I", "--fix") + ruff(tmp_path, "format") == ""
    for test, edit in edits.items():
        tree = Tree(tmp_path)
        edit(*at(tree, test))
        assert tree.edits
        save(tree)
    assert ruff(tmp_path, "format", "--diff") + ruff(tmp_path, "check") == ""


def test_a_file_that_aligns_to_its_brackets_keeps_doing_so(tmp_path):
    call = f"    LLM('{'m' * 80}',\n        seed=1)\n"
    files = FILES | {"tests/test_it.py": f"from vllm import LLM\ndef test_a():\n{call}".encode()}
    tree = write(tmp_path, files)
    set_knobs(*at(tree, "test_a"), {"max_num_seqs": 8})
    assert tree.read("tests/test_it.py").endswith(b"seed=1,\n        max_num_seqs=8)\n")


def test_ruff_accepts_a_condition_on_a_long_id(tmp_path):
    label = "m" * 62
    source = """\
        import pytest

        import vllm


        def pytest_generate_tests(metafunc): ...


        def test_a(model):
            vllm.LLM(model)
    """
    tree = write(tmp_path, FILES | {"tests/test_it.py": source})
    for edit in EDITS:
        edit(*at(tree, f"test_a[{label}]"))
    save(tree)
    assert ruff(tmp_path, "format", "--diff") + ruff(tmp_path, "check") == ""
