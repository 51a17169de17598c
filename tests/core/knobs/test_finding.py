import re

import pytest

from oomedic.config import Config, parse_config
from oomedic.engines import detect_engine
from oomedic.errors import InputError
from oomedic.knobs import find_knobs, locate_test, set_knobs
from oomedic.records.nodeid import NodeId
from support.knob_repository import at, changed_lines, repository, run_pytest, write, written


def absent(tree, test):
    return {knob.name: knob.value for knob in find_knobs(*at(tree, test)).knobs if not knob.path}


REFUSED = {
    "a call": ("LLM('m', max_batch_size=guess())", "`guess()` cannot be resolved"),
    "the environment": ("LLM('m', max_batch_size=int(os.getenv('B', '8')))", "cannot be resolved"),
    "a condition": ("LLM('m', max_batch_size=8 if is_new() else 16)", "only a run can decide"),
    "a key that may be set": (
        "o = {}; o.update({'max_batch_size': 8} if is_new() else {}); LLM('m', **o)",
        "only a run can decide",
    ),
    "a flag that may be given": (
        "serve(['trtllm-serve', *(['--max_batch_size', '8'] if is_new() else [])])",
        "only a run can decide",
    ),
    "a flag's value": ("serve(f'trtllm-serve --max_batch_size {guess()}')", "cannot be resolved"),
    "unknown keywords": ("LLM('m', **guess())", "may set it"),
}


@pytest.mark.parametrize(("statement", "reason"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_resolved_is_refused_and_the_other_knobs_remain(tmp_path, statement, reason):
    tree = repository(tmp_path, f"def test_a():\n    {statement}\n    serve('--max_seq_len 512')\n")
    found = find_knobs(*at(tree, "test_a"))
    refusal = next(each for each in found.refusals if each.name == "max_batch_size")
    assert (refusal.path, refusal.line) == ("tests/test_it.py", 9)
    assert reason in refusal.reason
    assert written(tree, "test_a") == {"max_seq_len": 512}
    with pytest.raises(InputError, match=r"tests/test_it.py:9: max_batch_size cannot be set"):
        set_knobs(*at(tree, "test_a"), {"max_batch_size": 4, "max_seq_len": 256})
    assert tree.edits == {}


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ("[8, 64]", "64"),
        ("[8, 64], ids=['bs8', 'bs64']", "bs64"),
        ("[64], ids=lambda b: f'b{b}'", "b64"),
    ],
)
def test_a_value_in_the_tests_id_is_refused(tmp_path, values, label):
    tree = repository(
        tmp_path,
        f"@pytest.mark.parametrize('batch', {values})\n"
        "def test_a(batch):\n    LLM('m', max_batch_size=batch)\n",
    )
    (refusal,) = find_knobs(*at(tree, f"test_a[{label}]")).refusals
    assert (refusal.name, refusal.line) == ("max_batch_size", 8)
    assert "id" in refusal.reason


def test_a_number_that_only_looks_like_one_in_the_id_is_edited(tmp_path):
    source = """
        @pytest.mark.parametrize("tp,batch", [(8, 8)], ids=["tp8"])
        def test_a(tp, batch):
            LLM("m", max_batch_size=batch)
    """
    assert written(repository(tmp_path, source), "test_a[tp8]") == {"max_batch_size": 8}


def test_branches_that_agree_or_that_skip_do_not_stand_in_the_way(tmp_path):
    source = """
        def test_a():
            if is_new():
                batch = 64
            elif is_old():
                pytest.skip("too old")
            else:
                batch = 64
            LLM("m", max_batch_size=batch)
    """
    tree = repository(tmp_path, source)
    assert [c.line for c in set_knobs(*at(tree, "test_a"), {"max_batch_size": 8})] == [11, 15]


def test_product_code_is_never_edited(tmp_path):
    tree = repository(
        tmp_path, "from engine import SERVER_FLAGS\ndef test_a():\n    serve(SERVER_FLAGS)\n"
    )
    with pytest.raises(InputError, match=r"engine.py:\d+: .* written in product code"):
        set_knobs(*at(tree, "test_a"), {"max_num_seqs": 8})


def test_only_what_the_repositorys_engine_accepts_is_offered_with_its_own_default(tmp_path):
    engine = "class LLM:\n    def __init__(self, model, gpu_memory_utilization=0.8): ...\n"
    server = "import argparse\nargparse.ArgumentParser().add_argument('--max-num-seqs', default=32)"
    source = """
        import subprocess
        from small import LLM
        def test_a():
            LLM("m")
        def test_b():
            subprocess.run(["python", "-m", "small.serve", "m"])
    """
    files = {"small/__init__.py": engine, "small/serve.py": server, "tests/test_it.py": source}
    tree = write(tmp_path, files | {".oomedic.toml": 'engine = "vllm"'})
    assert absent(tree, "test_a") == {"gpu_memory_utilization": 0.8}
    assert absent(tree, "test_b") == {"max_num_seqs": 32}


def test_like_named_keys_of_other_objects_are_not_the_engines(tmp_path):
    source = """
        from tensorrt_llm import LLM
        def test_a():
            unused = KvCacheConfig(free_gpu_memory_fraction=0.1)
            print("--max_batch_size 3")
            llm = LLM("m", moe_config=MoeConfig(max_num_tokens=64),
                      speculative_config={"max_seq_len": 5}, kv_cache_config={"max_tokens": 128})
            llm.generate(SamplingParams(max_tokens=16), max_batch_size=2)
    """
    assert written(repository(tmp_path, source), "test_a") == {
        "moe_config.max_num_tokens": 64,
        "kv_cache_config.max_tokens": 128,
    }


def test_the_servers_of_vllm_and_sglang(tmp_path):
    source = """
        from sglang.test.test_utils import popen_launch_server
        def test_sglang():
            popen_launch_server("m", "url", timeout=5, other_args=["--mem-frac", 0.8, "--tp", 2])
        def test_bare():
            popen_launch_server("m", "url", timeout=5)
    """
    vllm = "def test_a():\n    RemoteOpenAIServer('m', ['--enforce-eager'])\n"
    tree = write(tmp_path, {"tests/test_it.py": source, "test_vllm.py": vllm})
    assert written(tree, "test_sglang") == {"mem_fraction_static": 0.8}
    set_knobs(*at(tree, "test_bare"), {"--mem-fraction-static": 0.7})
    set_knobs(*at(tree, "test_vllm.py::test_a"), {"max_num_seqs": 8})
    assert changed_lines(tree)[1::2] == [
        "+    RemoteOpenAIServer('m', ['--enforce-eager', '--max-num-seqs', '8'])",
        '+    popen_launch_server("m", "url", timeout=5, other_args=["--mem-fraction-static", "0.7"])',  # noqa: E501
    ]


@pytest.mark.parametrize(
    "body",
    [
        "batch_size = 64; torch.randn(batch_size, 8)",
        "DataLoader(data, batch_size=64)",
        "torch.randn(BATCH_SIZE, 8)",
        "subprocess.run(['python', 'train.py', '--batch-size', '64'])",
    ],
)
def test_a_plain_pytorch_tests_batch_size(tmp_path, body):
    source = f"import torch\nBATCH_SIZE = 64\ndef test_a():\n    {body}\n"
    tree = write(tmp_path, {"tests/test_it.py": source})
    assert find_knobs(*at(tree, "test_a")).engine == "pytorch"
    set_knobs(*at(tree, "test_a"), {"batch_size": 16})
    assert written(tree, "test_a") == {"batch_size": 16}


def test_declared_knobs_are_found_by_name_and_inserted_where_the_product_takes_them(tmp_path):
    config = "[[knobs]]\nname = 'chunk'\n[[knobs]]\nname = 'tiles'\nmin = 2\n"
    product = "def load(name): ...\ndef render(scene, size, tiles=32): ...\n"
    source = "from art import *\nCHUNK = 512\ndef test_a():\n    render(load('x'), CHUNK)\n"
    tree = write(tmp_path, {".oomedic.toml": config, "art.py": product, "tests/test_it.py": source})
    assert (written(tree, "test_a"), absent(tree, "test_a")) == ({"chunk": 512}, {"tiles": 32})
    set_knobs(*at(tree, "test_a"), {"chunk": 128, "tiles": 8})
    assert changed_lines(tree)[1::2] == ["+CHUNK = 128", "+    render(load('x'), CHUNK, tiles=8)"]


@pytest.mark.parametrize(
    ("table", "role"),
    [
        ("env = 'POOL'\ndefault = 0.75", "fraction"),
        ("env = 'MICRO_BATCH'", "batch"),
        ("env = 'MAX_PROMPT_LEN'", "length"),
        ("env = 'MY_TOKEN_LIMIT'\ndefault = 8192", "limit"),
        ("env = 'FRAMES'\nrole = 'batch'", "batch"),
    ],
)
def test_a_declared_knobs_role(tmp_path, table, role):
    tree = repository(
        tmp_path, "def test_a():\n    pass\n", {".oomedic.toml": f"[[knobs]]\n{table}"}
    )
    (knob,) = find_knobs(*at(tree, "test_a")).knobs
    assert (knob.role, knob.declared) == (role, True)


@pytest.mark.parametrize("table", ["", "name = 'a'\nenv = 'A'", "env = 'A'\nmin = 9\ndefault = 8"])
def test_a_badly_declared_knob_is_an_error(table):
    with pytest.raises(InputError, match=r"knobs\.0"):
        parse_config(f"[[knobs]]\n{table}".encode())


def test_every_id_that_pytest_gives_leads_to_the_value_that_ran(tmp_path):
    source = """
        import enum, itertools
        class Kind(enum.Enum):
            A = 1
        SIZES = {"é": 2, "a-b": 3, "": 4, None: 5, 1.5: 6, (1,): 7}
        @pytest.fixture(params=["x", "y"])
        def side(request):
            return request.param
        @pytest.mark.parametrize("key", list(SIZES))
        @pytest.mark.parametrize(("one", "two"), itertools.product([0], "ab".split()))
        def test_a(key, one, two, side):
            LLM("m", max_batch_size=SIZES[key] + (100 if side == "y" else 0)).run()
        @pytest.mark.parametrize("name,size", [("n", [8]), pytest.param("n", [9], id="n-size0"),
                                               ("m", [10])])
        def test_twins(name, size):
            LLM("m", max_batch_size=size[0]).run()
        @pytest.mark.parametrize("large", [False, True])
        class TestMarked:
            @pytest.mark.parametrize("kind", [Kind.A, len])
            def test_a(self, kind, large):
                LLM("m", max_batch_size=64 if large else 32).run()
    """
    tree = repository(tmp_path, source)
    ran, _ = run_pytest(tmp_path)
    assert len(ran) == 19
    for test, (settings,) in ran.items():
        assert written(tree, test) == {"max_batch_size": settings["max_batch_size"]}, test


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (
            "tests/test_its.py::test_a",
            "no such test file: tests/test_its.py; did you mean tests/test_it.py",
        ),
        ("test_fp9", "did you mean tests/test_it.py::test_fp8"),
        ("TestA::test_fp8", "no such test: "),
        ("test_fp8[fsat]", "did you mean [fast]"),
        ("test_plain[x]", "has no parameters"),
    ],
)
def test_an_unknown_test_is_an_error_with_near_names(tmp_path, test, message):
    source = """
        @pytest.mark.parametrize("mode", ["fast"])
        def test_fp8(mode): ...
        def test_plain(): ...
    """
    with pytest.raises(InputError, match=re.escape(message)):
        find_knobs(*at(repository(tmp_path, source), test))


def test_a_file_that_is_no_python_is_an_error_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"tests/test_it.py:8: cannot be read as Python"):
        find_knobs(*at(repository(tmp_path, "def test_a(:\n"), "test_a"))


@pytest.mark.parametrize("root", ["tests/integration/defs", "tests", "qa/gpu"])
def test_without_a_configured_root_the_file_is_looked_for(tmp_path, root):
    tree = write(tmp_path, {f"{root}/accuracy/test_a.py": ""})
    test = NodeId.parse("accuracy/test_a.py::test_a")
    assert locate_test(tree, Config(), test).tests.root == root
    with pytest.raises(InputError, match="did you mean"):
        locate_test(tree, parse_config(b"[tests]\nroot = 'other'"), test)


def test_the_engine_is_told_from_imports():
    assert detect_engine("import torch\nfrom vllm import LLM\n") == "vllm"
    assert detect_engine("import torchvision  # not vllm\n") is None


@pytest.mark.parametrize(
    "body",
    [
        "def f(): return f()\n    f()",
        "x = 9 ** 9 ** 9 ** 9; y = 'a' * 10 ** 12; z = [0] * 10 ** 12; round(1, -10 ** 12)",
        "x = [1]\n    for _ in range(60): x = x + x; x.append(x)\n    serve(x)",
        "s = 'ab'\n    for _ in range(60): s = s + s\n    serve(s)",
        "serve(os.path.dirname(__file__) + '/loop.yaml')",
        "open('imported', 'w').close()",
    ],
)
def test_code_is_never_run_and_cannot_hold_the_tracer_up(tmp_path, monkeypatch, body):
    source = f"def test_a():\n    LLM('m', max_batch_size=8)\n    {body}\n"
    monkeypatch.chdir(tmp_path)
    tree = repository(tmp_path, source, {"tests/loop.yaml": "a: &a [*a, *a]\n"})
    assert written(tree, "test_a") == {"max_batch_size": 8}
    assert not (tmp_path / "imported").exists()
