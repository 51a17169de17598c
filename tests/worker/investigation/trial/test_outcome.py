import pytest

from oomedic.config import Config
from oomedic.config.logs import LogRule
from oomedic.sizes import GIB
from support.trials import Project

KINDS = """
def test_passes(): pass
def test_fails(): assert 0.75 > 0.8, "accuracy"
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


def test_small_objects_that_fill_the_limit_still_leave_a_report(tmp_path):
    source = """
    def test_it():
        held = [take(8192 - 20 - used() / MIB)]
        while True:
            held.append(bytes(400))
    """
    seen = Project(tmp_path, source).run()
    assert (seen.outcome, seen.finding.kind) == ("oom", "host")
    assert seen.memory.headroom_bytes < 4 * 2**20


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
