import pytest

from oomedic.records.result import read_result
from support.pocket_project import LONG, TESTS, WAIVES


def test_the_patch_applies_to_a_crlf_checkout_that_is_left_as_it_was(project):
    project.make_greedy()
    project.waive(LONG)
    for name in (TESTS, WAIVES):
        file = project.path / name
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    head = project.append("README.md", "pocketllm\n")
    before = (project.path / TESTS).read_bytes()
    answer = project.answer("repair", LONG)
    assert (answer["verdict"], answer["pull_request"], answer["culprit"]) == (
        "tuning",
        "ready",
        None,
    )
    assert (project.git("status", "--porcelain", "--ignored"), answer["commit"]) == ("", head)
    assert read_result(project.out).patch == answer["patch"]
    assert "Tuning" in (project.out / "report.md").read_text()
    project.git("apply", str(project.out / "fix.patch"))
    assert (project.path / TESTS).read_bytes() == before.replace(b"=0.95)", b"=0.8)")
    assert LONG not in (project.path / WAIVES).read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["test_generation.py::test_long_contxt"], "test_long_context"),
        (["test_nowhere.py::test_long_context"], "test_nowhere.py"),
        (["test_long_context"], "is not a test's id"),
        ([LONG, "--repo", "/no/such/place"], "no such repository"),
        ([LONG, "--good", "f00dfeed"], "'f00dfeed' is no commit"),
        ([LONG, "--good=--all"], "is no commit"),
        ([LONG, "--memory-limit", "plenty"], "'plenty' is not a size"),
        ([LONG, "--out", TESTS], "cannot write to"),
    ],
)
def test_bad_input_is_one_message(project, arguments, cause):
    done = project.command("repair", "--memory-limit=4GiB", "--out", project.out, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_misspelt_config_key_suggests_the_right_one(project):
    project.append(".oomedic.toml", "\n[search]\nhedroom = 0.1\n")
    done = project.command("repair", LONG, "--memory-limit=4GiB")
    assert done.returncode == 2
    assert "search: unknown key 'hedroom' (did you mean 'headroom'?)" in done.stderr


def test_a_persons_own_files_in_the_out_folder_are_not_overwritten(project):
    project.out.mkdir()
    (project.out / "report.md").write_text("mine")
    done = project.command("repair", LONG, "--memory-limit=4GiB", "--out", project.out)
    assert (done.returncode, (project.out / "report.md").read_text()) == (2, "mine")


def test_an_interrupted_investigation_repeats_no_finished_trial(project):
    project.make_greedy()
    seen = []

    def interrupt(trial):
        seen.append(trial)
        if trial.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        project.investigate(LONG, on_trial=interrupt)
    result = project.investigate(LONG)
    assert result.verdict == "tuning"
    assert list(result.trials[:2]) == seen

    project.change(TESTS, "=0.95)", "=0.7)")
    assert project.investigate(LONG).verdict == "not_reproduced"
    assert not (project.out / "fix.patch").exists()
