"""What a local command prints and writes, when the test has shown its secrets."""

from support.pocket_project import SMALL, Project

PASSED, TOKEN = "quince-and-marmalade-on-toast-for-two", "ghp_" + "a1B2" * 9
CHATTER = """
def pytest_runtest_call(item):
    import os

    print("ghp_" + "a1B2" * 9)
    assert os.environ["PHRASE"] == "another", os.environ["PHRASE"]
"""


def test_no_file_and_no_line_of_a_repair_holds_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PHRASE", PASSED)
    project = Project(tmp_path)
    project.append("tests/conftest.py", CHATTER)
    done = project.command("repair", SMALL, "--memory-limit=4GiB", "--pass-env", "PHRASE")
    files = [path for path in (project.path / ".oomedic").rglob("*") if path.is_file()]
    written = {path.name: path.read_text(errors="replace") for path in files}
    assert {"report.md", "report.html", "result.json"} <= written.keys()
    assert "AssertionError: REDACTED" in written["log.txt"]
    for text in (done.stdout, done.stderr, *written.values()):
        assert not any(piece in text for piece in (PASSED[:12], PASSED[-12:], TOKEN))
