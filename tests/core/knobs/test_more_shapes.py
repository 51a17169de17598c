"""More shapes of merged fixes: each line before, the settings, and the line after."""

import pytest

from oomedic.knobs import find_knobs, set_knobs
from support.knob_repository import at, changed_lines, write

STATIC = {"mem_fraction_static": 0.7}
SHAPES = [
    (
        "sglang.Engine(server_args=ServerArgs('m'))",
        STATIC,
        "sglang.Engine(server_args=ServerArgs('m', mem_fraction_static=0.7))",
    ),
    (
        "popen_launch_server('m', other_args=None)",
        STATIC,
        "popen_launch_server('m', other_args=['--mem-fraction-static', '0.7'])",
    ),
    (
        "popen_launch_server('m')",
        {"disable_cuda_graph": True},
        "popen_launch_server('m', other_args=['--disable-cuda-graph'])",
    ),
    (
        "sglang.Engine('m')",
        {"disable_decode_cuda_graph": True},
        "sglang.Engine('m', disable_decode_cuda_graph=True)",
    ),
    (
        "run(['vllm', 'serve', '--limit-mm-per-prompt', '{\"image\": 2, \"video\": 1}'])",
        {"limit_mm_per_prompt.video": 0},
        "run(['vllm', 'serve', '--limit-mm-per-prompt', '{\"image\": 2, \"video\": 0}'])",
    ),
    (
        "vllm.LLM('m', limit_mm_per_prompt={'image': 2})",
        {"limit_mm_per_prompt.video": 0},
        "vllm.LLM('m', limit_mm_per_prompt={'image': 2, 'video': 0})",
    ),
    (
        "vllm.LLM('m', compilation_config=CompilationConfig(mode=3))",
        {"max_prefill_cudagraph_capture_tokens": 64},
        "vllm.LLM('m', compilation_config=CompilationConfig(mode=3, "
        "max_prefill_cudagraph_capture_tokens=64))",
    ),
    ("build(keep_logits=True)", {"keep_logits": False}, "build(keep_logits=False)"),
    (
        "SIZE = 64; size = 128; ones(SIZE, size)",
        {"SIZE": 8},
        "SIZE = 8; size = 128; ones(SIZE, size)",
    ),
    (
        "run('vllm serve'.split() + 1 * ['--max-num-seqs=64'])",
        {"max_num_seqs": 8},
        "run('vllm serve'.split() + 1 * ['--max-num-seqs=8'])",
    ),
    (
        "LLM('m', max_num_seqs=16 if torch.cuda.get_device_properties(0).major > 9 else 64)",
        {"max_num_seqs": 8},
        "LLM('m', max_num_seqs=16 if torch.cuda.get_device_properties(0).major > 9 else 8)",
    ),
    (
        "LLM('m', max_num_seqs=16 if current_platform.is_rocm() else 64)",
        {"max_num_seqs": 8},
        "LLM('m', max_num_seqs=16 if current_platform.is_rocm() else 8)",
    ),
]


@pytest.mark.parametrize(("before", "settings", "after"), SHAPES, ids=range(len(SHAPES)))
def test_one_line_changes(tmp_path, before, settings, after):
    files = {"tests/test_it.py": f"def test_a():\n    {before}\n", "ruff.toml": "line-length = 200"}
    tree = write(tmp_path, files)
    set_knobs(*at(tree, "test_a"), settings, platforms=["sm90"])
    assert changed_lines(tree)[1:] == [f"+    {after}"]


def test_a_case_for_each_file_of_a_folder(tmp_path):
    source = """
        import pytest, yaml
        from pathlib import Path
        @pytest.mark.parametrize("case", Path("cases").glob("*.yaml"), ids=lambda each: each.stem)
        def test_a(case, tmp_path):
            LLM("m", **yaml.safe_load(case.read_text()))
    """
    files = {f"tests/cases/{name}.yaml": "max_num_seqs: 64\n" for name in "ab"}
    tree = write(tmp_path, {"tests/test_it.py": source, **files})
    (change,) = set_knobs(*at(tree, "test_a[b]"), {"max_num_seqs": 8, "enforce_eager": 1})[:1]
    assert (change.readers, list(tree.edits)) == ((), ["tests/cases/b.yaml"])
    assert tree.read("tests/cases/b.yaml") == b"max_num_seqs: 8\nenforce_eager: true\n"


def test_a_repository_declares_a_switch(tmp_path):
    files = {
        ".oomedic.toml": "[[knobs]]\nname = 'use_graphs'\ndefault = true",
        "own.py": "def start(model, use_graphs=True): ...",
        "tests/test_it.py": "from own import start\ndef test_a():\n    start('m')\n",
    }
    tree = write(tmp_path, files)
    (knob,) = find_knobs(*at(tree, "test_a")).knobs
    assert (knob.role, knob.saving) == ("switch", 0)
    set_knobs(*at(tree, "test_a"), {knob.name: knob.saving})
    assert changed_lines(tree)[1:] == ["+    start('m', use_graphs=False)"]


SERVER_BASE = """
    class ServerBase:
        flags: list = %s
        share = 0.8
        @classmethod
        def setup_class(cls):
            popen_launch_server("m", other_args=["--mem-fraction-static", cls.share, *cls.flags])
"""


@pytest.mark.parametrize(
    ("flags", "settings", "line"),
    [
        ("[]", {"max_running_requests": 8}, 'flags = ["--max-running-requests", "8"]'),
        (
            '["--tp", "2"]',
            {"max_running_requests": 8},
            'flags = [*ServerBase.flags, "--max-running-requests", "8"]',
        ),
        ("[]", STATIC, "share = 0.7"),
    ],
)
def test_a_class_overrides_what_many_inherit(tmp_path, flags, settings, line):
    tests = "    def test_a(self): ...\n    def test_b(self): ...\n"
    classes = "".join(f'class Test{n}(ServerBase):\n    model = "m"\n{tests}' for n in range(6))
    source = f"from base import ServerBase\n{classes}"
    tree = write(tmp_path, {"tests/test_it.py": source, "tests/base.py": SERVER_BASE % flags})
    (change,) = set_knobs(*at(tree, "Test0::test_a"), settings)
    assert changed_lines(tree) == [f"+    {line}"]
    assert change.readers == ("tests/test_it.py::Test0::test_b",)


def test_a_classs_own_flags_go_before_a_named_group_of_them(tmp_path):
    source = """
        from base import ServerBase
        PARSERS = ["--parser", "a"]
        class TestA(ServerBase):
            flags = ["--tp", "2"] + PARSERS
            def test_a(self): ...
    """
    tree = write(tmp_path, {"tests/test_it.py": source, "tests/base.py": SERVER_BASE % "[]"})
    set_knobs(*at(tree, "TestA::test_a"), {"max_running_requests": 8})
    assert changed_lines(tree)[1].endswith('"2", "--max-running-requests", "8"] + PARSERS')


def test_all_cases_of_a_test_get_it_in_one_place(tmp_path):
    source = """
        import pytest
        @pytest.mark.parametrize("backend", [None, "a"])
        def test_a(backend):
            flags = []
            if backend:
                flags += ["--backend", backend]
            RemoteOpenAIServer("m", flags)
    """
    tree = write(tmp_path, {"tests/test_it.py": source})
    set_knobs(*at(tree, "test_a"), {"max_num_seqs": 8})
    assert changed_lines(tree)[1:] == ['+    flags = ["--max-num-seqs", "8"]']
