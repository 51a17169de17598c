"""Edits in the shapes of merged fixes. Each has the lines that a person would write."""

import pytest

from oomedic.errors import InputError
from oomedic.knobs import find_knobs, set_knobs
from support.knob_repository import at, changed_lines, write, written

FRACTION = {"gpu_memory_utilization": 0.4}
RUNNER = """
    import pytest
    from vllm import LLM
    class Runner:
        def __init__(self, model, max_model_len=1024, enforce_eager=False, **kwargs):
            if on_xpu() and kwargs.get("gpu_memory_utilization") is None:
                kwargs["gpu_memory_utilization"] = 0.9
            kwargs.setdefault("max_num_seqs", 64)
            LLM(model, max_model_len=max_model_len, enforce_eager=enforce_eager,
                enable_chunked_prefill=False, **kwargs)
    @pytest.fixture
    def vllm_runner():
        return Runner
"""


def project(root, source, files=None):
    return write(root, {"tests/test_it.py": source, **(files or {})})


def added(tree, settings, test="test_a", platforms=()):
    set_knobs(*at(tree, test), settings, platforms=platforms)
    return [line[1:].strip() for line in changed_lines(tree) if line[0] == "+"]


def knobs(tree, test="test_a"):
    return {knob.name: knob for knob in find_knobs(*at(tree, test)).knobs}


@pytest.mark.parametrize(
    ("settings", "keywords"),
    [
        (FRACTION, "gpu_memory_utilization=0.4"),
        ({"max_model_len": 512}, "max_model_len=512"),
        ({"max_num_seqs": 8}, "max_num_seqs=8"),
        ({"enforce_eager": 1}, "enforce_eager=True"),
        ({"max_num_batched_tokens": 512}, "max_num_batched_tokens=512, max_model_len=512"),
        ({"limit_mm_per_prompt.video": 0}, 'limit_mm_per_prompt={"video": 0}'),
    ],
)
def test_a_runners_setting_goes_into_the_tests_own_call(tmp_path, settings, keywords):
    source = 'def test_a(vllm_runner):\n    vllm_runner("m")\n'
    tree = project(tmp_path, source, {"tests/conftest.py": RUNNER})
    assert added(tree, settings) == [f'vllm_runner("m", {keywords})']


@pytest.mark.parametrize(
    ("models", "readers"),
    [(list("ab"), ("tests/test_it.py::test_a[b]",)), (list("abcdefghijk"), ())],
)
def test_a_few_other_parameters_get_it_too(tmp_path, models, readers):
    source = f'@pytest.mark.parametrize("model", {models})\ndef test_a(model):\n    LLM(model)\n'
    tree = project(tmp_path, f"import pytest\nfrom vllm import LLM\n{source}")
    (change,) = set_knobs(*at(tree, "test_a[a]"), FRACTION)
    assert change.readers == readers
    assert (b" if model == " in tree.diff()) == (not readers)


def test_a_class_server_gets_it_and_not_the_flags_that_all_classes_share(tmp_path):
    server = """
        class Test{}(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                popen_launch_server("m", "url", 5, other_args=FLAGS)
    """
    tests = "".join(f"\n            def test_{n}(self): ..." for n in range(12))
    head = '\n        import unittest\n        FLAGS = ["--tp", "2"]'
    tree = project(tmp_path, head + "".join(server.format(n) + tests for n in "AB"))
    (change,) = set_knobs(*at(tree, "TestA::test_0"), {"mem_fraction_static": 0.7})
    assert b'other_args=[*FLAGS, "--mem-fraction-static", "0.7"]' in tree.diff()
    assert set(change.readers) == {f"tests/test_it.py::TestA::test_{n}" for n in range(1, 12)}


def test_no_shared_place_is_taken_where_another_test_sets_the_knob(tmp_path):
    source = """
        FLAGS = []
        class TestA:
            flags = FLAGS
            @classmethod
            def setup_class(cls):
                run(["vllm", "serve", *cls.flags])
            def test_a(self): ...
        class TestB(TestA):
            flags = ["--gpu-memory-utilization=0.2", *FLAGS]
    """
    with pytest.raises(InputError, match=r"also reach .*TestB::test_a"):
        set_knobs(*at(project(tmp_path, source), "TestA::test_a"), FRACTION)


@pytest.mark.parametrize(
    "start",
    [
        "LLM(**asdict(args))",
        "LLM(**vars(args))",
        'LLM(**(asdict(args) | {"seed": 0}))',
        "(lambda **given: LLM(**given))(**args.__dict__)",
    ],
)
def test_beside_all_of_an_objects_fields_no_keyword_is_added(tmp_path, start):
    head = "from dataclasses import asdict\nfrom vllm import LLM, EngineArgs\n"
    tree = project(tmp_path, f'{head}def test_a():\n    args = EngineArgs("m")\n    {start}\n')
    assert added(tree, FRACTION) == ['args = EngineArgs("m", gpu_memory_utilization=0.4)']


@pytest.mark.parametrize(
    "start",
    [
        "LLM(**vars(parser.parse_args([])))",
        "run(['vllm', 'serve', *read_flags()])",
        "run(['vllm', 'serve'] + yaml.safe_load(open(where()))['flags'])",
        "LLM('a', gpu_memory_utilization=0.8); LLM('b', **guess())",
    ],
)
def test_what_was_not_read_is_not_taken_for_unset(tmp_path, start):
    tree = project(tmp_path, f"from vllm import LLM\ndef test_a():\n    {start}\n")
    with pytest.raises(InputError, match="may set it"):
        set_knobs(*at(tree, "test_a"), FRACTION)


def test_flags_that_two_servers_share_are_copied_for_the_one_without_the_knob(tmp_path):
    source = """
        def test_a():
            flags = ["--seed", "1"]
            RemoteOpenAIServer("a", [*flags, "--max-num-seqs", "4"])
            RemoteOpenAIServer("b", [*flags, "--max-num-seqs", "64"])
            RemoteOpenAIServer("c", flags)
    """
    assert added(project(tmp_path, source), {"max_num_seqs": 8}) == [
        'RemoteOpenAIServer("b", [*flags, "--max-num-seqs", "8"])',
        'RemoteOpenAIServer("c", [*flags, "--max-num-seqs", "8"])',
    ]


def test_each_engine_of_a_test_gets_it(tmp_path):
    source = """
        from vllm import LLM
        def serve(*flags):
            run(["vllm", "serve", *flags])
        def test_a():
            serve("--max-num-seqs", "64")
            serve("--seed", "1")
            LLM("m")
            LLM("n", max_num_seqs=None)
    """
    assert added(project(tmp_path, source), {"max_num_seqs": 8}) == [
        'serve("--max-num-seqs", "8")',
        'serve("--seed", "1", "--max-num-seqs", "8")',
        'LLM("m", max_num_seqs=8)',
        'LLM("n", max_num_seqs=8)',
    ]


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ('["--seed", "1"]', ['flags: ["--seed", "1", "--gpu-memory-utilization", "0.4"]']),
        ("\n    - --seed\n    - '1'", ["- '--gpu-memory-utilization'", "- '0.4'"]),
        ("[--device-memory-utilization=0.9]", ["flags: [--device-memory-utilization=0.4]"]),
    ],
)
def test_cases_in_a_file_that_a_variable_picks(tmp_path, flags, lines):
    source = """
        import os, pytest, yaml
        CASES = yaml.safe_load(open(os.environ.get("CASES", "tests/cases.yaml")))
        @pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
        def test_a(case):
            run(["vllm", "serve", *case["flags"]])
    """
    cases = f"- name: one\n  flags: {flags}\n- name: two\n  flags: []\n".replace(" \n", "\n")
    tree = project(tmp_path, source, {"tests/cases.yaml": cases})
    assert added(tree, FRACTION, "test_a[one]") == lines
    assert find_knobs(*at(tree, "test_a[of another file]")).refusals


@pytest.mark.parametrize(
    ("args", "lines"),
    [
        ('"--seed 1"', ['args: "--seed 1 --gpu-memory-utilization 0.4"']),
        (">-\n  --seed 1\n  --enforce-eager", ["--gpu-memory-utilization 0.4"]),
        (">-\n  --gpu-memory-utilization 0.9", ["--gpu-memory-utilization 0.4"]),
    ],
)
def test_a_hook_that_makes_a_case_of_each_file(tmp_path, args, lines):
    source = """
        import shlex, yaml
        def pytest_generate_tests(metafunc): ...
        def test_a(config_file):
            flags = shlex.split(yaml.safe_load(config_file.read_text())["args"])
            flags.append("--quiet")
            RemoteOpenAIServer("m", flags)
    """
    tree = project(tmp_path, source, {"tests/configs/small.yaml": f"args: {args}\nshots: 5\n"})
    assert added(tree, FRACTION, "test_a[small]") == lines


@pytest.mark.parametrize(("folder", "is_edited"), [("examples", True), ("product", False)])
def test_a_config_outside_the_tests_is_edited_unless_a_package_ships_it(
    tmp_path, folder, is_edited
):
    source = f"def test_a():\n    run('trtllm-serve --config {folder}/a.yaml')\n"
    files = {"product/__init__.py": "", f"{folder}/a.yaml": "max_batch_size: 8\n"}
    assert bool(written(project(tmp_path, source, files), "test_a")) == is_edited


@pytest.mark.parametrize(
    "condition",
    [
        "get_sm_version() in (100, 103)",
        "torch.cuda.get_device_capability()[0] >= 10",
        "torch.cuda.get_device_capability() == (10, 0)",
        "current_platform.is_device_capability_family(100)",
    ],
)
@pytest.mark.parametrize(
    ("platforms", "values"),
    [(["sm100"], (4, 32)), (["DGX_H100"], (64, 4)), (["sm90", "sm100"], (4, 4))],
)
def test_the_architecture_picks_its_branch(tmp_path, condition, platforms, values):
    line = "LLM('m', max_num_seqs={} if %s else {})" % condition  # noqa: UP031
    tree = project(tmp_path, f"def test_a():\n    {line.format(64, 32)}\n")
    assert added(tree, {"max_num_seqs": 4}, platforms=platforms) == [line.format(*values)]


@pytest.mark.parametrize(
    ("decorator", "statement"),
    [
        ("", "mocker.patch.object(sizes.Quiz, 'ANSWER', 8192)"),
        ("", "mocker.patch('sizes.Quiz.ANSWER', new=8192)"),
        ("", "mocker.patch.multiple(sizes.Quiz, ANSWER=8192)"),
        ("", "mocker.setattr(sizes, 'Quiz', Long)"),
        ("@mock.patch.object(sizes.Quiz, 'ANSWER', 8192)", "pass"),
    ],
)
def test_a_patched_constant_has_its_patched_value(tmp_path, decorator, statement):
    source = f"""
        import sizes
        from unittest import mock
        class Long:
            ANSWER = 8192
        {decorator}
        def test_a(mocker):
            {statement}
            LLM("m", max_seq_len=sizes.Quiz.ANSWER)
    """
    tree = project(tmp_path, source, {"tests/sizes.py": "class Quiz:\n    ANSWER = 256\n"})
    assert written(tree, "test_a") == {"max_seq_len": 8192}


def test_a_patch_ends_with_its_block_unless_a_fixture_yields_in_it(tmp_path):
    source = """
        import pytest
        from unittest.mock import patch
        class Quiz:
            ANSWER = BATCH = 256
        @pytest.fixture
        def small():
            with patch.object(Quiz, "BATCH", 8):
                yield
        def test_a(small):
            with patch.object(Quiz, "ANSWER", 8192):
                pass
            LLM("m", max_seq_len=Quiz.ANSWER, max_batch_size=Quiz.BATCH)
    """
    assert written(project(tmp_path, source), "test_a") == {"max_seq_len": 256, "max_batch_size": 8}


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({}, ("--cuda-graph-max-bs", "--disable-cuda-graph")),
        (
            {"requirements/ci.txt": "sglang==1.0.1"},
            ("--cuda-graph-max-bs-decode", "--disable-decode-cuda-graph"),
        ),
        (
            {"requirements.txt": "sglang[all]==0.5.9"},
            ("--cuda-graph-max-bs", "--disable-cuda-graph"),
        ),
        (
            {"pyproject.toml": 'dependencies = ["sglang>=0.5,<1"]'},
            ("--cuda-graph-max-bs", "--disable-cuda-graph"),
        ),
        (
            {"python/sglang/srt/server_args.py": "cuda_graph_max_bs_decode: int"},
            ("--cuda-graph-max-bs-decode", "--disable-cuda-graph"),
        ),
    ],
)
def test_a_flag_is_spelt_as_the_release_in_use_does(tmp_path, files, flags):
    tree = project(tmp_path, 'def test_a():\n    run("sglang serve m")\n', files)
    lines = added(tree, {"cuda_graph_max_bs": 8, "disable_cuda_graph": 1})
    assert lines == ['run("sglang serve m {} 8 {}")'.format(*flags)]


@pytest.mark.parametrize(
    ("start", "saving"),
    [
        ("LLM('m')", 1),
        ("LLM('m', enforce_eager=False)", None),
        ("LLM('m', enforce_eager=True)", "no knob"),
        ("run('vllm serve --enforce-eager --max-num-seqs 8')", "no knob"),
    ],
)
def test_a_search_is_offered_only_a_switch_that_the_test_leaves_alone(tmp_path, start, saving):
    found = knobs(project(tmp_path, f"from vllm import LLM\ndef test_a():\n    {start}\n"))
    assert getattr(found.get("enforce_eager"), "saving", "no knob") == saving


TRAINER = """
    from dataclasses import dataclass
    import transformers
    class Base(transformers.TrainingArguments): ...
    @dataclass
    class GroupConfig(Base):
        num_generations: int = 8
"""


@pytest.mark.parametrize(
    ("config", "batch", "keywords"),
    [
        ("trl.SFTConfig(x=1", 1, "per_device_train_batch_size=1"),
        ("trl.GRPOConfig(x=1", 4, "per_device_train_batch_size=4, num_generations=4"),
        ("GroupConfig(x=1", 3, "per_device_train_batch_size=3, num_generations=3"),
        ("GroupConfig(gradient_accumulation_steps=4", 2, "per_device_train_batch_size=2"),
    ],
)
def test_a_trainers_batch_takes_its_groups_along(tmp_path, config, batch, keywords):
    source = f"import trl\nfrom own import GroupConfig\ndef test_a():\n    train({config}))\n"
    tree = project(tmp_path, source, {"own.py": TRAINER})
    assert added(tree, {"per_device_train_batch_size": batch}) == [f"train({config}, {keywords}))"]


def test_a_batch_that_no_group_divides_is_neither_offered_nor_set(tmp_path):
    tree = project(tmp_path, "import trl\ndef test_a():\n    train(trl.GRPOConfig())\n")
    assert knobs(tree)["per_device_train_batch_size"].minimum == 2
    with pytest.raises(InputError, match="num_generations would have to be 1"):
        set_knobs(*at(tree, "test_a"), {"per_device_train_batch_size": 1})


def test_continuous_batching_has_a_fraction(tmp_path):
    source = "import transformers\ndef test_a(model):\n    model.generate_batch([])\n"
    assert added(project(tmp_path, source), {"max_memory_percent": 0.5}) == [
        "from transformers import ContinuousBatchingConfig",
        "model.generate_batch([],",
        "continuous_batching_config=ContinuousBatchingConfig(max_memory_percent=0.5))",
    ]


def test_a_constant_that_sizes_the_parameters_is_found(tmp_path):
    source = """
        import pytest, torch
        IMAGES = 2
        inputs = []
        for side in (12, 13):
            inputs.append(torch.rand(IMAGES, side) * 2)
        @pytest.mark.parametrize("image", inputs)
        def test_a(image): ...
        @pytest.mark.parametrize("image", inputs[:1])
        def test_b(image): ...
    """
    declared = project(tmp_path, source, {".oomedic.toml": "[[knobs]]\nname = 'IMAGES'"})
    assert written(declared, "test_a") == {"IMAGES": 2}
    (tmp_path / ".oomedic.toml").unlink()
    (change,) = set_knobs(*at(project(tmp_path, source), "test_a"), {"IMAGES": 1})
    assert (change.line, change.readers) == (3, ("tests/test_it.py::test_b",))


@pytest.mark.parametrize(
    ("statement", "reader"),
    [
        ('print(f"{names["é"]} {"\\n".join(names)}")', "tests/test_other.py::test_b"),
        ("print 'no Python that can be read'", "tests/test_other.py"),
    ],
)
def test_a_reader_in_newer_syntax_is_named(tmp_path, statement, reader):
    source = "BATCH = 64\ndef test_a():\n    LLM('m', max_num_seqs=BATCH)\n"
    other = f"from test_it import BATCH\ndef test_b():\n    {statement}\n    run(BATCH)\n"
    tree = project(tmp_path, source, {"tests/test_other.py": other})
    (change,) = set_knobs(*at(tree, "test_a"), {"max_num_seqs": 8})
    assert change.readers == (reader,)


def test_a_value_beside_and_inside_newer_f_strings_is_edited(tmp_path):
    line = 'run(f"vllm serve {"\\t".join("é")} --max-num-seqs {sizes["batch"]}", max_model_len={})'
    source = f'def test_a():\n    sizes = {{"batch": 64}}\n    {line.replace("{}", "512")}\n'
    lines = added(project(tmp_path, source), {"max_num_seqs": 8, "max_model_len": 64})
    assert lines == ['sizes = {"batch": 8}', line.replace("{}", "64")]
