import json
import os
import subprocess
import sys
import time

import pytest

from oomedic.errors import InputError
from oomedic.sizes import GIB, MIB
from oomedic_worker.investigation.checkout import git
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import Cancelled, SetupError, collect, run_setup
from support.trials import LIMIT, Project, commit_all

POOL = "INFO [gpu_worker.py:1] Available KV cache memory: {} GiB"
RUNNER = Runner(memory_limit_bytes=LIMIT)


def test_a_trial_gets_its_folder_platform_and_variables_and_no_secret(tmp_path, monkeypatch):
    for name in ("OOMEDIC_WEBHOOK_SECRET", "GITHUB_TOKEN", "HF_TOKEN"):
        monkeypatch.setenv(name, f"hush-{name}")
    project = Project(tmp_path)
    project.write(
        "suite/test_a.py",
        """
        import json, os, pathlib, subprocess, sys
        def test_a():
            parent = subprocess.getoutput(f"cat /proc/{os.getppid()}/environ")
            pathlib.Path("seen").write_text(json.dumps([sys.argv, dict(os.environ), parent]))
        """,
    )
    config = project.config("-o", "stage={platform}", root="suite", env={"NOTE": "it's $HOME"})
    runner = Runner(memory_limit_bytes=LIMIT, pass_env=("HF_TOKEN",))
    seen = project.run("test_a.py::test_a", config=config, runner=runner, platform="H100")
    assert [(case.test, case.outcome) for case in seen.cases] == [("test_a.py::test_a", "passed")]
    arguments, environment, _ = json.loads(written := project.read("suite/seen"))
    assert arguments[-2:] == ["stage=H100", "test_a.py::test_a"]
    assert (environment["NOTE"], environment["HF_TOKEN"]) == ("it's $HOME", "hush-HF_TOKEN")
    assert "hush-OOMEDIC" not in written
    assert "hush-GITHUB" not in written
    withheld = project.log.rpartition("withheld for want of --pass-env:")[2]
    assert "GITHUB_TOKEN" in withheld and "HF_TOKEN" not in withheld and "OOMEDIC" not in withheld
    assert not list(project.path.glob(".oomedic*"))
    assert [path.name for path in project.folder.iterdir()] == ["log.txt"]


def test_a_secret_that_is_let_through_is_in_no_log_reason_or_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", secret := "opens-the-model-store")
    project = Project(tmp_path, "def test_it():\n    raise OSError(os.environ['MODEL_TOKEN'])")
    runner = Runner(memory_limit_bytes=LIMIT, pass_env=("MODEL_TOKEN", "UNSET_TOKEN"))
    seen = project.run(runner=runner)
    assert "OSError: REDACTED" in seen.reason and secret not in project.log

    config = project.config(setup=("sh", "-c", "echo denied to $MODEL_TOKEN; exit 3"))
    with pytest.raises(SetupError, match="denied to REDACTED"):
        run_setup(project.path, config, runner=runner, log=tmp_path / "setup.txt")


def test_tokens_and_the_pieces_that_pytest_prints_are_in_no_log_or_record(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKET", ticket := "Zq81xLmT40vbNc7RkwP2yHd95sJfGe63aUoB")
    source = """
    @pytest.mark.parametrize("ticket", [os.environ["TICKET"]])
    def test_it(ticket):
        print("hf" + "_" + "a1B2c3D4e5" * 4, ticket)
        try:
            assert ticket == ticket[:-1] + "?"
        except AssertionError as error:
            print(error)
            take(2**20)
    """
    project = Project(tmp_path, source)
    seen = project.run(runner=Runner(memory_limit_bytes=LIMIT, pass_env=("TICKET",)))
    written = project.log + seen.model_dump_json()
    assert seen.outcome == "oom" and "'REDACTED...REDACTED'" in written
    assert not [at for at in range(len(ticket) - 7) if ticket[at : at + 8] in written]
    assert "a1B2c3D4e5" * 2 not in written


def test_a_wrapper_that_drops_the_environment_and_the_folder_is_still_measured(tmp_path):
    source = """
    def test_it():
        import resource
        assert resource.getrlimit(resource.RLIMIT_DATA)[0] == 2**33 + 1
        assert os.environ["MOUNT"] == os.getcwd()
        take(1000)
    """
    wrapper = ("env", "-i", "--chdir=/", "MOUNT={checkout}")
    seen = Project(tmp_path, source).run(
        runner=Runner(memory_limit_bytes=LIMIT + 1, wrapper=wrapper)
    )
    assert seen.outcome == "passed"
    assert seen.memory.sites[0].peak_bytes == 1000 * MIB


@pytest.mark.parametrize(
    "body",
    [
        "print(LINE)",
        r"os.write(1, b'caf\xe9\r\n\x1b[32m' + LINE.encode() + b'\x1b[0m\r\n')",
        "import logging; logging.getLogger('engine').warning(LINE)",
        "subprocess.run([sys.executable, '-c', f'print({LINE!r})'], capture_output=True)",
        "subprocess.run(['echo', LINE])",
    ],
)
def test_a_passing_engines_lines_are_read_and_not_an_earlier_tests(tmp_path, body):
    source = f"""
    LINE = {POOL.format("2.00")!r}
    def test_earlier(): print({POOL.format("5.00")!r})
    def test_it(): {body}
    """
    seen = Project(tmp_path, source).run("test_earlier", "test_it")
    assert seen.memory.engine.pool_bytes == 2 * GIB


def test_an_endless_log_is_kept_at_both_ends(tmp_path):
    source = """
    def test_it():
        print("first words")
        for _ in range(120): print("x" * 100_000)
        print("last words")
    """
    project = Project(tmp_path, source)
    assert project.run().outcome == "passed"
    assert len(project.log) < 9 * MIB
    assert all(words in project.log for words in ("first words", "left out", "last words"))


def test_an_edit_of_equal_size_and_time_is_not_hidden_by_bytecode(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    source = "import knob\ndef test_it(): assert (knob.FRACTION, 0.9) == (0.8, 0.8)"
    project = Project(tmp_path, source, knob="FRACTION = 0.9")
    assert project.run().outcome == "failed"
    for name in ("knob.py", "test_it.py"):
        before = (project.path / name).stat()
        project.write(name, project.read(name).replace("0.9", "0.8"))
        os.utime(project.path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run().outcome == "passed"


@pytest.mark.parametrize(
    ("extra", "version", "foreign"),
    [
        ([".git/HEAD"], "checkout", ()),
        ([".git/HEAD", "src/engine/kernels.so"], "installed", ("engine",)),
        ([], "installed", ("engine",)),
    ],
)
def test_an_installed_copy_gives_way_to_the_checkout_or_is_named(tmp_path, extra, version, foreign):
    project = Project(tmp_path, "def test_it(): import engine.built; print('ran', engine.WHICH)")
    project.write("src/engine/__init__.py", "WHICH = 'checkout'")
    for name in ("src/engine/__init__.py", "src/engine/built.py", *extra):
        project.write(f"../installed/{name}", "WHICH = 'installed'")
    seen = project.run(config=project.config(env={"PYTHONPATH": f"{tmp_path}/installed/src"}))
    assert (seen.outcome, seen.memory.foreign_code) == ("passed", foreign)
    assert f"ran {version}" in project.log
    assert len(seen.memory.limits) == len(foreign)


def wheel_beside(tmp_path, version="1.0"):
    """The checkout's unbuilt package comes first on the path, and only the wheel has kernels."""
    project = Project(tmp_path, "def test_it(): import engine.generated")
    for name in ("engine/__init__.py", "csrc/ops.cu", "../site/engine/__init__.py"):
        project.write(name, "")
    for name in ("engine/ops.so", "engine/generated.py", f"engine-{version}.dist-info/RECORD"):
        project.write(f"../site/{name}", "")
    commit_all(project.path)
    return project, {"PYTHONPATH": f"{tmp_path}/site"}


@pytest.mark.parametrize(("built", "foreign"), [("notes", ("engine",)), ("engine/ops.so", ())])
def test_equal_sources_vouch_only_for_kernels_that_the_set_up_made(tmp_path, built, foreign):
    project, env = wheel_beside(tmp_path)
    time.sleep(0.05)
    config = project.config(env=env, setup=("touch", f"../site/{built}"))
    run_setup(project.path, config, runner=RUNNER, log=tmp_path / "setup.txt")
    seen = project.run(config=config)
    assert (seen.outcome, seen.memory.foreign_code) == ("passed", foreign)


@pytest.mark.parametrize("origin", ["tag", "source release", "image"])
def test_a_wheel_of_a_known_commit_serves_until_the_kernels_change(tmp_path, origin):
    project, env = wheel_beside(tmp_path)
    runner = RUNNER
    if origin == "tag":
        git(project.path, "tag", "v1.0")
    elif origin == "image":
        runner = Runner(wrapper=("env", "IMAGE={image}"))
    else:
        project.write("PKG-INFO", "Name: engine\nVersion: 1.0\nSummary: An engine")
        commit_all(project.path)
    config = project.config(env=env, image="ci:{commit}")

    def foreign():
        test = "test_it.py::test_it"
        return collect(project.path, config, test, runner=runner, platform=None).foreign_code

    project.write("conftest.py", "import engine.generated")
    assert foreign() == ()
    project.write("csrc/ops.cu", "// another kernel")
    assert foreign() == ("engine",)


def test_the_projects_own_sitecustomize_still_runs(tmp_path):
    project = Project(tmp_path, "def test_it(): import sitecustomize; assert sitecustomize.OURS")
    project.write("hooks/sitecustomize.py", "OURS = True")
    seen = project.run(config=project.config(env={"PYTHONPATH": "{checkout}/hooks"}))
    assert seen.outcome == "passed"


def test_collect_lists_the_parameters_and_runs_nothing(tmp_path):
    source = """
    @pytest.mark.parametrize("mode", ["a b", "it's"])
    def test_it(mode): open("ran", "w")
    """
    project = Project(tmp_path, source)
    found = collect(
        project.path, project.config(), "test_it.py::test_it", runner=RUNNER, platform=""
    )
    assert found.tests == ("test_it.py::test_it[a b]", "test_it.py::test_it[it's]")
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("test", "tests", "words"),
    [
        ("test_it.py::test_typo", {}, "finds no test test_it.py::test_typo"),
        ("test_gone.py::test_it", {}, "test_gone.py"),
        ("broken.py::test_it", {}, "No module named 'absent'"),
        ("test_it.py::test_it", {"command": ("no-such-python",)}, "no-such-python.*not found"),
        ("test_it.py::test_it", {"root": "nowhere"}, "tests.root"),
        ("test_it.py::test_it", {"command": (sys.executable, "-m", "pytest", "--typo")}, "--typo"),
        (
            "test_it.py::test_it",
            {"command": ("env", "-i", sys.executable, "-m", "pytest")},
            "PYTHONPATH",
        ),
    ],
)
def test_collect_names_the_cause(tmp_path, test, tests, words):
    project = Project(tmp_path, "def test_it(): pass", broken="import absent")
    with pytest.raises(InputError, match=words):
        collect(project.path, project.config(**tests), test, runner=RUNNER, platform=None)


def test_set_up_runs_the_runners_command_and_then_the_repositorys(tmp_path, monkeypatch):
    monkeypatch.setenv("OOMEDIC_GITHUB_TOKEN", "hush")
    project, log = Project(tmp_path), tmp_path / "logs/setup.txt"
    runner = Runner(
        setup=("sh", "-c", "echo first $OOMEDIC_GITHUB_TOKEN$IN"), wrapper=("env", "IN=box")
    )
    run_setup(project.path, project.config(setup=("ls", "buffers.py")), runner=runner, log=log)
    assert log.read_text() == "first box\nbuffers.py\n"


@pytest.mark.skipif(os.getuid() != 0, reason="it needs root")
def test_a_containers_root_leaves_no_file_that_the_worker_cannot_remove(tmp_path):
    project = Project(tmp_path)
    os.chown(project.path, 65534, 65534)
    config = project.config(setup=("sh", "-c", "mkdir build; exit 3"))
    with pytest.raises(SetupError, match="exited with 3"):
        run_setup(project.path, config, runner=Runner(wrapper=("env",)), log=tmp_path / "log")
    assert (project.path / "build").stat().st_uid == 65534


def test_a_failed_set_up_says_why(tmp_path):
    project = Project(tmp_path)
    config = project.config(setup=("sh", "-c", "echo no compiler; exit 3"))
    with pytest.raises(SetupError, match="exited with 3: no compiler"):
        run_setup(project.path, config, runner=RUNNER, log=tmp_path / "log")


def test_behind_a_wrapper_a_process_beyond_the_supervisor_ends_itself(tmp_path):
    """A container's processes are children of its daemon. Here this process is the daemon."""
    source = "def test_it(): open('up', 'w').close(); time.sleep(600)"
    project, started = Project(tmp_path, source), []

    def daemon():
        if not started and (scripts := list(project.path.glob(".oomedic-*/run.sh"))):
            started.append(subprocess.Popen(["/bin/sh", *scripts], stdout=subprocess.DEVNULL))
        return (project.path / "up").exists()

    runner = Runner(memory_limit_bytes=LIMIT, wrapper=("sh", "-c", "sleep 600"))
    try:
        with pytest.raises(Cancelled):
            project.run(runner=runner, cancelled=daemon)
        assert started[0].wait(timeout=120) == 1
    finally:
        started[0].kill()


def test_the_scratch_folder_never_shows_in_git(tmp_path):
    source = """
    def test_it():
        assert b".oomedic" not in subprocess.check_output(["git", "status", "--porcelain"])
    """
    project = Project(tmp_path, source)
    subprocess.run(["git", "init", "-q", project.path], check=True)
    assert project.run().outcome == "passed"
