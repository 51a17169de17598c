import gzip
import json
import subprocess
import sys

from support.ci_logs import GIB, torch_oom

LOG = f"a.py::test_a PASSED\na.py::test_b[bold] FAILED\nFAILED a.py::test_b[bold] - {torch_oom()}\n"


def scan(*arguments, stdin=b""):
    command = [sys.executable, "-m", "oomedic_cli", "scan", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def test_reads_standard_input_with_a_repositorys_rules(tmp_path):
    (tmp_path / ".oomedic.toml").write_text('[[log_rules]]\nkind = "host"\npattern = "arena full"')
    log = gzip.compress(f"arena full\n== test session starts ==\n{LOG}".encode())
    found = json.loads(scan("-", "--json", "--repo", tmp_path, stdin=log).stdout)["findings"]
    assert [(f["kind"], f["test"], f["requested_bytes"], f["line"]) for f in found] == [
        ("device", "a.py::test_b[bold]", 2 * GIB, 5),
        ("host", None, None, 1),
    ]


def test_prints_for_a_person(tmp_path):
    (tmp_path / "job.log").write_text(LOG)
    lines = scan(tmp_path / "job.log").stdout.decode().splitlines()
    assert lines[:3] == [
        "Out of device memory (line 3, device 1)",
        "  test     a.py::test_b[bold]",
        "  after    a.py::test_a",
    ]
    assert lines[-1] == "1 finding in 3 lines."


def test_a_missing_log_is_bad_input(tmp_path):
    done = scan(tmp_path / "gone.log")
    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.decode().endswith("gone.log: No such file or directory\n")


def test_a_credential_beside_the_oom_is_not_printed():
    token = "hf_" + "a" * 34
    printed = scan("-", "--json", stdin=f"using {token}\n{LOG}".encode()).stdout.decode()
    assert "using REDACTED" in printed
    assert token not in printed
