"""An OOM goes to the test that it failed or to none, and never to another."""

import contextlib
import io
import random
import unittest

import pytest

from oomedic.logs import read_log
from support.ci_logs import findings, requested_by_test, torch_oom

OOM = f"torch.OutOfMemoryError: {torch_oom(3)}"
SGLANG_LAUNCH = "command=python3 -m sglang.launch_server"


def crash(error=OOM):
    print(f"[2031-01-02 03:04:05 TP0] Scheduler hit an exception:\n{error}")


def refuse(case):
    raise ConnectionError("[Errno 111] Connection refused")


def score(case):
    case.assertGreater(0.1, 0.7)


def hang(case):
    raise KeyboardInterrupt


def run_classes(classes, launch, *, marks, verbose):
    """Runs real unittest. A class is its server's error, if any, and its tests' bodies."""

    def set_up_class(cls):
        print(launch)
        if cls.error:
            crash(cls.error)
            raise RuntimeError("Server process exited with code -9.")

    def set_up(case):
        if marks:
            print(f"[CI Test Method] {type(case).__name__}.{case._testMethodName}")

    suite = unittest.TestSuite()
    for number, (error, bodies) in enumerate(classes):
        members = {f"test_{n}": body for n, body in enumerate(bodies)} | {"error": error}
        members |= {"setUpClass": classmethod(set_up_class), "setUp": set_up}
        cls = type(f"Test{number}", (unittest.TestCase,), members | {"__module__": "__main__"})
        suite.addTests(unittest.defaultTestLoader.loadTestsFromTestCase(cls))
    log = io.StringIO()
    with contextlib.redirect_stdout(log), contextlib.suppress(KeyboardInterrupt):
        unittest.TextTestRunner(log, verbosity=1 + verbose).run(suite)
    return log.getvalue()


def suite_of_files(seed, launch):
    """Returns a log in the shape of SGLang's runner, and the test or class that ran out."""
    draw = random.Random(seed)
    usual = [lambda _: None, lambda _: print("Accuracy: 0.9"), score, refuse]
    usual.append(lambda case: case.skipTest("no"))
    files = [
        [
            (draw.choice([None, None, "KeyError: 'a'"]), draw.choices(usual, k=draw.randint(1, 3)))
            for _ in range(draw.randint(1, 3))
        ]
        for _ in range(2)
    ]
    marks, verbose = draw.random() < 0.6, draw.random() < 0.3
    file = draw.randrange(2)
    cls = draw.randrange(len(files[file]))
    guilty, bodies = f"test/test_{file}.py::Test{cls}", files[file][cls][1]
    ending = draw.choice([None, refuse, score, *[hang] * (marks or verbose)])
    if ending:
        guilty += f"::test_{len(bodies)}"
        bodies = [*bodies, lambda case: crash() or ending(case), refuse]
    files[file][cls] = (None if ending else OOM, bodies)
    log = "".join(
        f".\n.\nBegin ({n}/1):\npython3 /__w/e/e/test/test_{n}.py\n.\n.\n\n"
        + run_classes(classes, launch, marks=marks, verbose=verbose)
        + "\n.\n.\nEnd\n"
        for n, classes in enumerate(files)
    )
    return "".join(f"2031-01-02T03:04:05.0Z {line}\n" for line in log.splitlines()), guilty


def test_a_servers_oom_goes_to_the_test_or_class_that_was_running():
    for seed in range(60):
        log, guilty = suite_of_files(seed, SGLANG_LAUNCH)
        assert requested_by_test(findings(log)) == {guilty: 3}, log


def test_where_output_hides_the_letters_it_goes_to_that_test_or_to_none():
    named = 0
    for seed in range(60):
        log, guilty = suite_of_files(seed, "launching")
        [finding] = findings(log)
        assert finding.test == guilty or (finding.test is None and finding.doubt), log
        named += finding.test == guilty
    assert 30 < named < 60


def test_an_oom_that_a_passing_test_printed_is_not_the_failing_ones():
    bodies = [lambda _: crash(), lambda _: None, score]
    assert findings(run_classes([(None, bodies)], "up", marks=False, verbose=False)) == []


def test_a_module_that_cannot_be_set_up_is_not_the_test_listed_before_it():
    log = f"ERROR: test_a (m.TestA.test_a)\nKeyError: 1\nERROR: setUpModule (n)\n{OOM}\n"
    assert requested_by_test(findings(f"[CI Test Method] TestA.test_a\nEE\n{log}")) == {None: 3}


@pytest.mark.parametrize(
    ("title", "summary"),
    [
        ("TestA.test_big (rows=64)", "SUBFAILED(rows=64) a.py::TestA::test_big"),
        ("TestA.test_big [a b] (n=1)", "SUBFAILED[a b] (n=1) a.py::TestA::test_big"),
        ("TestA.test_big (n=1)", "(n=1) SUBFAIL a.py::TestA::test_big"),
        ("TestA.test_big", "FAILED a.py::TestA::test_big@gpu0"),
    ],
)
def test_a_subtest_or_a_group_is_its_test(title, summary):
    log = f"""
        === FAILURES ===
        ___ TestA.test_small ___
        E   assert 1 == 2
        ___ {title} ___
        E   {OOM}
        === short test summary info ===
        FAILED a.py::TestA::test_small - assert 1 == 2
        {summary} - torch.Ou...
        """
    assert requested_by_test(findings(log)) == {"a.py::TestA::test_big": 3}


@pytest.mark.parametrize("name", ["test_a_shape=f32[8,8]_axis=1", "test_a_f32[8]_x", "test_a[x@y]"])
def test_an_id_keeps_the_values_in_its_name(name):
    assert findings(f"FAILED a.py::T::{name} - {OOM}")[0].test == f"a.py::T::{name}"


@pytest.mark.parametrize(
    ("name", "test"),
    [("test_a@gpu0", "test_a"), ("test_a[x@y]@g", "test_a[x@y]"), ("test_a (n=[1])", "test_a")],
)
def test_a_reports_id_is_one_that_pytest_runs(name, test):
    case = f'<testcase classname="a" name="{name}"><failure message="{OOM}"/></testcase>'
    assert findings(f"<testsuite>{case}</testsuite>")[0].test == f"a.py::{test}"


def test_pytest_sugar_names_a_test_after_its_traceback():
    [finding] = findings(f"""
        Test session starts (platform: linux, pytest-sugar 1.1.1)
         a.py::test_first ✓          33% ███
        ―――――― test_small ――――――
        E   assert 4 == 5
         a.py::test_small \u2a2f          67% ██████
        ―――――― test_big ――――――
        E   {OOM}
         a.py::test_big \u2a2f           100% █████████
        Results (0.04s):
               2 failed
        """)
    assert (finding.test, finding.after) == (
        "a.py::test_big",
        ("a.py::test_first", "a.py::test_small"),
    )


def stage(name, error, reason):
    return [
        "=== test session starts ===",
        f"{name}.py::test_fine PASSED",
        f"{name}.py::test_{name} FAILED",
        "=== FAILURES ===",
        f"___ test_{name} ___",
        f"E   {error}",
        "=== short test summary info ===",
        f"FAILED {name}.py::test_{name} - {reason}",
        "=== 1 failed, 1 passed in 1.0s ===",
    ]


def interleave(seed, *stages):
    turns = [number for number, lines in enumerate(stages) for _ in lines]
    random.Random(seed).shuffle(turns)
    left = [iter(lines) for lines in stages]
    opening = [f"[Pipeline] {{ (Branch: {number})" for number in range(len(stages))]
    lines = ["[Pipeline] parallel", *opening, *(next(left[turn]) for turn in turns)]
    return "\n".join([*lines, "[Pipeline] // parallel", ""])


@pytest.mark.parametrize(("reason", "test"), [(OOM, "big.py::test_big"), ("torch....", None)])
def test_of_parallel_stages_only_a_line_with_both_names_the_test(reason, test):
    others = stage("small", "ConnectionRefusedError: Connection refused", "Connection refused")
    passing = ["=== test session starts ===", "c.py::test_c PASSED", "=== 1 passed in 1s ==="]
    for seed in range(50):
        [finding] = findings(interleave(seed, stage("big", OOM, reason), others, passing))
        assert (finding.test, finding.after, bool(finding.doubt)) == (test, (), not test)


def test_a_stage_after_the_parallel_ones_is_read_in_full():
    log = interleave(0, ["a"], ["b"]) + "\n".join(stage("big", OOM, "torch...."))
    [finding] = read_log([log.encode()]).findings
    assert (finding.test, finding.after) == ("big.py::test_big", ("big.py::test_fine",))


def test_two_runs_that_overlap_without_jenkins_blame_no_one():
    big, small = stage("big", OOM, "torch...."), stage("small", "KeyError", "KeyError")
    log = [big[0], *small[:5], big[5], *small[5:], "=== short test summary info ===", *big[7:]]
    assert requested_by_test(findings("\n".join(log))) == {None: 3}


def test_a_servers_log_after_the_run_is_nobodys_if_two_classes_lost_one():
    summary = [f"FAILED a.py::{name}::test_a - Connection refused" for name in ("TestA", "TestB")]
    [finding] = findings("\n".join([*summary, "== 2 failed in 1s ==", OOM]))
    assert (finding.test, "several" in finding.doubt) == (None, True)
