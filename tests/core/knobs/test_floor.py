import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.errors import InputError
from oomedic.knobs import set_memory_floor
from oomedic.knobs._edit.floor import just_past
from oomedic.sizes import GIB, MIB
from support.knob_repository import at, changed_lines, repository, run_pytest, save, write

CONFTEST = """
    import pytest

    def get_device_memory():
        return 81920

    def pytest_runtest_setup(item):
        floor = item.get_closest_marker("skip_less_device_memory")
        if floor and floor.args[0] > get_device_memory():
            pytest.skip()
"""
SOURCE = """
    def test_unmarked():
        LLM("m").run()

    @pytest.mark.skip_less_device_memory(40000)
    class TestMarkedClass:
        def test_a(self):
            LLM("m").run()
        def test_b(self):
            LLM("m").run()

    @pytest.mark.parametrize("kind", ["a", pytest.param("b", marks=pytest.mark.x), "c"])
    def test_single(kind):
        LLM("m").run()

    @pytest.mark.skip_less_device_memory(80000)
    @pytest.mark.parametrize("kind,size", [
        ("a", 1),
        ("b", 2),
        pytest.param("c", 3, marks=[pytest.mark.x]),
    ], ids=["first", "second", "third"])
    def test_marked_function(kind, size):
        LLM("m").run()

    @pytest.mark.parametrize("kind", ["a", "b"])
    @pytest.mark.parametrize("wide", [False, True])
    def test_stacked(kind, wide):
        LLM("m").run()

    needs_80 = pytest.mark.skip_less_device_memory(80 * 1000)

    @needs_80
    def test_alias():
        LLM("m").run()

    SHARED = ["a", "b"]

    @pytest.mark.parametrize("kind", SHARED)
    def test_shared(kind):
        LLM("m").run()

    @pytest.mark.parametrize("kind", SHARED)
    def test_also_shared(kind):
        LLM("m").run()
"""
TOO_LARGE = (
    "test_unmarked",
    "TestMarkedClass::test_b",
    "test_single[b]",
    "test_single[c]",
    "test_marked_function[second]",
    "test_stacked[True-a]",
    "test_shared[a]",
    "test_alias",
)


def test_real_pytest_skips_just_the_tests_that_got_a_floor(tmp_path):
    tree = repository(tmp_path, SOURCE, {"tests/conftest.py": CONFTEST, "tests/__init__.py": ""})
    before, _ = run_pytest(tmp_path)
    changes = [set_memory_floor(*at(tree, test), 80 * GIB) for test in TOO_LARGE]
    assert [change.old for change in changes] == [None, 40000, None, None, 80000, None, None, 80000]
    assert {change.new for change in changes} == {82000}
    assert tree.read("tests/test_it.py").count(b"skip_less_device_memory(80000)") == 2
    save(tree)
    after, output = run_pytest(tmp_path)
    assert before.keys() - after.keys() == {f"tests/test_it.py::{test}" for test in TOO_LARGE}
    assert re.search(r"\b10 passed, 8 skipped", output), output


def test_vllms_marker_is_in_decimal_gigabytes_and_is_imported(tmp_path):
    files = {
        "tests/__init__.py": "",
        "tests/utils.py": "def large_gpu_mark(min_gb): ...\ndef wait(): ...\n",
        "tests/test_it.py": "import os\n\nfrom .utils import wait\n\n\ndef test_a(): ...\n",
        "tests/test_old.py": "from .utils import large_gpu_test\n@large_gpu_test(min_gb=48)\n"
        "def test_a(): ...\n",
    }
    tree = write(tmp_path, files)
    for test in ("test_a", "tests/test_old.py::test_a"):
        set_memory_floor(*at(tree, test), 80 * GIB)
    assert [line for line in changed_lines(tree) if line[0] == "+"] == [
        "+from .utils import large_gpu_mark, wait",
        "+@large_gpu_mark(min_gb=86)",
        "+@large_gpu_test(min_gb=86)",
    ]


@pytest.mark.parametrize(
    ("table", "added"),
    [
        (
            "name = 'needs_memory'\nunit = 'GiB'",
            ["+import pytest", "+@pytest.mark.needs_memory(25)"],
        ),
        ("name = 'big'\nmodule = 'qa.marks'", ["+from qa.marks import big", "+@big(25000)"]),
    ],
)
def test_a_declared_marker(tmp_path, table, added):
    source = "import os\n\n\ndef test_a(): ...\n"
    tree = write(tmp_path, {".oomedic.toml": f"[[markers]]\n{table}", "tests/test_it.py": source})
    set_memory_floor(*at(tree, "test_a"), 24 * GIB)
    assert [line for line in changed_lines(tree) if line != "+"] == added


def test_a_repository_without_a_marker_is_told_to_declare_one(tmp_path):
    with pytest.raises(InputError, match=r"declare one under \[\[markers\]\]"):
        set_memory_floor(*at(repository(tmp_path, "def test_a(): ...\n"), "test_a"), GIB)


def test_a_test_that_another_class_inherits_is_refused(tmp_path):
    source = "class TestA:\n    def test_a(self): ...\nclass TestB(TestA): ...\n"
    tree = repository(tmp_path, source, {"tests/conftest.py": CONFTEST})
    with pytest.raises(InputError, match=r"test_it.py:9: .* would also skip .*TestB::test_a"):
        set_memory_floor(*at(tree, "TestA::test_a"), GIB)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(size=st.integers(1, 2**41), unit=st.sampled_from([MIB, GIB, 10**9]))
def test_the_floor_is_just_past_the_device(size, unit):
    assert size < just_past(size, unit) * unit <= max(size * 1.02, size + unit)
