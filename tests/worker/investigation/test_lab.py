"""A trial is a CI run: its tree, its build, its command, and what the journal may reuse."""

import sys
import uuid
from pathlib import Path

import pytest

from oomedic.config import Config
from oomedic.diagnosis.lab import BudgetSpent
from oomedic.errors import InputError
from oomedic.logs.invocation import Invocation
from oomedic.records.job import Job
from oomedic.records.remedy import Diff, Remedy
from oomedic.tree import Tree
from oomedic_worker.investigation.ci_job import CiJob
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from support.labs import commit, lab_for, said
from support.trials import LIMIT, Project


def diff(project, deleted=(), **files):
    tree = Tree(project.path)
    for name, text in files.items():
        tree.write(name, text.encode())
    for name in deleted:
        tree.delete(name)
    return Remedy(diff=Diff(origin="edit", patch=tree.diff().decode()))


def test_each_trial_starts_from_the_tree_that_the_set_up_left(tmp_path):
    source = """
    def test_it():
        assert (open("built").read(), open("data").read()) == ("once\\n", "committed")
        os.mkdir("cache")
        open("built", "a").write("more")
        os.remove("data")
    """
    project = Project(tmp_path, source)
    commit(project, data="committed", **{".gitignore": "cache\nbuilt"})
    setup = ("sh", "-c", f"echo once >> built; echo >> {tmp_path}/builds")
    with lab_for(project, project.config(setup=setup, stacks=False)) as lab:
        assert [lab.run("reproduce", Remedy()).outcome for _ in range(2)] == ["passed"] * 2
    assert (tmp_path / "builds").read_text() == "\n"


def test_each_trial_runs_the_build_of_its_own_commit_and_patch(tmp_path):
    source = f"def test_it(): print('said', open('{tmp_path}/installed').read())"
    project = Project(tmp_path, source)
    old = commit(project, **{"a.c": "old"})
    commit(project, **{"a.c": "new"})
    setup = ("sh", "-c", f"cat *.c > {tmp_path}/installed")
    with lab_for(project, project.config(setup=setup, stacks=False)) as lab:
        assert said(project, lab.run("reproduce", Remedy())) == "new"
        assert said(project, lab.run("last_green", Remedy(), commit=old)) == "old"
        assert said(project, lab.run("fix", diff(project, ["a.c"], **{"b.c": "fix"}))) == "fix"
        with pytest.raises(InputError, match="set-up command"):
            lab.run("fix", diff(project, ["a.c"]))
        assert said(project, lab.run("confirm", Remedy())) == "new"


def test_a_patch_does_not_undo_what_the_set_up_did_to_its_file(tmp_path):
    project = Project(tmp_path, "def test_it(): print('said', 'MODEL', 32)\n")
    commit(project)
    config = project.config(setup=("sed", "-i", "s/MODEL/local/", "test_it.py"), stacks=False)
    smaller = diff(project, **{"test_it.py": project.read("test_it.py").replace("32", "16")})
    with lab_for(project, config) as lab:
        assert said(project, lab.run("search", smaller)) == "local 16"


def test_a_build_counts_against_the_budget_and_does_not_hold_the_device(tmp_path):
    name = f"GPU-{uuid.uuid4()}"
    lock = Path(f"/tmp/oomedic-{name}.lock")
    project = Project(tmp_path, f"def test_it(): assert os.system('flock -n {lock} true')")
    old = commit(project, build="sleep 600")
    commit(project, build=f"flock -n {lock} sleep 0.2")
    config = project.config(setup=("sh", "build"), stacks=False)
    meter = open_meter(Runner(memory_limit_bytes=LIMIT))
    meter.devices = (meter.devices[0].model_copy(update={"uuid": name}),)
    try:
        with lab_for(project, config, meter) as lab:
            trial = lab.run("reproduce", Remedy())
            assert trial.outcome == "passed" and trial.build_seconds >= 0.2
        job = {"max_minutes": (trial.seconds + trial.build_seconds + 0.3) / 60}
        with lab_for(project, config, meter, job) as lab, pytest.raises(BudgetSpent):
            lab.run("reproduce", Remedy())
            lab.run("last_green", Remedy(), commit=old)
    finally:
        lock.unlink(missing_ok=True)


def test_the_journal_answers_only_for_the_same_runner(tmp_path, monkeypatch):
    project = Project(tmp_path, "def test_it(): print('said', os.getenv('SIZE'), time.time())")
    commit(project)

    def answer(**runner):
        with lab_for(project, project.config(stacks=False), **runner) as lab:
            return said(project, lab.run("reproduce", Remedy()))

    first = answer(wrapper=("env", "SIZE=wrong"))
    monkeypatch.setenv("INVOCATION_ID", "of-a-restart")
    assert answer(wrapper=("env", "SIZE=wrong")) == first
    assert answer().startswith("None")
    monkeypatch.setenv("SIZE", "right")
    assert answer().startswith("right")


def test_a_trial_gets_the_failed_jobs_command_variables_and_image(tmp_path):
    source = """
    def test_it(request):
        names = ("RAN", "VLLM_A", "VLLM_B", "VLLM_C")
        print("said", request.config.getoption("--list"), *map(os.getenv, names))
    """
    project = Project(
        tmp_path, source, conftest="def pytest_addoption(parser): parser.addoption('--list')"
    )
    sha = commit(project)
    tests = project.config(command=("false",), env={"VLLM_B": "ours"}, stacks=False).tests
    platform = {
        "name": "H100",
        "command": [sys.executable, "-m", "pytest"],
        "env": {"VLLM_C": "platform"},
        "image": "images.example:5000/ci:latest",
    }
    logged = Invocation(
        options=("--list=small.txt", "--of-another-plugin"),
        variables=dict.fromkeys(("VLLM_A", "VLLM_B", "VLLM_C"), "logged"),
        image="images.example:5000/ci:1234",
    )
    config, job = (
        Config(tests=tests, platforms=[platform]),
        {"platform": "H100", "invocation": logged},
    )
    with lab_for(project, config, job=job, wrapper=("env", "RAN={image} {commit}")) as lab:
        words = said(project, lab.run("reproduce", Remedy()))
    assert words == f"small.txt {logged.image} {sha} logged ours platform"


def test_a_log_cannot_choose_an_image_of_another_repository():
    job = Job(test="test_it.py::test_it", invocation=Invocation(image="stranger/ci:latest"))
    config = Config.model_validate({"tests": {"image": "acme/ci:latest"}})
    assert CiJob(job, config).config_at("HEAD").tests.image == "acme/ci:latest"
