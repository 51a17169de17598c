import codecs
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.errors import InputError
from oomedic.knobs import find_knobs, set_environment, set_knobs
from support.knob_repository import at, changed_lines, edited, repository, write, written

ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")


@pytest.mark.parametrize(
    ("graphs", "expected"),
    [
        ("max_batch_size=256", "max_batch_size=48"),
        ("max_batch_size=32", "max_batch_size=32"),
        ("batch_sizes=[1, 48, 256]", "batch_sizes=[1, 48]"),
        (
            "batch_sizes=[1, 32, 64, 256], max_batch_size=256",
            "batch_sizes=[1, 32, 48], max_batch_size=48",
        ),
        ("batch_sizes=(256,)", "batch_sizes=(48,)"),
        ("batch_sizes=[256, 8]", "batch_sizes=[8, 48]"),
        ("batch_sizes=[2**n for n in range(9)]", "batch_sizes=[1, 2, 4, 8, 16, 32, 48]"),
        ("max_batch_size=guess()", "max_batch_size=guess()"),
    ],
)
def test_the_graph_batch_follows_the_batch_down(tmp_path, graphs, expected):
    call = "LLM('m', max_batch_size={}, cuda_graph_config=CudaGraphConfig({}))"
    tree = repository(tmp_path, f"def test_a():\n    {call.format(256, graphs)}\n")
    assert call.format(48, expected) in edited(tree, "test_a", max_batch_size=48)


def test_a_graph_list_in_yaml_follows_too(tmp_path):
    config = (
        "max_batch_size: &b 64\ncuda_graph_config:\n  batch_sizes:\n    - 1\n    - 32\n    - 64\n"
    )
    tree = repository(
        tmp_path, "def test_a():\n    serve('--config a.yaml')\n", {"tests/a.yaml": config}
    )
    set_knobs(*at(tree, "test_a"), {"max_batch_size": 16})
    assert tree.read("tests/a.yaml").decode() == (
        "max_batch_size: &b 16\ncuda_graph_config:\n  batch_sizes:\n    - 1\n    - 16\n"
    )


@pytest.mark.parametrize(
    ("batch", "lines"), [(64, [11]), (8, [11, 10]), (512, [11, 10]), (256, [])]
)
def test_a_knob_of_two_servers_is_never_raised_by_lowering_it(tmp_path, batch, lines):
    source = """
        def test_a():
            context = {"max_batch_size": 16}
            generation = {"max_batch_size": 256}
            for config in (context, generation):
                yaml.dump(config, open(guess(), "w"))
    """
    tree = repository(tmp_path, source)
    knob = find_knobs(*at(tree, "test_a")).knobs[0]
    assert (knob.value, [place.value for place in knob.also]) == (256, [16])
    assert [c.line for c in set_knobs(*at(tree, "test_a"), {"max_batch_size": batch})] == lines


def test_a_default_that_many_tests_rely_on_is_overridden_in_the_tests_own_call(tmp_path):
    tests = "".join(f"def test_{n}():\n    start()\n" for n in range(12))
    tests += "def test_twice():\n    start()\n    start()\n"
    tree = repository(
        tmp_path, f"def start(batch=64):\n    LLM('m', max_batch_size=batch)\n{tests}"
    )
    (change,) = set_knobs(*at(tree, "test_0"), {"max_batch_size": 8})
    assert (changed_lines(tree), change.readers) == (["-    start()", "+    start(batch=8)"], ())
    assert len(set_knobs(*at(tree, "test_twice"), {"max_batch_size": 8})) == 2


def test_a_test_that_only_computes_with_an_edited_constant_is_a_reader(tmp_path):
    source = """
        BATCH = 64
        def test_a():
            LLM("m", max_batch_size=BATCH)
        def test_b():
            LLM("m", max_seq_len=BATCH * 2)
    """
    (change,) = set_knobs(*at(repository(tmp_path, source), "test_a"), {"max_batch_size": 8})
    assert change.readers == ("tests/test_it.py::test_b",)


def test_lines_are_those_of_the_file_as_it_was(tmp_path):
    source = "from engine import LLM\ndef test_a():\n    LLM('m', max_batch_size=64)\n"
    tree = repository(tmp_path, source.encode())
    set_environment(*at(tree, "test_a"), *ALLOCATOR)
    changes = set_knobs(*at(tree, "test_a"), {"free_gpu_memory_fraction": 0.5, "max_batch_size": 8})
    assert [change.line for change in changes] == [3, 3]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("max_bach_size", 8, "did you mean max_batch_size"),
        ("colour", 8, "declare it under"),
        ("max_batch_size", 0, "positive"),
        ("max_batch_size", float("nan"), "positive"),
        ("max_batch_size", 1.5, "whole number"),
        ("free_gpu_memory_fraction", 80, "is a fraction"),
        ("mem_fraction_static", 0.5, "starts nothing that takes it"),
    ],
)
def test_a_bad_setting_is_an_error(tmp_path, name, value, message):
    tree = repository(tmp_path, "def test_a():\n    LLM('m', kv_cache_config=KvCacheConfig())\n")
    with pytest.raises(InputError, match=message):
        set_knobs(*at(tree, "test_a"), {name: value})


@pytest.mark.parametrize(
    "spelling",
    [
        "CudaGraphConfig.max_batch_size",
        "cuda_graph_max_batch_size",
        "--cuda-graph-config.max-batch-size",
    ],
)
def test_other_spellings_of_a_knob(tmp_path, spelling):
    tree = repository(
        tmp_path, "def test_a():\n    LLM('m', cuda_graph_config=CudaGraphConfig())\n"
    )
    assert "CudaGraphConfig(max_batch_size=8)" in edited(tree, "test_a", **{spelling: 8})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("LLM()", "LLM(max_seq_len=512)"),
        ("LLM( 'm' )", "LLM( 'm', max_seq_len=512 )"),
        ("LLM(\n    'm',  # big\n)", "LLM(\n    'm',  # big\n    max_seq_len=512,\n)"),
        (
            "LLM(\n    'm',\n    b=1  # one\n)",
            "LLM(\n    'm',\n    b=1,  # one\n    max_seq_len=512\n)",
        ),
        (
            "LLM('m',\n    a=(1),\n    **{})",
            "LLM('m',\n    a=(1),\n    **{},\n    max_seq_len=512)",
        ),
        ("LLM(\n    'm', a=1\n)", "LLM(\n    'm', a=1, max_seq_len=512\n)"),
        (f"LLM('{'m' * 85}')", f"LLM('{'m' * 85}',\n    max_seq_len=512)"),
    ],
)
def test_an_inserted_argument_is_laid_out_like_its_neighbours(tmp_path, before, after):
    def source(call):
        return f"from tensorrt_llm import LLM\ndef test_a():\n{textwrap.indent(call, '    ')}\n"

    tree = write(tmp_path, {"tests/test_it.py": source(before).encode()})
    assert edited(tree, "test_a", max_seq_len=512) == source(after)


@pytest.mark.parametrize(
    ("source", "added"),
    [
        (
            "def test_a(monkeypatch):\n    monkeypatch.setenv('{0}', 'max_split_size_mb:64')\n",
            ["    monkeypatch.setenv('{0}', 'max_split_size_mb:64,{1}')"],
        ),
        (
            "def test_a():\n    os.environ['PYTORCH_ALLOC_CONF'] = 'expandable_segments:False'\n",
            ["    os.environ['PYTORCH_ALLOC_CONF'] = '{1}'"],
        ),
        (
            "os.environ['{0}'] = 'a:[1:2,3:4]'\ndef test_a():\n    pass\ndef test_b(): ...\n",
            ["def test_a(monkeypatch):", "    monkeypatch.setenv('{0}', 'a:[1:2,3:4],{1}')"],
        ),
        (
            "from unittest.mock import patch\ndef test_a():\n    patch.dict(d, a='b')\n",
            ["@patch.dict(os.environ, {{'{0}': '{1}'}})"],
        ),
    ],
    ids=["merged", "newer name", "set on import", "the file's idiom"],
)
def test_the_allocator_setting(tmp_path, source, added):
    tree = repository(tmp_path, source.format(*ALLOCATOR))
    set_environment(*at(tree, "test_a"), *ALLOCATOR)
    new = [line[1:] for line in changed_lines(tree) if line[0] == "+"]
    assert new == [line.format(*ALLOCATOR) for line in added]


def test_a_variable_for_a_server_that_others_share_names_them(tmp_path):
    source = """
        class TestServer(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                serve(["vllm", "serve"])
            def test_a(self): ...
            def test_b(self): ...
    """
    tree = repository(tmp_path, source)
    change = set_environment(*at(tree, "TestServer::test_a"), *ALLOCATOR)
    assert change.readers == ("tests/test_it.py::TestServer::test_b",)
    assert changed_lines(tree)[-1].startswith("+    @mock.patch.dict(os.environ, ")


def test_a_variable_is_refused_where_it_would_stay_for_tests_of_other_servers(tmp_path):
    source = """
        @pytest.fixture(scope="module")
        def server():
            serve(["vllm", "serve"])
        def test_a(server): ...
        def test_b(): ...
    """
    with pytest.raises(InputError, match=r"test_it.py:11: .* pass it to later tests"):
        set_environment(*at(repository(tmp_path, source), "test_a"), *ALLOCATOR)


STYLES = st.fixed_dictionaries(
    {
        "newline": st.sampled_from(["\n", "\r\n"]),
        "indent": st.sampled_from(["    ", "  ", "\t"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "latin-1", "stray"]),
        "final": st.booleans(),
        "gap": st.sampled_from(["", " ", "  # 64 é, 0.8\n\t ", "\n\n        "]),
        "note": st.text("é64 .=,(\x0c\x85", max_size=8),
    }
)
USES = st.sampled_from(
    [
        "LLM('{note}', backend='64',{gap}max_batch_size={n},{gap}max_seq_len=64)",
        "LLM('{note}', **{{'max_seq_len': 64,{gap}'max_batch_size':{gap}{n}}})",
        "serve(['{note}', '--max_seq_len', '64',{gap}'--max_batch_size',{gap}'{n}'])",
        "serve('{note} --max_seq_len 64 '{gap}'--max_batch_size={n} --port 64')",
        "serve(f'{note} {{64}} --max_seq_len 64 '{gap}f'--max_batch_size {n}')",
    ]
)


def styled(use, batch, style):
    line = "{indent}" + use
    text = "# coding: latin-1\n" * (style["encoding"] == "latin-1")
    text += "from tensorrt_llm import LLM  # é 64\n\n\n"
    text += f"def test_b():\n{line}\n\n\n".format(n=64, **style)
    text += f"def test_a():\n{line}".format(n=batch, **style) + "\n" * style["final"]
    text = text.replace("\n", style["newline"])
    if style["encoding"] == "stray":
        return text.encode().replace("# é".encode(), b"# \xe9")
    return text.encode(style["encoding"])


@settings(max_examples=120, derandomize=True, deadline=None)
@given(use=USES, style=STYLES, batch=st.integers(1, 4096))
def test_an_edit_changes_no_byte_but_its_number(tmp_path_factory, use, style, batch):
    tree = write(tmp_path_factory.mktemp("edit"), {"tests/test_it.py": styled(use, 64, style)})
    set_knobs(*at(tree, "test_a"), {"max_batch_size": batch})
    assert tree.read("tests/test_it.py") == styled(use, batch, style)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    use=USES, style=STYLES, name=st.sampled_from(["max_num_tokens", "TRTLLM_DEEP_EP_TOKEN_LIMIT"])
)
def test_an_insertion_only_adds_bytes_and_only_for_its_test(tmp_path_factory, use, style, name):
    before = styled(use, 64, style)
    tree = write(tmp_path_factory.mktemp("insert"), {"tests/test_it.py": before})
    set_knobs(*at(tree, "test_a"), {name: 256})
    after = tree.read("tests/test_it.py")
    remaining = iter(after)
    assert all(byte in remaining for byte in before)
    assert after.partition(b"def test_a")[0] == before.partition(b"def test_a")[0]
    assert after.count(b"\n") == after.count(style["newline"].encode())
    assert written(tree, "test_a") == written(tree, "test_b") | {name: 256}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("latin-1"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
    ],
    ids=["crlf", "bom", "latin-1", "utf-16", "no final newline"],
)
def test_yaml_keeps_its_bytes(tmp_path, encode):
    text = "kv_cache_config: {{name: é, free_gpu_memory_fraction:  {}}}  # é 0.8\n\nport: 1\n{}"
    files = {"tests/a.yaml": encode(text.format(0.8, ""))}
    tree = repository(tmp_path, "def test_a():\n    serve('trtllm-serve --config a.yaml')\n", files)
    set_knobs(*at(tree, "test_a"), {"free_gpu_memory_fraction": 0.45, "max_batch_size": 8})
    assert tree.read("tests/a.yaml") == encode(text.format(0.45, "max_batch_size: 8\n"))


def test_an_engine_left_at_a_larger_default_is_lowered_with_the_other(tmp_path):
    source = """
        def test_a():
            LLM("reference")
            LLM("draft", gpu_memory_utilization=0.6)
    """
    changes = set_knobs(
        *at(repository(tmp_path, source), "test_a"), {"gpu_memory_utilization": 0.5}
    )
    assert [(c.old, c.line, c.inserted) for c in changes] == [(0.6, 11, False), (1.0, 10, True)]


def test_a_yaml_file_at_the_root_is_found_beside_its_test(tmp_path):
    source = (
        "import os\ndef test_a():\n    serve(f'--config {os.path.dirname(__file__)}/c/a.yaml')\n"
    )
    tree = write(tmp_path, {"test_it.py": source, "c/a.yaml": "max_batch_size: 64\n"})
    assert written(tree, "test_it.py::test_a") == {"max_batch_size": 64}
