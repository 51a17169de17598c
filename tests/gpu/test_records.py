"""One trial's record of each kind of test."""

import pytest

from oomedic.memory.snapshot import read_snapshot
from support.trials import site_in

pytestmark = pytest.mark.gpu


def share(memory, size):
    return pytest.approx(size / memory.capacity_bytes, abs=0.015)


def torch_need(memory):
    return share(memory, memory.need_bytes - memory.outside_torch_bytes)


def growing(memory):
    return [rise for rise in memory.rises if rise.shape == "growing"]


def lower(project, old, new):
    project.write("test_it.py", project.read("test_it.py").replace(old, new))


@pytest.mark.parametrize("name", ["test_greedy", "test_child"])
def test_a_greedy_pool_runs_out_and_a_smaller_one_shows_the_need(project, name):
    failing = project.run(name)
    memory = failing.memory
    assert (failing.outcome, memory.missed, memory.in_pytest) == ("oom", (), name == "test_greedy")
    assert share(memory, memory.requested_bytes) == 0.11
    assert share(memory, memory.free_bytes) == 0.05
    assert [frame.function for frame in memory.refused_stack][:2] == ["take", "generate"]
    assert share(memory, memory.peak_bytes) == 0.95
    assert 0 < memory.outside_torch_bytes < 2**31
    assert memory.devices[0].after_bytes - memory.devices[0].before_bytes < 2**28
    snapshot = project.folder / failing.files["snapshot"]
    assert read_snapshot(snapshot)[0].allocated_bytes > 0
    assert str(project.path).encode() not in snapshot.read_bytes()

    lower(project, "0.95", "0.85")
    passing = project.run(name)
    memory = passing.memory
    assert (passing.outcome, memory.incomplete, growing(memory)) == ("passed", None, [])
    assert share(memory, memory.headroom_bytes) == 0.04
    assert torch_need(memory) == 0.41
    assert share(memory, site_in(memory, "generate").peak_bytes) == 0.11


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_what_the_allocator_caches_is_neither_need_nor_lost_headroom(project, settings):
    project.add("""
    def test_it():
        weights = take(0.2)
        take(0.3), take(0.05)
        for length in range(1, 25):
            take(0.4 * length / 24)
            time.sleep(0.05)
    """)
    memory = project.run(config=project.config(env={"PYTORCH_CUDA_ALLOC_CONF": settings})).memory
    assert settings or memory.peak_bytes > 0.9 * memory.capacity_bytes
    assert torch_need(memory) == 0.6
    assert sum(site.peak_bytes for site in memory.sites) == memory.need_bytes


def test_a_large_expandable_segment_is_counted_once_while_it_is_mapped(project):
    project.add("def test_it(): take(0.7)")
    config = project.config(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    memory = project.run(config=config).memory
    assert (torch_need(memory), share(memory, memory.cached_bytes)) == (0.7, 0)
    assert memory.outside_torch_bytes < 2**31


def test_a_graphs_idle_pool_is_need(project):
    project.add("""
    def test_it():
        size, graph = take(0.3).numel(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.empty(size, dtype=torch.uint8, device="cuda")[:8].zero_()
        take(0.2)
    """)
    assert torch_need(project.run().memory) == 0.5


@pytest.mark.parametrize("stacks", [True, False])
def test_a_spike_between_two_samples_is_in_the_need(project, stacks):
    project.add("""
    def test_it():
        weights = take(0.1)
        time.sleep(0.7)
        take(0.5)
        torch.cuda.empty_cache()
        time.sleep(0.7)
    """)
    memory = project.run(config=project.config(stacks=stacks)).memory
    assert (torch_need(memory), memory.cached_bytes) == (0.6, 0)
    assert (memory.incomplete is None) == stacks


@pytest.mark.parametrize("churn", [0, 4000])
def test_a_leak_is_traced_to_its_line_also_when_the_history_has_gaps(project, churn):
    project.add(f"""
    def test_it():
        llm = LLM(0.3, gpu_memory_utilization=0.8)
        for _ in range(64):
            scratch = take(0.01)
            llm.plan(0.0024)
            for _ in range({churn}):
                torch.empty(8, device="cuda")
            del scratch
        assert "torch._inductor" not in sys.modules
    """)
    seen = project.run()
    (rise,) = growing(seen.memory)
    assert (seen.outcome, seen.memory.incomplete) == ("passed", None)
    assert [frame.function for frame in rise.stack] == ["take", "plan", "test_it"]
    assert share(seen.memory, rise.after_bytes) == 0.15
    assert any("faster than" in limit for limit in seen.memory.limits) == bool(churn)


@pytest.mark.parametrize(
    "kill", ["server.kill()", "os.killpg(server.pid, 9)", "request.addfinalizer(server.kill)"]
)
def test_the_record_of_a_killed_server_is_whole(project, kill):
    project.add(f"""
    def test_it(request):
        server = serve_requests(64)
        {kill}
    """)
    memory = project.run().memory
    (rise,) = growing(memory)
    assert (rise.steps, memory.incomplete) == (64, None)
    assert share(memory, site_in(memory, "plan").peak_bytes) == 0.15


def test_a_server_that_dies_unannounced_leaves_a_record_that_says_so(project):
    project.write(
        "dying.py",
        """
        import ctypes, time, torch
        from engine import take
        for _ in range(20_000):
            torch.empty(8, device="cuda")
        kept = [(take(0.01), time.sleep(0.05)) for _ in range(20)]
        ctypes.CDLL(None)._exit(0)
        """,
    )
    project.add("def test_it(): subprocess.run([sys.executable, 'dying.py'])")
    memory = project.run().memory
    assert "killed before its last allocations" in memory.incomplete
    assert torch_need(memory) == 0.2


def test_a_late_pool_outside_torch_is_a_pool_and_growth_beside_it_is_growth(project):
    project.add("""
    def test_it():
        weights = take(0.2)
        for _ in range(20):
            take(0.01), time.sleep(0.05)
        for _ in range(3):
            take_outside_torch(0.2), time.sleep(0.1)
        print(f"Extended KV cache to 9 blocks ({0.6 * capacity() / 2**30:.2f} GiB).")
        time.sleep(0.3)
        for _ in range(40):
            take(0.01), take_outside_torch(0.002), time.sleep(0.07)
    """)
    memory = project.run().memory
    (rise,) = growing(memory)
    assert (memory.sites[0].pool, share(memory, memory.sites[0].peak_bytes)) == (True, 0.6)
    assert (rise.stack, share(memory, rise.after_bytes - rise.before_bytes)) == ((), 0.08)
    assert torch_need(memory) == 0.21


def test_a_caught_oom_is_not_the_one_that_is_reported(project):
    project.add("""
    def test_it():
        with pytest.raises(torch.OutOfMemoryError):
            take(2)
        fragment()
    """)
    memory = project.run().memory
    assert share(memory, memory.requested_bytes) == 0.345
    assert share(memory, memory.stranded_bytes) == 0.355


def test_a_process_that_the_probe_missed_is_named_and_is_not_another(project):
    project.add("""
    def test_it():
        code = "import engine, time; kept = engine.take(0.4); time.sleep(1.5)"
        subprocess.run([sys.executable, "-E", "-c", code], check=True)
    """)
    memory = project.run().memory
    assert (len(memory.missed), memory.sites, bool(memory.incomplete)) == (1, (), True)
    assert 0.39 < memory.need_bytes / memory.capacity_bytes < 0.45


def test_a_replay_shows_what_each_test_left_on_the_device(project):
    project.add("""
    KEPT = []
    def test_sloppy(): KEPT.append(take(0.5))
    """)
    seen = project.run("test_sloppy", "test_crowded")
    sloppy = seen.cases[0]
    assert (seen.outcome, share(seen.memory, sloppy.before_bytes)) == ("oom", 0)
    assert 0.49 < sloppy.after_bytes / seen.memory.capacity_bytes < 0.55


def test_another_process_on_the_card_is_not_the_tests_need(project, neighbour):
    seen = project.run("test_crowded")
    memory = seen.memory
    assert seen.outcome == "oom"
    assert 0.49 < memory.others_bytes / memory.capacity_bytes < 0.6
    assert memory.need_bytes < 2**31
    assert neighbour.poll() is None
