import re
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.config import Config
from oomedic.waivers import list_waivers, rerun_id
from support.waived import ROOT, WAIVES, lift, tree_of

HEAD = "import unittest\nimport pytest\nfrom pytest import mark\nWHY = 'CUDA OOM'\n"
BUG = "https://bugs.example/4711"


def lifted_from(folder, source, test="test_a", **options):
    """«...» marks what must go, and all else must stay."""
    source = HEAD + textwrap.dedent(source)
    tree = tree_of(folder, {"test_m.py": re.sub("[«»]", "", source).encode()})
    lifted = lift(tree, f"test_m.py::{test}", config=Config(), **options)
    assert tree.read("test_m.py").decode() == re.sub("«[^»]*»", "", source)
    assert len(lifted.removed) >= source.count("«")
    return lifted


@pytest.mark.parametrize(
    "decorator",
    [
        'pytest.mark.skip(reason="OOM on H100")',
        'pytest.mark.skip("runs out of memory")  # for now',
        'pytest.mark.skip(\n    reason="CUDA out "\n    "of memory"\n)',
        "mark.skip(reason=WHY)",
        'pytest.mark.skipif(sm() == 90, reason="OOMs on H100")',
        'pytest.mark.skipif(is_ci(), reason="T5 OOMs in the V1 engine")',
        f'pytest.mark.skipif(memory() < 90, reason="{BUG}")',
        'pytest.mark.xfail(reason=f"{WHY} in warm-up", strict=False)',
        "pytest.mark.xfail(raises=torch.OutOfMemoryError)",
        'unittest.skip("oom")',
        f'unittest.skipIf(is_ci(), "see {BUG}.")',
        '(pytest.mark.skip("OOM"))',
    ],
)
def test_removes_a_decorator_that_names_the_oom_or_its_bug(tmp_path, decorator):
    source = f"# why\n@mark.slow\n«@{decorator}\n»@mark.gpu\ndef test_a(): ...\n"
    lifted_from(tmp_path, source, bugs=[BUG])


@pytest.mark.parametrize(
    "decorator",
    [
        "pytest.mark.skip",
        'pytest.mark.skip(reason="flaky")  # not the OOM',
        'pytest.mark.skip(reason="Bloom needs more room")',
        'pytest.mark.skip(reason="hangs; this is not an OOM")',
        f'pytest.mark.skip(reason="{BUG}0")',
        'pytest.mark.skipif(device_count() < 4, reason="needs 4 GPUs")',
        'pytest.mark.skipif(gpu_memory() < 80, reason="OOM on smaller cards")',
        "pytest.mark.skip_less_device_memory(80000)",
    ],
)
def test_leaves_a_skip_with_another_purpose(tmp_path, decorator):
    assert not lifted_from(tmp_path, f"@{decorator}\ndef test_a(): ...\n", bugs=[BUG]).kept


def test_leaves_a_skip_for_another_gpu(tmp_path):
    source = '@mark.skipif(is_a100(), reason="OOM")\ndef test_a(): ...\n'
    assert lifted_from(tmp_path, source).kept[0].why == "A100 was not verified"


def test_removes_an_alias_and_an_unguarded_call_from_this_test_only(tmp_path):
    source = """
        too_big = pytest.mark.skip(reason="OOM")
        class TestM:
        «    @too_big
        »    def test_a(self):
        «        pytest.skip("OOM")
        »        if not has_model():
                    pytest.skip("no model")
            @too_big
            def test_b(self): ...
        """
    lifted_from(tmp_path, source, "TestM::test_a")


@pytest.mark.parametrize(
    "body",
    [
        '«if on_ci():\n    pytest.skip("runs out of memory")\n\n»run()',
        "load()\n«\nif on_ci():\n    raise unittest.SkipTest(WHY)\n»\nrun()",
        'if slow():\n    wait()\n«elif on_ci():\n    pytest.xfail("OOM")\n»run()',
        'with a():\n«    if b():\n        if c():\n            pytest.skip("OOM")\n»    run()',
        'if on_ci():\n    note()\n«    pytest.skip("OOM")\n»run()',
        'load()«; pytest.skip("OOM")»\nrun()',
    ],
)
def test_removes_a_guarded_skip_with_its_guard(tmp_path, body):
    indented = re.sub(r"(?m)^([«»]*)(?=[^«»\n])", r"\1    ", body)
    lifted_from(tmp_path, f"def test_a():\n{indented}\n")


def test_a_branch_that_only_skipped_stays_a_branch(tmp_path):
    source = "import pytest\ndef test_a():\n  if on_ci():\n    {}\n  else:\n    run()\n"
    tree = tree_of(tmp_path, {"test_m.py": source.format("pytest.skip('OOM')")})
    lift(tree, "test_m.py::test_a", config=Config())
    assert tree.read("test_m.py").decode() == source.format("pass")


GUARDED = """
    @mark.parametrize("ddp", [True, False])
    @mark.parametrize("how", ["sum", None, "max"])
    def test_a(how, ddp):
    «    if how != "sum" and ddp:
            pytest.skip("runs out of memory on CI hardware")
    »    run()
    """


def test_a_guard_on_parameters_is_a_waiver_of_the_cases_that_it_stops(tmp_path):
    lifted = lifted_from(tmp_path, GUARDED, "test_a[None-True]")
    assert lifted.also_unwaived == ("test_m.py::test_a[max-True]",)
    assert [waiver.test for waiver in list_waivers(tree_of(tmp_path, {}), Config())] == [
        "test_m.py::test_a[None-True]",
        "test_m.py::test_a[max-True]",
    ]
    assert not lifted_from(tmp_path, re.sub("[«»]", "", GUARDED), "test_a[sum-True]").kept


def test_removes_a_decorator_that_swallows_the_error(tmp_path):
    source = "«@skip_on_cuda_oom()\n»@skip_on_connection_issues()\ndef test_a(): ...\n"
    assert lifted_from(tmp_path, source).removed[0].marker == "skip_on_cuda_oom"


def test_removes_the_flag_of_a_table_s_entry_and_names_its_other_readers(tmp_path):
    source = """
        MODELS = {
            "small": Case(size=1, skip=True),  # gated
            "large": Case(
                size=9,
        «        skip=True,  # TODO: once the OOM is mended
        »    ),
            "huge": Case(size=99, skip=True),  # OOM
        }
        @mark.parametrize("name", list(MODELS))
        def test_a(name): ...
        @mark.parametrize("case", MODELS.values(), ids=list(MODELS))
        def test_b(case): ...
        @mark.parametrize("name", ["large"])
        def test_c(name): ...
        def test_d():
            for case in MODELS.values(): ...
        def test_e():
            run(MODELS["small"])
        """
    lifted = lifted_from(tmp_path, source, "test_a[large]")
    assert lifted.also_unwaived == ("test_m.py::test_b[large]", "test_m.py::test_d")
    listed = [
        waiver.test.partition("::")[2] for waiver in list_waivers(tree_of(tmp_path, {}), Config())
    ]
    assert listed == [
        *("test_a[large]", "test_b[large]", "test_d"),
        *("test_a[huge]", "test_b[huge]", "test_d"),
    ]


REGISTERED = """
    register_cuda_ci(
        est_time=90,
        suite="stage-b",
    «    disabled=(
            "Runs out of "
            "memory on the small runner"
        ),
    »)
    register_cuda_ci(est_time=90, runner_config="4-gpu-b200", disabled="OOM")
    register_amd_ci(est_time=90, suite="stage-b-amd", disabled="OOM")
    register_cpu_ci(est_time=90, suite="cpu", disabled="too slow")
    class TestM(unittest.TestCase):
        def test_a(self): ...
        def test_b(self): ...
    """


def test_enables_a_registered_file_on_the_backend_that_was_verified(tmp_path):
    lifted = lifted_from(tmp_path, REGISTERED, "TestM::test_b")
    assert lifted.also_unwaived == ("test_m.py::TestM::test_a",)
    assert [kept.why for kept in lifted.kept] == ["B200 was not verified", "amd was not verified"]
    tree = tree_of(tmp_path, {})
    first = list_waivers(tree, Config())[0]
    assert str(rerun_id(tree, Config(), first)) == "test_m.py::TestM::test_a"
    on_amd = lift(tree, "test_m.py::TestM::test_a", config=Config(), platforms=["linux-mi325"])
    assert [waiver.platform for waiver in on_amd.removed] == ["amd"]


def test_leaves_a_skip_for_another_backend(tmp_path):
    source = """
        @mark.skipif(is_rocm(), reason="OOM")
        @mark.skipif(sys.platform == "win32", reason="OOM")
        «@mark.skipif(not is_hip() and sys.platform != "darwin", reason="OOM")
        »def test_a(): ...
        """
    assert lifted_from(tmp_path, source).kept[0].why == "amd was not verified"


def test_where_a_linter_runs_the_skip_s_imports_go_with_it(tmp_path):
    source = """\
        import os
        «import pytest
        »
        from checks import is_big«, on_ci», size


        «@pytest.mark.skipif(on_ci() and is_big(), reason="OOM")
        »def test_a(size):
            assert is_big()
        """
    files = {"test_m.py": re.sub("[«»]", "", source), "pyproject.toml": "[tool.ruff]\n"}
    tree = tree_of(tmp_path, files)
    lift(tree, "test_m.py::test_a", config=Config())
    assert tree.read("test_m.py").decode() == re.sub("«[^»]*»", "", textwrap.dedent(source))


def test_where_a_formatter_runs_a_call_that_now_fits_one_line_gets_one(tmp_path):
    rest = "\n\n\ndef test_a(): ...\n"
    source = f'register_cuda_ci(\n    est_time=9, suite="a", disabled="OOM{" again" * 8}"\n){rest}'
    tree = tree_of(tmp_path, {"test_m.py": source, "pyproject.toml": "[tool.black]\n"})
    lift(tree, "test_m.py::test_a", config=Config())
    assert tree.read("test_m.py").decode() == f'register_cuda_ci(est_time=9, suite="a"){rest}'


@pytest.mark.parametrize(
    "entry",
    [
        'pytest.param(8«, marks=mark.skip("OOM")», id="big")',
        'pytest.param(8, id="big"«, marks=[mark.skip("OOM")]»)',
        'pytest.param(8, id="big", marks=[«mark.skip("OOM"), »mark.slow])',
        'pytest.param(8, id="big", marks=[mark.slow«, mark.xfail(reason="OOM")»])',
        'pytest.param(8, id="big"«, marks=(mark.skip("OOM"), mark.skip(WHY))»)',
        'pytest.param(8, id="big"«, marks=(mark.skip("OOM"))»)',
        'pytest.param(\n    8,\n«    marks=mark.skip("OOM"),  # hm\n»    id="big",\n)',
        'pytest.param(8, id="big"«,\n    marks=mark.skip("OOM")»)',
        'pytest.param(8, id="big",  # large\n    «marks=mark.skip("OOM")»)',
    ],
)
def test_removes_the_mark_of_one_parameter(tmp_path, entry):
    other = 'pytest.param(9, marks=mark.skip("OOM"))'
    source = f'@mark.parametrize("n", [1, {entry}, {other}])\ndef test_a(n): ...\n'
    assert lifted_from(tmp_path, source, "test_a[big]").removed[0].test == "test_m.py::test_a[big]"


@pytest.mark.parametrize(
    ("table", "freed"),
    [
        ('{"a": Case(«marks=[mark.skip("OOM")]»), "b": Case(marks=[mark.skip("OOM")])}', ()),
        ('{"a": Case(marks=BIG), "b": Case(marks=BIG)}', ("test_m.py::test_a[b]",)),
    ],
)
def test_removes_a_mark_from_the_table_that_the_parameters_are_made_of(tmp_path, table, freed):
    big = '«mark.skip("OOM")»' if freed else ""
    source = f"""
        BIG = [{big}]
        CASES = {table}
        @mark.parametrize("n", [pytest.param(k, marks=v.marks) for k, v in CASES.items()])
        def test_a(n): ...
        """
    assert lifted_from(tmp_path, source, "test_a[a]").also_unwaived == freed


@pytest.mark.parametrize(
    ("source", "test", "extent"),
    [
        ('@mark.skip("OOM")\nclass TestM:\n  def test_a(self): ...\n', "TestM::test_a", "class"),
        ('pytestmark = [mark.skip("OOM")]\ndef test_a(): ...\n', "test_a", "file"),
        (
            '@mark.skip("OOM")\n@mark.parametrize("n", [1, 2])\ndef test_a(n): ...\n',
            "test_a[1]",
            "parameters",
        ),
        (
            'class Base:\n  @mark.skip("OOM")\n  def test_a(self): ...\nclass TestM(Base): ...\n',
            "TestM::test_a",
            "inherits",
        ),
        (
            'sizes = mark.parametrize("n", [pytest.param(1, marks=mark.skip("OOM"))])\n'
            "@sizes\ndef test_a(n): ...\n@sizes\ndef test_b(n): ...\n",
            "test_a[1]",
            "other tests",
        ),
    ],
)
def test_a_wider_mark_stays_but_for_a_trial(tmp_path, source, test, extent):
    [kept] = lifted_from(tmp_path, source, test).kept
    assert extent in kept.why
    assert kept.still_applies
    tree = tree_of(tmp_path, {})
    lift(tree, f"test_m.py::{test}", config=Config(), wider=True)
    assert b"mark.skip" not in tree.read("test_m.py")
    compile(tree.read("test_m.py"), "test_m.py", "exec")


def test_marks_that_are_computed_stay_but_for_a_trial(tmp_path):
    source = """
        MARKS = [mark.slow]
        MARKS.append(mark.skipif(is_ci(), reason="OOM"))
        @mark.parametrize("n", [pytest.param(1, marks=MARKS)])
        def test_a(n): ...
        """
    assert "computed" in lifted_from(tmp_path, source, "test_a[1]").kept[0].why
    tree = tree_of(tmp_path, {})
    lift(tree, "test_m.py::test_a[1]", config=Config(), wider=True)
    assert b"[pytest.param(1)]" in tree.read("test_m.py")


def test_the_bug_of_the_listed_waiver_counts(tmp_path):
    source = 'import pytest\n@pytest.mark.skip("nvbug 5550123")\ndef test_a(): ...\n'
    waives = "test_m.py::test_a SKIP (https://nvbugs/5550123)\n"
    tree = tree_of(tmp_path, {f"{ROOT}/test_m.py": source, WAIVES: waives})
    assert [waiver.marker for waiver in lift(tree, "test_m.py::test_a").removed] == ["SKIP", "skip"]


STACKED = f"""\
    import pytest
    @pytest.mark.parametrize("tp", [1, 2], ids=["one", "two"])
    @pytest.mark.parametrize("n", [4, pytest.param(8, marks=pytest.mark.skip("{BUG}"))])
    def test_a(n, tp): ...
    @pytest.mark.skip("too slow")
    def test_b(): ...
    """


def test_pytest_runs_what_was_listed_and_lifted(tmp_path):
    tree = tree_of(tmp_path, {"test_m.py": STACKED})
    waivers = list_waivers(tree, Config())
    tests = [waiver.test for waiver in waivers]
    assert tests == ["test_m.py::test_a[8-one]", "test_m.py::test_a[8-two]"]
    assert {(waiver.bug_url, waiver.line) for waiver in waivers} == {(BUG, 3)}
    lifted = lift(tree, tests[0], config=Config(), bugs=[BUG])
    assert lifted.also_unwaived == (tests[1],)
    (tmp_path / "test_m.py").write_bytes(tree.read("test_m.py"))
    command = [sys.executable, "-m", "pytest", "-q", *tests]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert b"2 passed" in run.stdout


OTHER_LINES = st.sampled_from(["@mark.slow", "# naïve", "", "@mark.skip('slow')  # OOM?", "\t"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    before=st.lists(OTHER_LINES, max_size=3),
    after=st.lists(OTHER_LINES, max_size=3),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
)
def test_removal_keeps_every_other_byte(tmp_path_factory, before, after, end, encoding):
    def file(*waiver):
        lines = [*HEAD.splitlines(), *before, *waiver, *after, "def test_a(): ..."]
        return end.join(lines).encode(encoding)

    content = file("@mark.skip(", "    'é OOM',", ")")
    tree = tree_of(tmp_path_factory.mktemp("repo"), {"test_m.py": content})
    lift(tree, "test_m.py::test_a", config=Config())
    assert tree.read("test_m.py") == file()
