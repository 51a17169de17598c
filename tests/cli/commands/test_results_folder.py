import json
from pathlib import Path

from oomedic.records.job import Job
from oomedic.records.result import read_result
from oomedic_cli.results_folder import default_folder
from support.pocket_project import LONG, SMALL, TESTS, Project


def test_no_result_replaces_another_and_git_sees_none(tmp_path):
    project = Project(tmp_path)
    project.append(".oomedic.toml", "\n[search]\nmax_trials = 2\n")
    project.make_greedy()
    folders = []
    for arguments in (("repair", LONG), ("repair", SMALL), ("verify", LONG, "--base", "HEAD~")):
        done = project.command(*arguments, "--memory-limit=4GiB", "--json")
        folders.append(Path(json.loads(done.stdout)["folder"]))
        assert str(folders[-1]) in done.stderr
    kept = [(result.kind, result.test) for result in map(read_result, folders)]
    assert kept == [("repair", LONG), ("repair", SMALL), ("verify", LONG)]
    assert all(folder.is_relative_to(project.path) for folder in folders)
    assert project.git("status", "--porcelain") == ""


def test_ids_that_look_alike_get_a_folder_each(tmp_path):
    tests = ["a.py::t[a b]", "a.py::t[a-b]", "b.py::t[a-b]", "a.py::T[a-b]", "a.py::t[../../x]"]
    jobs = [Job(test=test, platform=name) for test in tests for name in (None, "H100")]
    jobs.append(Job(test=f"a.py::t[{'é' * 300}{'x' * 300}]"))
    folders = {default_folder(tmp_path, job) for job in jobs}
    assert len({folder.name.lower() for folder in folders}) == len(jobs)
    for folder in folders:
        assert folder.parent == tmp_path / ".oomedic/repair"
        folder.mkdir(parents=True)


def test_verify_refuses_a_fix_that_is_not_committed(tmp_path):
    project = Project(tmp_path)
    for path in ("tests/fixtures/conftest.py", TESTS):
        (project.path / path).parent.mkdir(exist_ok=True)
        with (project.path / path).open("a") as file:
            file.write("# The fix.\n")
        done = project.command("verify", LONG, "--base", "HEAD", "--memory-limit=4GiB")
        assert (done.returncode, f"uncommitted: {path}" in done.stderr) == (2, True)
