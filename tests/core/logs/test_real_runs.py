"""Logs that pytest, xdist and unittest really wrote."""

import os
import subprocess
import sys
import textwrap

import pytest

from oomedic.logs import read_log, scan
from support.ci_logs import requested_by_test, torch_oom

ENGINE = f'''
import os, socket, subprocess, sys

class OutOfMemoryError(RuntimeError):
    pass

def message(gib):
    return "{torch_oom("GIBS")}".replace("GIBS", str(gib))

def allocate(gib):
    """Fails with CUDA out of memory when the card is full."""
    raise OutOfMemoryError(message(gib))

def serve(gib):
    subprocess.run([sys.executable, "-c", f"import engine; engine.allocate({{gib}})"])

def request():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        socket.create_connection(closed.getsockname())
'''
FIRST = """
import warnings
import pytest
import engine

def test_warm_up():
    warnings.warn("CUDA error: out of memory")

def test_provokes():
    with pytest.raises(RuntimeError, match="CUDA out of memory") as caught:
        engine.allocate(9)
    print(f"\\n{caught.type.__name__}: {caught.value}")

@pytest.mark.skip(reason="CUDA out of memory")
def test_skipped(): ...

def test_same_name():
    engine.allocate(1)

@pytest.mark.xfail(reason="CUDA out of memory")
def test_expected():
    engine.allocate(9)

@pytest.mark.parametrize("text", ["CUDA out of memory"])
def test_only_speaks_of_it(text):
    try:
        pass
    except MemoryError:
        raise RuntimeError("CUDA out of memory")
    assert text == "fine"

def test_server():
    engine.serve(2)
    engine.request()
"""
SECOND = """
import pytest
import engine

@pytest.fixture
def model():
    engine.allocate(3)

def test_set_up(model): ...

def test_same_name():
    assert 1 == 2

class TestBig:
    @pytest.mark.parametrize("case", ["small", "a - b [c]::d"])
    def test_case(self, case):
        if case != "small":
            engine.allocate(4)

def test_host():
    bytearray(2**62)
"""
CASE = "test_2.py::TestBig::test_case[a - b [c]::d]"
EXPECTED = {
    "test_1.py::test_same_name": 1,
    "test_1.py::test_server": 2,
    "test_2.py::test_set_up": 3,
    CASE: 4,
    "test_2.py::test_host": "host",
}


def run(folder, files, *arguments, **variables):
    for name, text in {"engine.py": ENGINE, **files}.items():
        (folder / name).write_text(textwrap.dedent(text))
    environment = {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    return subprocess.run(
        [sys.executable, "-u", *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    ).stdout


def run_suite(folder, options, **variables):
    files = {"test_1.py": FIRST, "test_2.py": SECOND}
    return run(folder, files, "-m", "pytest", *options.split(), **variables)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-q --tb=short -rA",
        "-v --color=yes --showlocals --durations=0 -ra",
        "-v -s",
        "-vv -s --tb=native --color=yes -rN",
        "-v -p xdist -n 2",
        "-rN",
        "--tb=line",
        "-s",
        "-v --tb=line --color=yes",
    ],
)
def test_each_oom_goes_to_its_own_test(tmp_path, options):
    assert requested_by_test(scan([run_suite(tmp_path, options)])) == EXPECTED


def test_names_the_tests_that_ran_before(tmp_path):
    log = run_suite(tmp_path, "-v", CI="true")
    stamped = b"".join(b"2031-01-02T03:04:05.6789012Z %s\r\n" % line for line in log.splitlines())
    reading = read_log([stamped])
    assert requested_by_test(reading.findings) == EXPECTED
    assert len(reading.failed_tests) == 7
    by_test = {finding.test: finding for finding in reading.findings}
    first = by_test["test_1.py::test_same_name"]
    assert first.after == ("test_1.py::test_warm_up", "test_1.py::test_provokes")
    assert b"Tried to allocate 1.00 GiB" in log.splitlines()[first.line - 1]
    assert by_test["test_2.py::test_host"].after[-1] == CASE


def test_with_xdist_only_the_same_worker_ran_before(tmp_path):
    found = scan([run_suite(tmp_path, "-v -p xdist -n 2 --dist loadfile")])
    assert requested_by_test(found) == EXPECTED
    after = {finding.test: finding.after for finding in found}
    assert after[CASE] == tuple(
        f"test_2.py::{name}"
        for name in ("test_set_up", "test_same_name", "TestBig::test_case[small]")
    )


@pytest.mark.parametrize("family", ["xunit1", "xunit2"])
def test_reads_a_junit_report(tmp_path, family):
    options = f"--junitxml=r.xml -o junit_logging=all -o junit_family={family} --color=yes"
    run_suite(tmp_path, options)
    report = (tmp_path / "r.xml").read_bytes()
    found = scan([report])
    assert requested_by_test(found) == EXPECTED
    assert found[0].after == ("test_1.py::test_warm_up", "test_1.py::test_provokes")
    for finding in found[:4]:
        assert b"CUDA out of memory" in report.splitlines()[finding.line - 1]
    assert scan(report[at : at + 7] for at in range(0, len(report), 7)) == found


def test_a_run_that_passes_has_no_finding(tmp_path):
    log = run_suite(tmp_path, "-q -s test_1.py::test_provokes test_1.py::test_expected")
    assert b"CUDA out of memory" in log
    assert scan([log]) == []


def test_a_shared_server_dies_before_the_test_that_notices(tmp_path):
    source = """
        import engine
        def test_a(): engine.serve(5)
        def test_b(): engine.request()
        def test_c(): engine.request()
        """
    log = run(tmp_path, {"test_s.py": source}, "-m", "pytest", "-v", "-s")
    assert requested_by_test(scan([log])) == {"test_s.py::test_b": 5}


WRAPPER = """
    import subprocess, sys
    import pytest
    @pytest.mark.parametrize("case", ["test_1.py -k same_name"])
    def test_unittests_v2(case):
        subprocess.run([sys.executable, "-m", "pytest", "-v", *case.split()], check=True)
    def test_expects_a_failure():
        assert subprocess.call([sys.executable, "-m", "pytest", "test_2.py", "-k", "set_up"])
    """


@pytest.mark.parametrize("options", ["-vs", "-v"])
def test_a_wrapped_run_gives_the_inner_test(tmp_path, options):
    files = {"test_1.py": FIRST, "test_2.py": SECOND, "test_unittests.py": WRAPPER}
    log = run(tmp_path, files, "-m", "pytest", options, "test_unittests.py")
    assert requested_by_test(scan([log])) == {"test_1.py::test_same_name": 1}


UNITTEST = """
    import unittest
    import engine
    class TestA(unittest.TestCase):
        def test_1(self): ...
        def test_2(self): engine.allocate(1)
        def test_3(self): self.assertIn("CUDA out of memory", "fine")
    class TestB(unittest.TestCase):
        def test_1(self):
            engine.serve(2)
            engine.request()
    if __name__ == "__main__":
        unittest.main()
    """


@pytest.mark.parametrize("command", ["-m unittest -v test_u", "test_u.py", "test_u.py -v"])
def test_reads_unittest(tmp_path, command):
    found = scan([run(tmp_path, {"test_u.py": UNITTEST}, *command.split())])
    assert requested_by_test(found) == {
        "test_u.py::TestA::test_2": 1,
        "test_u.py::TestB::test_1": 2,
    }
    if "-v" in command:
        assert found[1].after == ("test_u.py::TestA::test_1",)


def test_without_ids_each_server_goes_to_a_test_of_its_own_file(tmp_path):
    sources = {
        "test_a.py": "def test_provokes(): engine.serve(9)",
        "test_b.py": "def test_fine(): ...\ndef test_refused(): engine.serve(1); engine.request()",
        "test_c.py": "def test_same_size(): engine.serve(1); engine.request()",
        "test_d.py": "def test_kills_the_shared_server(): engine.serve(3)",
        "test_e.py": "def test_notices(): engine.request()",
    }
    files = {name: f"import engine\n{source}" for name, source in sources.items()}
    found = scan([run(tmp_path, files, "-m", "pytest", "-s")])
    assert requested_by_test(found) == {
        "test_b.py::test_refused": 1,
        "test_c.py::test_same_size": 1,
        "test_e.py::test_notices": 3,
    }
    assert (found[1].after, found[1].after_files) == ((), ("test_a.py", "test_b.py", "test_c.py"))


def test_without_ids_the_letters_tell_the_test_that_failed_on_its_score(tmp_path):
    source = """
        import engine
        def test_fine(): ...
        def test_wrong(): assert 1 == 2
        def test_score(): engine.serve(4); assert 0.0 > 0.7
        def test_refused(): engine.request()
        """
    log = run(tmp_path, {"test_s.py": source}, "-m", "pytest", "-s")
    assert requested_by_test(scan([log])) == {"test_s.py::test_score": 4}
