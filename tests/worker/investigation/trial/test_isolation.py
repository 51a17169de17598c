"""A command beside the service's secrets, under each way of hiding them, as root and as a user."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from oomedic.config import Config
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import Exposed, run_setup
from support.kernels import AS_NOBODY, LANDLOCK, NAMESPACES, without
from support.trials import LIMIT, Project

SECRET = "made-up-and-of-no-known-shape"
METHODS = {"mounts": without(LANDLOCK), "landlock": without(NAMESPACES)}


@pytest.fixture
def machine(monkeypatch):
    """A user's home with the service's in it, in a place that any user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("user/.local/oomedic/oomedic.env", "user/key.pem", "user/kube"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(SECRET)
        for name in ("user/.local/oomedic/models/weights", "user/.cache/hub/weights"):
            (root / name).parent.mkdir(parents=True)
            (root / name).write_text("weights\n")
        (root / "checkout").mkdir()
        subprocess.run(["chmod", "-R", "a+rwX", root], check=True)
        monkeypatch.setenv("HOME", str(root / "user"))
        monkeypatch.setenv("KUBECONFIG", str(root / "user/kube"))
        monkeypatch.setenv("HF_HOME", str(root / "user/.local/oomedic/models"))
        yield root


def runner_on(machine, wrapper=(), hide_secrets="always"):
    hidden = (machine / "user/.local/oomedic", machine / "user/key.pem")
    return Runner(
        memory_limit_bytes=LIMIT, wrapper=wrapper, hidden=hidden, hide_secrets=hide_secrets
    )


def output_of(script, machine, runner):
    config = Config.model_validate({"tests": {"setup": ["sh", "-c", script]}})
    (log := machine / "log.txt").unlink(missing_ok=True)
    run_setup(machine / "checkout", config, runner=runner, log=log)
    return log.read_text()


@pytest.mark.parametrize("user", ["ours", "nobody"])
@pytest.mark.parametrize("method", METHODS)
def test_no_secret_can_be_read_and_all_else_works(machine, method, user):
    if user == "nobody" and not AS_NOBODY:
        pytest.skip("only root can become another user")
    # The wrapper leaves a process with a secret beside the command, as a container's init is.
    beside = ("env", f"X={SECRET}", "sh", "-c", 'env -u X BESIDE=$$ "$@"; exit $?', "-")
    wrapper = (*METHODS[method], *(AS_NOBODY if user == "nobody" else ()), *beside)
    if not works(machine, wrapper):
        pytest.skip(f"this kernel does not offer {method}")
    home = machine / "user"
    reading = f"""
    for file in {home}/.local/oomedic/oomedic.env {home}/key.pem {home}/kube \
        /proc/$BESIDE/environ /proc/$BESIDE/root{home}/key.pem; do grep -ao {SECRET} $file; done
    echo spoilt >> {home}/.local/oomedic/oomedic.env; true
    """
    working = """
    set -e; cat ~/.cache/hub/weights $HF_HOME/weights
    mkdir ~/.triton ~/.local/new; echo kernel > ~/.triton/one; mv ~/.triton/one ~/.cache/one
    cat ~/.cache/one; echo a > $(mktemp); head -c 1 /dev/zero > /dev/null; yes | head -1
    """
    assert SECRET not in output_of(reading, machine, runner_on(machine, wrapper))
    assert (home / ".local/oomedic/oomedic.env").read_text() == SECRET
    assert (
        output_of(working, machine, runner_on(machine, wrapper)) == "weights\nweights\nkernel\ny\n"
    )
    assert output_of(reading, machine, runner_on(machine, wrapper, "never")).count(SECRET) == 5


@pytest.mark.parametrize("method", METHODS)
def test_a_service_account_keeps_its_python_and_caches_in_a_hidden_home(
    machine, method, monkeypatch
):
    home = machine / "account"
    files = ("oomedic.env", "venv/pyvenv.cfg", ".local/lib/package", "uv/3.12/bin/python")
    for name in (*files, "../disk/hub/weights"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(SECRET if name == "oomedic.env" else "there\n")
    (home / "venv/bin").mkdir()
    (home / "venv/bin/python").symlink_to(home / "uv/3.12/bin/python")
    (home / ".cache").symlink_to(machine / "disk")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{home}/venv/bin")
    if not works(machine, METHODS[method]):
        pytest.skip(f"this kernel does not offer {method}")
    script = f"""
    set -e; cat {home}/venv/bin/python ~/.local/lib/package ~/.cache/hub/weights
    mkdir ~/.triton; cat ~/oomedic.env 2>/dev/null || true
    """
    runner = Runner(wrapper=METHODS[method], hidden=(home,), hide_secrets="always")
    assert output_of(script, machine, runner) == "there\n" * 3


def works(machine, wrapper):
    try:
        output_of("true", machine, runner_on(machine, wrapper))
    except Exposed:
        return False
    return True


def test_a_hidden_trial_is_measured_and_its_git_has_its_objects(machine):
    source = """
    def test_it():
        assert open("../user/.local/oomedic/objects/one").read() == "borrowed"
        assert not subprocess.run(["cat", "../user/key.pem"], capture_output=True).stdout
        take(100)
    """
    project = Project(machine, source)
    project.write("../user/.local/oomedic/objects/one", "borrowed")
    project.write(".git/objects/info/alternates", f"{machine}/user/.local/oomedic/objects\n")
    seen = project.run(runner=runner_on(machine, hide_secrets="if-possible"))
    assert (seen.outcome, seen.memory.sites[0].peak_bytes) == ("passed", 100 * 2**20)


def test_where_nothing_can_hide_them_no_command_runs_unless_that_is_allowed(machine):
    wrapper = without(NAMESPACES, LANDLOCK)
    with pytest.raises(Exposed, match=r"mount namespace: .*Landlock: .*OOMEDIC_HIDE_SECRETS"):
        output_of("touch ran", machine, runner_on(machine, wrapper))
    assert not (machine / "checkout/ran").exists()
    assert output_of("echo ran", machine, runner_on(machine, wrapper, "if-possible")) == "ran\n"


@pytest.mark.skipif(os.getuid() != 0, reason="it needs root")
def test_the_wrapper_keeps_its_privileges_and_the_command_does_not(machine):
    tell = "grep NoNewPrivs /proc/self/status"
    runner = runner_on(machine, ("sh", "-c", f'{tell}; exec "$@"', "-"), "if-possible")
    assert output_of(tell, machine, runner).split() == ["NoNewPrivs:", "0", "NoNewPrivs:", "1"]


@pytest.mark.skipif(Path("/dev/nvidia-uvm").exists(), reason="the driver is loaded")
def test_cudas_setuid_helper_runs_before_the_isolation(machine, monkeypatch):
    (helper := machine / "nvidia-modprobe").write_text("#!/bin/sh\ncat ~/key.pem")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{machine}:{os.environ['PATH']}")
    assert output_of("true", machine, runner_on(machine, hide_secrets="if-possible")) == SECRET
