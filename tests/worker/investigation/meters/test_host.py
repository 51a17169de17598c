import pytest

from oomedic.sizes import MIB
from support.trials import LIMIT, Project, site_in

CLOSE = 3 * MIB
SPIKE = """
from buffers import *

def spike():
    with take(3000):
        return used()

def run():
    weights = take(1000)
    with open("peak", "w") as file:
        file.write(str(spike()))
    return weights
"""


def test_a_spike_between_a_marks_reading_and_its_end_is_the_peak(tmp_path):
    source = """
    import engine
    from oomedic_probe import session
    def test_it(monkeypatch):
        journal = session.start().journal
        def write(*event, **fields):
            monkeypatch.undo()
            engine.run()
            journal.write(*event, **fields)
        monkeypatch.setattr(journal, "write", write)
        time.sleep(0.5)
    """
    project = Project(tmp_path, source, engine=SPIKE)
    peak = project.run().memory.peak_bytes
    assert peak == pytest.approx(int(project.read("peak")), abs=CLOSE)


@pytest.mark.parametrize(
    "body",
    [
        "engine.run()",
        "engine.run(); os.kill(os.getpid(), signal.SIGKILL)",
        "engine.run(); take(9000)",
        "subprocess.run([sys.executable, '-c', 'import engine; engine.run()'])",
        "subprocess.run([sys.executable, '-c', 'import engine, os; engine.run(); os.abort()'])",
        "child = get_context('fork').Process(target=engine.run); child.start(); child.join()",
        "child = get_context('spawn').Process(target=engine.run); child.start(); child.join()",
        "worker = Thread(target=engine.run); worker.start(); worker.join()",
    ],
    ids=["plain", "killed", "oom", "child", "aborted-child", "fork", "spawn", "thread"],
)
def test_a_spike_of_microseconds_is_the_peak_wherever_it_happens(tmp_path, body):
    source = f"""
    from multiprocessing import get_context
    from threading import Thread
    import engine
    def test_it():
        {body}
    """
    project = Project(tmp_path, source, engine=SPIKE)
    memory = project.run().memory
    # A thread's stack is not in the capture, and is seen only at the next mark.
    close = 10 * MIB if "Thread" in body else CLOSE
    assert memory.peak_bytes == pytest.approx(int(project.read("peak")), abs=close)
    assert (memory.meter, memory.capacity_bytes, memory.limits) == ("host", LIMIT, ())
    spike = memory.sites[0]
    assert spike.peak_bytes == 3000 * MIB
    assert [str(frame) for frame in spike.stack[1:3]] == ["engine.py:5", "engine.py:11"]
    assert sum(site.peak_bytes for site in memory.sites) == pytest.approx(
        memory.need_bytes, abs=MIB
    )
    assert max(sample.used_bytes for sample in memory.timeline) == memory.peak_bytes


def test_a_fork_that_adds_little_does_not_hide_its_parents_stacks(tmp_path):
    source = """
    def test_it():
        weights = take(3000)
        if not (child := os.fork()):
            take(40); os._exit(0)
        os.waitpid(child, 0)
    """
    memory = Project(tmp_path, source).run().memory
    assert site_in(memory, "test_it").peak_bytes == 3000 * MIB
    assert memory.peak_bytes - sum(site.peak_bytes for site in memory.sites) > 35 * MIB


def test_without_memray_the_peak_is_still_seen_and_the_record_says_so(tmp_path):
    project = Project(tmp_path, "import engine\ndef test_it(): engine.run()", engine=SPIKE)
    memory = project.run(config=project.config(stacks=False)).memory
    assert memory.peak_bytes == pytest.approx(int(project.read("peak")), abs=CLOSE)
    assert (memory.sites, memory.steps) == ((), ())
    assert "No stacks" in memory.limits[0]


def test_what_the_limit_does_not_count_is_not_in_the_record(tmp_path):
    source = """
    def test_it():
        import mmap
        shared = mmap.mmap(-1, 2000 * MIB, flags=mmap.MAP_SHARED | 0x4000)
        reserved = mmap.mmap(-1, 5000 * MIB, flags=mmap.MAP_PRIVATE, prot=0)
        KEPT.extend([shared, reserved])
        for seconds in (0, 2, 0):
            with mmap.mmap(-1, 3000 * MIB, flags=mmap.MAP_SHARED | 0x4000):
                time.sleep(seconds)
        with take(500):
            open("peak", "w").write(str(used()))
    KEPT = []
    """
    project = Project(tmp_path, source)
    memory = project.run().memory
    assert memory.peak_bytes == pytest.approx(int(project.read("peak")), abs=CLOSE)
    assert memory.sites[0].peak_bytes == 500 * MIB


def test_a_leak_rises_a_cache_stays_flat_and_scratch_counts_as_nothing(tmp_path):
    source = """
    def leak(): return take(10)
    def crumbs(): return [bytes(2000) for _ in range(100)]
    def cache(): return take(100)
    def scratch(): take(500).close()
    def test_it():
        kept = []
        for step in range(200):
            kept += [leak(), crumbs(), cache() if step < 5 else None]
            scratch()
            time.sleep(0.3 if step == 10 else 0)
    """
    memory = Project(tmp_path, source).run().memory
    assert len(memory.steps) == 96
    leak = site_in(memory, "leak").kept_bytes
    assert list(leak) == sorted(leak)
    assert leak[48] == pytest.approx(1000 * MIB, rel=0.1)
    assert leak[-1] == pytest.approx(2000 * MIB, rel=0.03)
    assert site_in(memory, "crumbs").kept_bytes[-1] == pytest.approx(200 * 200_000, rel=0.1)
    assert set(site_in(memory, "cache").kept_bytes[10:]) == {500 * MIB}
    assert set(site_in(memory, "scratch").kept_bytes) == {0}
    assert all(frame.in_repository for frame in site_in(memory, "leak").stack)


def test_imports_have_stacks_and_are_no_steps(tmp_path):
    table = "from buffers import take\nROWS = [take(10) for _ in range(100)]"
    source = "import early\ndef test_it(): import late"
    memory = Project(tmp_path, source, early=table, late=table).run().memory
    assert {site.stack[1].path for site in memory.sites[:2]} == {"early.py", "late.py"}
    assert memory.steps == ()


def test_a_replay_shows_who_left_memory_behind_and_the_peak_is_the_last_tests(tmp_path):
    source = """
    KEPT = []
    def test_big(): take(6000).close()
    def test_sloppy(): KEPT.append(take(2000))
    def test_it(): take(1000).close()
    """
    seen = Project(tmp_path, source).run("test_big", "test_sloppy", "test_it")
    left = [case.after_bytes - case.before_bytes for case in seen.cases]
    assert left == pytest.approx([0, 2000 * MIB, 0], abs=CLOSE)
    expected = seen.cases[-1].before_bytes + 1000 * MIB
    assert seen.memory.peak_bytes == pytest.approx(expected, abs=CLOSE)


def test_a_process_out_of_the_probes_reach_is_named_and_counted(tmp_path):
    source = """
    def test_it():
        code = "import sys; sys.path.append('.'); import buffers, time; "
        subprocess.run([sys.executable, "-I", "-c", code + "a = buffers.take(3000); time.sleep(3)"])
    """
    memory = Project(tmp_path, source).run().memory
    assert [process.used_bytes > 3000 * MIB for process in memory.missed] == [True]
    assert (memory.peak_bytes, memory.sites) == (memory.missed[0].used_bytes, ())
    assert "did not reach the fullest process" in memory.limits[0]


def test_the_probe_stays_out_of_the_tests_way(tmp_path):
    source = """
    import multiprocessing, threading
    from unittest import mock
    def test_it(capfd):
        assert threading.active_count() == 1
        with mock.patch("builtins.open") as opened, mock.patch("time.time") as clock:
            threading.Event().wait(0.1)
        assert not opened.called and not clock.called
        child = multiprocessing.get_context("spawn").Process(target=os._exit, args=(7,))
        child.start(); child.join()
        assert child.exitcode == 7
        subprocess.run([sys.executable, "-c", "print('only this')"], preexec_fn=os.setsid)
        assert capfd.readouterr() == ("only this\\n", "")
    """
    project = Project(tmp_path, source)
    seen = project.run(config=project.config("-W", "error"))
    assert (seen.outcome, seen.reason) == ("passed", "")


def test_a_buffer_that_realloc_grows_is_never_let_go(tmp_path):
    source = """
    def test_it():
        log = bytearray()
        for _ in range(40):
            take(100).close()
            log += bytes(2 * MIB)
    """
    kept = max((site.kept_bytes for site in Project(tmp_path, source).run().memory.sites), key=max)
    assert min(kept[len(kept) // 2 :]) > 30 * MIB


@pytest.mark.parametrize(
    "body",
    [
        "engine.run()",
        "subprocess.run([sys.executable, '-c', 'import engine; engine.run()'], check=True)",
    ],
    ids=["here", "child"],
)
def test_the_refused_line_is_in_the_record(tmp_path, body):
    engine = "from buffers import take\ndef run():\n    kept = take(5000)\n    take(4000)"
    seen = Project(tmp_path, f"import engine\ndef test_it(): {body}", engine=engine).run()
    assert seen.outcome == "oom"
    assert [str(frame) for frame in seen.memory.refused_stack[1:2]] == ["engine.py:4"]


def test_an_installed_import_is_not_traced_and_loses_no_free(tmp_path, capfd):
    source = """
    import gc
    def garbage():
        cycle = [take(2000)]
        cycle.append(cycle)
        gc.collect()
    def before(): return take(100)
    def after(): return take(3000)
    def test_it():
        kept = before()
        garbage()
        sys.path.append("venv/site-packages")
        import heavy
        kept = kept, after()
        open("peak", "w").write(str(used()))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    heavy = (
        "import gc, buffers\ngc.collect(1)\nA = buffers.take(50)\ngc.collect()\nB = bytes(2**24)"
    )
    project = Project(tmp_path, source, **{"venv/site-packages/heavy": heavy})
    memory = project.run().memory
    assert memory.peak_bytes == pytest.approx(int(project.read("peak")), abs=CLOSE)
    sizes = {site.stack[1].function: site.peak_bytes for site in memory.sites if site.stack[1:]}
    assert (sizes["before"], sizes["after"], sizes.get("garbage", 0)) == (100 * MIB, 3000 * MIB, 0)
    assert "heavy.py" not in {frame.path for site in memory.sites for frame in site.stack}
    assert "Memray" not in capfd.readouterr().err


def test_space_that_the_heap_reuses_is_not_counted_twice(tmp_path):
    source = """
    def test_it():
        blocks = [bytes(100_000) for _ in range(3000)]
        del blocks[:-1]
        time.sleep(0.3)
        again = [bytes(100_000) for _ in range(2900)]
        open("peak", "w").write(str(used()))
        del again
        time.sleep(0.3)
    """
    project = Project(tmp_path, source)
    # A thread's new arena reserves 128 MiB for a moment, which loosens the bound that VmPeak gives.
    memory = project.run(config=project.config(env={"MALLOC_ARENA_MAX": "1"})).memory
    highest = max(sample.used_bytes for sample in memory.timeline)
    assert highest == memory.peak_bytes == pytest.approx(int(project.read("peak")), abs=CLOSE)


def test_a_heaps_freed_space_is_neither_growth_nor_need(tmp_path):
    source = """
    def test_it():
        holes = [(bytes(100_000), bytes(600)) for _ in range(2000)]
        pins = [pin for _, pin in holes]
        del holes
        time.sleep(0.3)
        take(300).close()
    """
    memory = Project(tmp_path, source).run().memory
    assert memory.slack_bytes > 150 * MIB
    assert memory.need_bytes < 400 * MIB < memory.peak_bytes
    assert all(rise.stack for rise in memory.rises)
