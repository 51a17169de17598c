import pytest

from oomedic.logs import read_log
from oomedic.logs.session import MAX_AFTER
from support.ci_logs import findings, requested_by_test, torch_oom

START = "=========== test session starts ==========="
SHA = "0123456789abcdef0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("prefix", "stage"),
    [("DGX_H100-4_GPUs-PyTorch-Post-Merge-1/", "DGX_H100-4_GPUs-PyTorch-Post-Merge-1"), ("", None)],
)
def test_takes_the_stage_off_the_ids(prefix, stage):
    [finding] = findings(f"""
        {prefix}llama-3/test_m.py::test_a <- test_m.py PASSED [ 50%]
        {prefix}llama-3/test_m.py::test_b[x] <- test_m.py {torch_oom()}
        FAILED [100%]
        """)
    assert (finding.test, finding.stage) == ("llama-3/test_m.py::test_b[x]", stage)
    assert finding.after == ("llama-3/test_m.py::test_a",)


def test_a_kill_goes_to_the_test_that_was_running():
    kill = "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0."
    assert (
        findings(f"{START}\na.py::test_a PASSED\na.py::test_b Killed\n{kill}")[0].test
        == "a.py::test_b"
    )
    assert findings(f"{START}\na.py::test_a output\nPASSED\n{kill}")[0].test is None


def test_a_servers_log_printed_after_the_run_goes_to_its_first_victim():
    found = findings(f"""
        {START}
        FAILED a.py::test_a - AssertionError: assert 1 == 2
        FAILED a.py::test_b - openai.APIConnectionError: Connection error.
        FAILED a.py::test_c - openai.APIConnectionError: Connection error.
        ==== 3 failed in 9.00s ====
        torch.OutOfMemoryError: {torch_oom(3)}
        """)
    assert requested_by_test(found) == {"a.py::test_b": 3}


def test_an_unrelated_failure_does_not_get_a_stray_oom():
    found = findings(f"worker: {torch_oom(3)}\nFAILED a.py::test_a - KeyError: 'x'")
    assert requested_by_test(found) == {None: 3}


def test_earlier_tests_are_of_the_same_run_and_the_latest():
    passes = "".join(f"b.py::test_{n} PASSED\n" for n in range(3000))
    first = f"{START}\na.py::test_a PASSED\n=== 1 passed in 1s ===\n{START}\n"
    failure = "b.py::test_z FAILED\n"
    summary = f"FAILED b.py::test_z - {torch_oom()}"
    assert findings(first + failure + summary)[0].after == ()
    [finding] = findings(first + passes + failure + passes.replace("b.py", "c.py") + summary)
    assert finding.after == tuple(f"b.py::test_{n}" for n in range(3000 - MAX_AFTER, 3000))


def test_a_flaky_test_that_passes_its_rerun_has_no_finding():
    assert not findings(f"a.py::test_a {torch_oom()}\nRERUN\na.py::test_a PASSED\n")


@pytest.mark.parametrize(
    "output",
    ["===== CUDA =====", "____ Results ____", "3 files skipped in 1.5s", "ERROR in step 2"],
)
def test_a_tests_own_output_is_not_taken_for_pytests(output):
    log = f"{START}\na.py::test_a starting\n{output}\n{torch_oom(3)}\nFAILED\n"
    assert requested_by_test(findings(log)) == {"a.py::test_a": 3}


def test_a_test_that_prints_failed_may_still_pass():
    assert not findings(f"a.py::test_a {torch_oom()}\nFAILED\nPASSED\n== 1 passed in 1s ==")


def test_a_kill_after_the_warnings_is_seen():
    log = "== warnings summary ==\n  MemoryError\n-- Docs: see the manual\nReason: OOMKilled"
    assert [finding.rule for finding in findings(log)] == ["kubernetes"]


def test_the_raised_error_outranks_what_was_printed():
    [finding] = findings(f"""
        ______ test_a ______
        E   ValueError: No available memory for the cache blocks.
        ------ Captured stdout call ------
        probing: {torch_oom()}
        FAILED a.py::test_a - ValueError: No avail...
        """)
    assert (finding.test, finding.kind) == ("a.py::test_a", "starved")


def test_reads_sglangs_runner():
    [finding] = findings(f"""
        python3 /__w/sglang/sglang/test/srt/test_a.py
        [CI Test Method] TestA.test_one
        Ran 1 test in 3.0s

        OK
        python3 /__w/sglang/sglang/test/srt/test_b.py
        [CI Test Method] TestB.test_one
        [CI Test Method] TestB.test_two
        [2031-01-02 03:04:05 TP1] torch.OutOfMemoryError: {torch_oom()}
        ERROR: test_two (__main__.TestB.test_two)
        ConnectionRefusedError: [Errno 111] Connection refused
        Ran 2 tests in 9.0s

        FAILED (errors=1)
        """)
    assert (finding.test, finding.rank) == ("test/srt/test_b.py::TestB::test_two", 1)
    assert finding.after == ("test/srt/test_b.py::TestB::test_one",)


def test_a_server_that_dies_in_set_up_goes_to_the_class():
    found = findings(f"""
        test_one (__main__.TestA.test_one) ... served
        ok
        torch.OutOfMemoryError: {torch_oom(3)}
        ERROR: setUpClass (__main__.TestB)
        Traceback (most recent call last):
          File "/checkout/test/srt/test_b.py", line 9, in setUpClass
        Exception: Server process exited with code -9.
        Ran 1 test in 9.0s

        FAILED (errors=1)
        """)
    assert requested_by_test(found) == {"test/srt/test_b.py::TestB": 3}


@pytest.mark.parametrize(
    "log",
    [
        f"[command]/usr/bin/git log -1 --format='%H'\n2031-01-02T03:04:05Z '{SHA}'",
        f"[command]/usr/bin/git log -1 --format=%H\n{SHA}\ngit checkout -f {'e' * 40}",
        f"Loading library ci@main\nChecking out Revision {'e' * 40} (main)\n"
        f" > git checkout -f {'e' * 40}\nChecking out Revision {SHA} (origin/main)",
        f"\x1b[90m$\x1b[0m git checkout -f {SHA}",
    ],
    ids=["actions", "two checkouts", "jenkins", "buildkite"],
)
def test_finds_the_commit_that_was_checked_out(log):
    assert read_log([log.encode()]).commit == SHA


ONE_LINE_EACH = f"""
    ===== FAILURES =====
    /ci/test_a.py:3: assert 1 == 2
    /ci/spawn.py:9: ProcessRaisedException: rank 1 ended with
    torch.OutOfMemoryError: {torch_oom(3)}
    /ci/test_a.py:7: KeyError: 'b'
    ===== short test summary info =====
    FAILED test_a.py::test_1 - assert 1 == 2
    FAILED test_a.py::test_2 - ProcessRais...
    """


def test_one_line_failures_are_named_by_their_order():
    found = findings(f"{ONE_LINE_EACH}FAILED test_a.py::test_3 - KeyError: 'b'")
    assert requested_by_test(found) == {"test_a.py::test_2": 3}


def test_one_line_failures_get_no_name_when_the_counts_differ():
    assert requested_by_test(findings(ONE_LINE_EACH)) == {None: 3}


def test_reads_the_heading_of_unittest_with_a_duration():
    log = f"""
        Mar  3 01:02:03 ERROR [0.52s]: test_big (test_a.TestA)
        Mar  3 01:02:03 RuntimeError: {torch_oom(2)}
        """
    assert requested_by_test(findings(log)) == {"test_a.py::TestA::test_big": 2}


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ('<failure message="ConnectionRefusedError: Connection refused"/>', "test_a.py::test_2"),
        ('<failure message="assert 1 == 2"/>', None),
        ("", "nothing"),
    ],
)
def test_a_suite_s_own_output_goes_to_the_test_that_lost_its_server(outcome, expected):
    report = (
        '<testsuites><testsuite name="a"><testcase classname="test_a" name="test_1"/>'
        f'<testcase classname="test_a" name="test_2">{outcome}</testcase>'
        f"<system-err>torch.OutOfMemoryError: {torch_oom(5)}</system-err></testsuite>"
        '<testsuite name="b"><testcase classname="test_b" name="test_3">'
        '<failure message="Connection refused"/></testcase></testsuite></testsuites>'
    )
    assert requested_by_test(findings(report)) == ({expected: 5} if outcome else {})
