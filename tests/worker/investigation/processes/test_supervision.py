import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from oomedic.errors import InputError, OomedicError
from oomedic_worker.investigation.processes import Cancelled, run_supervised
from oomedic_worker.investigation.processes.orphans import end_orphans
from support.processes import is_alive, wait_for

# Leaves a grandchild in a session of its own, and says so once it is there.
ESCAPE = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        if "stubborn" in sys.argv:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open("pid.new", "w") as file:
            file.write(str(os.getpid()))
        os.rename("pid.new", "pid")
        time.sleep(600)
    os._exit(0)
while not os.path.exists("pid"):
    time.sleep(0.01)
time.sleep(600 if "hang" in sys.argv else 0)
sys.exit(3)
"""


def run(folder, *arguments, seconds=240, **options):
    command = [sys.executable, "-S", "-c", ESCAPE, *arguments]
    output = folder / "output"
    return run_supervised(
        command, folder=folder, environment={}, output=output, seconds=seconds, **options
    )


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return is_alive(psutil.Process(pid))
    return False


def escaped(folder):
    wait_for((folder / "pid").exists)
    return int((folder / "pid").read_text())


@pytest.fixture
def worker(tmp_path):
    code = f"""
    import sys
    from pathlib import Path
    from oomedic_worker.investigation.processes import run_supervised
    command = [sys.executable, "-S", "-c", {ESCAPE!r}, "hang"]
    run_supervised(command, folder=Path(), environment={{}}, output=Path("output"), seconds=600,
                   scratch=Path("scratch").resolve())
    """
    (tmp_path / "scratch").mkdir()
    process = subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path)
    escaped(tmp_path)
    yield process
    process.kill()
    process.wait()


@pytest.mark.parametrize("kind", ["willing", "stubborn"])
def test_a_detached_process_does_not_outlive_the_command(tmp_path, kind):
    assert run(tmp_path, kind).status == 3
    assert not is_running(escaped(tmp_path))


def test_the_deadline_ends_the_command(tmp_path):
    command, output = ["sh", "-c", "echo $$; exec sleep 600"], tmp_path / "output"
    ending = run_supervised(
        command, folder=tmp_path, environment=os.environ, output=output, seconds=1.5
    )
    assert ending.status is None
    assert not is_running(int(output.read_text()))


def test_cancelling_ends_the_tree(tmp_path):
    with pytest.raises(Cancelled):
        run(tmp_path, "hang", cancelled=(tmp_path / "pid").exists)
    assert not is_running(escaped(tmp_path))


def test_an_interrupt_ends_the_tree(tmp_path):
    def interrupt(_):
        if (tmp_path / "pid").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "hang", watch=interrupt)
    assert not is_running(escaped(tmp_path))


def test_killing_the_supervisor_ends_the_tree(tmp_path):
    def kill(supervisor):
        if (tmp_path / "pid").exists():
            os.kill(supervisor, signal.SIGKILL)

    with pytest.raises(OomedicError, match="supervisor"):
        run(tmp_path, "hang", watch=kill)
    wait_for(lambda: not is_running(escaped(tmp_path)))


def test_killing_the_worker_ends_the_tree_and_removes_its_scratch(tmp_path, worker):
    worker.kill()
    wait_for(lambda: not is_running(escaped(tmp_path)) and not (tmp_path / "scratch").exists())


def test_orphans_are_ended_only_once_their_worker_is_dead(tmp_path, worker):
    end_orphans()
    assert is_running(escaped(tmp_path))
    (supervisor,) = psutil.Process(worker.pid).children()
    worker.send_signal(signal.SIGSTOP)
    supervisor.kill()
    worker.kill()
    worker.wait()
    end_orphans()
    wait_for(lambda: not is_running(escaped(tmp_path)))


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot run 'no-such-srun'"):
        run_supervised(
            ["no-such-srun"], folder=tmp_path, environment={}, output=tmp_path / "out", seconds=60
        )
