import pytest

from oomedic.memory.growth import measure_growth
from oomedic.memory.snapshot import read_snapshot
from support.trials import site_in

pytestmark = pytest.mark.gpu


def share(memory, size):
    return pytest.approx(size / memory.capacity_bytes, abs=0.015)


def lower(project, old, new):
    project.write("test_it.py", project.read("test_it.py").replace(old, new))


@pytest.mark.parametrize("name", ["test_greedy", "test_child"])
def test_a_greedy_pool_runs_out_and_a_smaller_one_shows_the_demand(runner, project, name):
    failing = project.run(name, runner=runner)
    memory = failing.memory
    assert (failing.outcome, memory.missed) == ("oom", ())
    assert share(memory, memory.requested_bytes) == 0.11
    assert share(memory, memory.peak_bytes) == 0.95
    assert 0 < memory.outside_torch_bytes < 2**31
    assert memory.devices[0].after_bytes - memory.devices[0].before_bytes < 2**28
    assert read_snapshot(project.folder / failing.files["snapshot"])[0].allocated_bytes > 0

    lower(project, "0.95", "0.85")
    passing = project.run(name, runner=runner)
    memory = passing.memory
    assert passing.outcome == "passed"
    assert share(memory, memory.headroom_bytes) == 0.04
    assert share(memory, memory.need_bytes - memory.outside_torch_bytes) == 0.41
    assert share(memory, site_in(memory, "generate").peak_bytes) == 0.11
    growth = measure_growth(memory, memory.capacity_bytes // 100)
    assert (growth.rises, growth.unknown) == ((), None)


def test_a_leak_is_traced_to_its_line(runner, project):
    lower(project, "0.9)", "0.8)")
    seen = project.run("test_leak", runner=runner)
    rise = measure_growth(seen.memory, seen.memory.capacity_bytes // 100).rises[0]
    assert seen.outcome == "passed"
    assert [frame.function for frame in rise.site.stack][:3] == ["take", "plan", "generate"]
    assert share(seen.memory, rise.end_bytes) == 0.15


def test_stranded_bytes_cover_the_request_and_expandable_segments_pass(runner, project):
    failing = project.run("test_fragmentation", runner=runner)
    assert failing.outcome == "oom"
    assert failing.memory.stranded_bytes >= failing.memory.requested_bytes
    config = project.config(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    assert project.run("test_fragmentation", runner=runner, config=config).outcome == "passed"


def test_another_process_on_the_card_is_not_the_tests_demand(runner, project, neighbour):
    seen = project.run("test_crowded", runner=runner)
    memory = seen.memory
    assert seen.outcome == "oom"
    assert 0.49 < memory.others_bytes / memory.capacity_bytes < 0.6
    assert memory.need_bytes < 2**31
    assert neighbour.poll() is None
