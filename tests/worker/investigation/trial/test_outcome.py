import pytest

from oomedic.config import Config
from oomedic.config.logs import LogRule
from oomedic.sizes import GIB
from support.trials import Project

KINDS = """
def test_passes(): pass
def test_fails(): assert 0.75 > 0.8, "accuracy"
def test_fills_the_disk(): os.write(os.open("/dev/full", os.O_WRONLY), b"x")
def test_runs_out(): take(9000)
def test_recovers():
    try:
        take(9000)
    except MemoryError:
        import traceback; traceback.print_exc()
def test_starves(): raise ValueError("No available memory for the cache " + "blocks.")
@pytest.mark.skip(reason="waived")
def test_skipped(): pass
@pytest.mark.xfail(reason="known")
def test_xfails(): assert False
@pytest.mark.xfail
def test_xfails_by_oom(): take(9000)
@pytest.mark.xfail
def test_xpasses(): pass
@pytest.mark.xfail(strict=True)
def test_xpasses_strictly(): pass
@pytest.fixture
def broken(): raise RuntimeError("no model")
def test_set_up_fails(broken): pass
@pytest.fixture
def huge(): return take(9000)
def test_set_up_runs_out(huge): pass
@pytest.fixture
def messy():
    yield
    raise RuntimeError("messy")
def test_teardown_fails(messy): pass
SERVER = [sys.executable, "-c", "import buffers; buffers.take(9000)"]
def test_child_runs_out(): subprocess.run(SERVER, check=True)
def test_silenced_child_runs_out():
    assert subprocess.run(SERVER, stderr=subprocess.DEVNULL).returncode == 0
def test_fails_after_others_ran_out(): assert False
"""


def test_each_item_gets_its_own_outcome_and_the_last_decides(tmp_path):
    expected = {
        "test_xpasses": "passed",
        "test_passes": "passed",
        "test_fails": "failed",
        "test_fills_the_disk": "error",
        "test_runs_out": "oom",
        "test_recovers": "passed",
        "test_starves": "starved",
        "test_skipped": "skipped",
        "test_xfails": "skipped",
        "test_xfails_by_oom": "oom",
        "test_xpasses_strictly": "failed",
        "test_set_up_fails": "error",
        "test_set_up_runs_out": "oom",
        "test_teardown_fails": "failed",
        "test_child_runs_out": "oom",
        "test_silenced_child_runs_out": "oom",
        "test_fails_after_others_ran_out": "failed",
    }
    project = Project(tmp_path, KINDS)
    seen = project.run(*expected, config=project.config("-x"))
    assert [(case.test, case.outcome) for case in seen.cases] == [
        (f"test_it.py::{name}", outcome) for name, outcome in expected.items()
    ]
    assert (seen.outcome, seen.reason, seen.finding) == (
        "failed",
        "AssertionError: assert False",
        None,
    )


def test_an_oom_carries_its_finding_whatever_pytest_prints(tmp_path):
    project = Project(tmp_path, KINDS)
    seen = project.run("test_runs_out", config=project.config("--tb=no", "-qq", "--capture=fd"))
    assert (seen.outcome, seen.finding.test) == ("oom", "test_it.py::test_runs_out")
    assert seen.memory.requested_bytes == 9000 * 2**20
    assert seen.memory.peak_bytes < GIB


def test_a_repository_names_its_own_oom(tmp_path):
    project = Project(tmp_path, "def test_it(): raise RuntimeError('arena ' + 'exhausted')")
    rules = (LogRule(kind="device", pattern="arena exhausted"),)
    assert (
        project.run(config=Config(tests=project.config().tests, log_rules=rules)).outcome == "oom"
    )


@pytest.mark.parametrize(
    ("sizes", "outcome"), [("1, 9000, 1", "oom"), ("1, pytest.param(1, marks=SKIP)", "passed")]
)
def test_an_id_without_parameters_means_all_of_them(tmp_path, sizes, outcome):
    source = f"""
    SKIP = pytest.mark.skip
    @pytest.mark.parametrize("size", [{sizes}])
    def test_it(size): take(size)
    """
    assert Project(tmp_path, source).run().outcome == outcome


@pytest.mark.parametrize(
    ("source", "outcome", "words"),
    [
        ("def test_other(): pass", "error", "not found"),
        ("import no_such_module", "error", "no_such_module"),
        ("WEIGHTS = take(9000)", "oom", "9000 MiB"),
        ("pytest.skip('no GPU', allow_module_level=True)", "skipped", "no GPU"),
        ("def test_it(): os._exit(0)", "failed", "exited with 0"),
        ("def test_it(): os.kill(os.getpid(), 9)", "failed", "signal 9"),
        ("def test_it(): pytest.exit('enough', 0)", "error", "without a result"),
    ],
)
def test_a_test_that_did_not_finish_is_no_pass(tmp_path, source, outcome, words):
    seen = Project(tmp_path, source).run()
    assert seen.outcome == outcome
    assert words in seen.reason


def test_a_wordless_crash_at_the_limit_is_an_oom(tmp_path):
    source = """
    def test_it():
        held = take(8192 - 2 - used() / MIB)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert Project(tmp_path, source).run().outcome == "oom"


def test_small_objects_that_fill_the_limit_are_an_oom_with_a_record(tmp_path):
    source = """
    def test_it():
        held = [take(8192 - 20 - used() / MIB)]
        while True:
            held.append(bytes(400))
    """
    seen = Project(tmp_path, source).run()
    assert seen.outcome == "oom" and seen.memory.headroom_bytes < 4 * 2**20
    # Once Python cannot make a frame, memray's stack is stale, and may crash it before the report.
    assert seen.finding.kind == "host" if seen.finding else "from the limit" in seen.reason


def test_a_hang_is_a_timeout(tmp_path):
    seen = Project(tmp_path, "def test_it(): time.sleep(600)").run(seconds=1.5)
    assert seen.outcome == "timeout"


def test_a_command_that_runs_no_pytest_is_an_error(tmp_path):
    project = Project(tmp_path)
    seen = project.run(config=project.config(command=("true",)))
    assert (seen.outcome, seen.memory) == ("error", None)
    assert "did not reach pytest" in seen.reason


def test_tests_that_the_command_names_itself_do_not_run(tmp_path):
    project = Project(tmp_path, KINDS)
    seen = project.run("test_passes", config=project.config("test_it.py"))
    assert [(case.test, case.outcome) for case in seen.cases] == [
        ("test_it.py::test_passes", "passed")
    ]


def test_a_nested_pytest_has_no_say(tmp_path):
    source = """
    def test_it():
        inner = subprocess.run([sys.executable, "-m", "pytest", "test_it.py::test_inner"])
        assert inner.returncode == 1
    def test_inner(): assert False
    """
    seen = Project(tmp_path, source).run()
    assert (seen.outcome, len(seen.cases)) == ("passed", 1)


def test_the_order_given_survives_xdist_and_shuffling(tmp_path):
    conftest = """
    def pytest_collection_modifyitems(items):
        items.sort(key=lambda item: item.name)
    """
    source = """
    ORDER = []
    def test_b(): ORDER.append("b")
    def test_a(): assert ORDER == ["b"]
    """
    project = Project(tmp_path, source, conftest=conftest)
    seen = project.run("test_b", "test_a", config=project.config("-p", "xdist", "-n", "2"))
    assert (seen.outcome, seen.reason) == ("passed", "")
    assert [case.test for case in seen.cases] == ["test_it.py::test_b", "test_it.py::test_a"]


# As flaky does, this runs a failed test again and reports only the last attempt.
SILENT_RERUN = """
from _pytest.runner import runtestprotocol

def pytest_runtest_protocol(item, nextitem):
    for attempt in range(2):
        reports = runtestprotocol(item, nextitem=nextitem, log=False)
        if not any(report.failed for report in reports):
            break
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    return True
"""
HIDDEN = """
import traceback, unittest
ATTEMPTS = []
def first(name):
    ATTEMPTS.append(name)
    return ATTEMPTS.count(name) == 1
def test_flaky(): take(9000 if first("flaky") else 1)
def test_flaky_child():
    size = 9000 if first("child") else 1
    assert not subprocess.call([sys.executable, "-c", f"import buffers; buffers.take({size})"])
def test_retries_itself():
    try:
        take(9000)
    except MemoryError:
        traceback.print_exc()
        print("retry() failed once (0th try, maximum 1 retries)")
def test_skips_itself():
    try:
        take(9000)
    except MemoryError:
        pytest.skip("too large")
"""


def test_no_rerun_or_skip_hides_an_oom(tmp_path):
    names = ("test_flaky", "test_flaky_child", "test_retries_itself", "test_skips_itself")
    seen = Project(tmp_path, HIDDEN, conftest=SILENT_RERUN).run(*names)
    assert [case.outcome for case in seen.cases] == ["oom"] * 4


def test_each_subtest_is_a_case_and_an_xfail_does_not_hide_its_oom(tmp_path):
    source = """
    import unittest
    class TestOld(unittest.TestCase):
        def test_it(self):
            for size in (1, 2):
                with self.subTest(size=size):
                    if size == 2: self.skipTest("the pool is too small")
    @pytest.mark.xfail
    def test_it(subtests):
        for size in (1, 9000):
            with subtests.test("sized", size=size, of=object()): take(size)
    """
    seen = Project(tmp_path, source).run("TestOld::test_it", "test_it")
    assert {case.test.partition("::")[2]: case.outcome for case in seen.cases} == {
        "TestOld::test_it": "passed",
        "TestOld::test_it [size=1]": "passed",
        "TestOld::test_it [size=2]": "skipped",
        "test_it": "oom",
        "test_it [sized, of=<object object>, size=1]": "passed",
        "test_it [sized, of=<object object>, size=9000]": "oom",
    }
    assert (seen.outcome, seen.error_type) == ("oom", "MemoryError")


def test_an_earlier_test_that_does_not_run_has_no_case_and_stops_nothing(tmp_path):
    project = Project(tmp_path, KINDS, broken="import absent", test_other="def test_a(): pass")
    earlier = ("test_gone", "gone.py::test_it", "broken.py::test_it", "test_fails", "test_other.py")
    seen = project.run(*earlier, "test_passes", config=project.config("-k", "not test_fails"))
    assert [case.test for case in seen.cases] == [
        "test_other.py::test_a",
        "test_it.py::test_passes",
    ]
    assert seen.outcome == "passed"


def test_a_pytest_that_the_probe_did_not_reach_is_an_error_even_if_it_ran_out(tmp_path):
    project = Project(tmp_path, "def test_it(): take(9000)")
    like_tox = ("env", "-u", "PYTHONPATH", "-u", "PYTEST_PLUGINS", *project.config().tests.command)
    seen = project.run(config=project.config(command=like_tox))
    assert seen.outcome == "error" and "in tox, by pass_env" in seen.reason
