"""The GPU meter against the stand-in driver. tests/gpu has the cases for a real one."""

import os
import textwrap

import psutil
import pytest

from oomedic.errors import InputError
from oomedic.memory.snapshot import read_snapshot
from oomedic.sizes import GIB
from oomedic_worker.investigation.meters import hold_devices, open_meter
from oomedic_worker.investigation.processes import Cancelled
from oomedic_worker.investigation.runner import Runner
from support.gpu_standin import standin_gpus
from support.trials import Project, site_in

CONTEXT = GIB // 2
ENGINE = """
import time
import torch

def tensor(gib, device=0):
    return torch.empty(int(gib * 2**30), dtype=torch.uint8, device=f"cuda:{device}")

def linger():
    time.sleep(1)

def serve(gib=30, device=0):
    weights = tensor(gib, device)
    linger()
"""


@pytest.fixture
def gpus(tmp_path):
    with standin_gpus(tmp_path / "gpus") as gpus:
        yield gpus


def run(tmp_path, source, *names, **runner):
    project = Project(tmp_path, "from engine import *\n" + textwrap.dedent(source), engine=ENGINE)
    return project.run(*names, runner=Runner(**runner))


def test_without_a_driver_the_error_names_the_flag(gpus, monkeypatch):
    monkeypatch.delenv("STANDIN_GPUS")
    with pytest.raises(InputError, match="--memory-limit"):
        open_meter(Runner())


def test_devices_are_chosen_by_index_uuid_or_what_is_visible(gpus, monkeypatch):
    def chosen(*names):
        return [device.uuid[-1] for device in open_meter(Runner(devices=names)).devices]

    first = open_meter(Runner()).devices[0]
    assert (first.capacity_bytes, first.sm, first.uuid) == (80 * GIB, 90, f"GPU-{gpus.id}-0")
    assert (chosen(), chosen("1"), chosen(f"GPU-{gpus.id}-1", "0")) == (
        ["0", "1"],
        ["1"],
        ["1", "0"],
    )
    with pytest.raises(InputError, match="'7' does not name one GPU"):
        chosen("7")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert chosen() == ["1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="hides them all"):
        chosen()


def test_a_device_set_is_held_by_one_at_a_time(gpus):
    first, second, both = (open_meter(Runner(devices=d)) for d in (("0",), ("1",), ()))
    with hold_devices(second):
        with pytest.raises(Cancelled), hold_devices(both, cancelled=lambda: True):
            pass
        with hold_devices(first, cancelled=lambda: True):
            pass
    with hold_devices(both, cancelled=lambda: True):
        pass


def test_the_wait_for_an_idle_device_ends_when_the_other_leaves(gpus):
    gpus.occupy(1, 20 * GIB)
    assert open_meter(Runner(devices=("0",))).wait_until_idle()
    assert not open_meter(Runner()).wait_until_idle()
    patient = open_meter(Runner(idle_wait_seconds=120))
    assert patient.wait_until_idle(cancelled=lambda: gpus.occupy(1, 0))


@pytest.mark.parametrize("kind", ["plain", "container", "mig", "old"])
def test_others_use_is_told_from_the_tests_and_from_the_drivers(tmp_path, gpus, kind):
    gpus.become(kind)
    gpus.occupy(0, 70 * GIB)
    gpus.occupy(1, 5 * GIB)
    memory = run(tmp_path, "def test_it(): serve(device=1)").memory
    assert (memory.meter, memory.capacity_bytes, memory.others_bytes) == ("gpu", 79 * GIB, 5 * GIB)
    assert (memory.need_bytes, memory.outside_torch_bytes) == (30 * GIB + CONTEXT, CONTEXT)
    assert [use.before_bytes for use in memory.devices] == [70 * GIB, 5 * GIB]
    assert [use.after_bytes for use in memory.devices] == [70 * GIB, 5 * GIB]
    assert [site.peak_bytes for site in memory.sites] == [30 * GIB, CONTEXT]
    assert [frame.function for frame in memory.sites[0].stack] == ["tensor", "serve", "test_it"]
    (other,) = memory.others
    if kind == "container":
        assert (other.name, "container" in memory.limits[0]) == ("", True)
    else:
        assert (other.pid, other.name, memory.limits) == (os.getpid(), psutil.Process().name(), ())


def test_a_card_that_shares_host_memory_says_so(tmp_path, gpus):
    gpus.become("unified")
    memory = run(tmp_path, "def test_it(): tensor(1)", devices=("0",)).memory
    assert memory.devices[0].device.capacity_bytes == psutil.virtual_memory().total
    assert memory.others_bytes == 0
    assert any("shares the host's memory" in limit for limit in memory.limits)


def test_a_spike_between_two_samples_is_in_the_peak(tmp_path, gpus):
    source = """
    def test_it():
        weights = tensor(10)
        linger()
        tensor(40); torch.cuda.empty_cache()
        linger()
    """
    assert run(tmp_path, source).memory.peak_bytes == 50 * GIB + CONTEXT


def test_an_oom_gives_the_request_the_stranded_bytes_and_a_snapshot(tmp_path, gpus):
    source = """
    def test_it():
        with pytest.raises(torch.cuda.OutOfMemoryError):
            tensor(100)
        tensor(70)
        pinned = [tensor(7) for _ in range(10)][::2]
        torch.cuda.allocate_outside_torch(2 * 2**30)
        linger()
        tensor(20)
    """
    seen = run(tmp_path, source)
    memory = seen.memory
    assert (seen.outcome, memory.requested_bytes) == ("oom", 20 * GIB)
    assert (memory.stranded_bytes, memory.outside_torch_bytes) == (35 * GIB, 2 * GIB + CONTEXT)
    assert memory.peak_bytes == 72 * GIB + CONTEXT
    path = tmp_path / "trial" / seen.files["snapshot"]
    (snapshot,) = read_snapshot(path)
    assert (snapshot.reserved_bytes, snapshot.allocated_bytes) == (70 * GIB, 35 * GIB)
    assert str(tmp_path).encode() not in path.read_bytes()


@pytest.mark.parametrize("churn", [1, 150])
def test_a_leak_rises_also_when_the_history_has_gaps(tmp_path, gpus, churn):
    source = f"""
    def leak(): return tensor(1 / 8)
    def test_it():
        kept = []
        for _ in range(120):
            kept.append(leak())
            for _ in range({churn}): tensor(1)
    """
    memory = run(tmp_path, source).memory
    kept = site_in(memory, "leak").kept_bytes
    assert (len(kept), list(kept)) == (96, sorted(kept))
    assert kept[48] < kept[72] < kept[-1] == pytest.approx(15 * GIB, rel=0.03)
    assert churn > 1 or not any("faster than" in limit for limit in memory.limits)


def test_growth_outside_torch_rises_at_the_site_without_a_stack(tmp_path, gpus):
    source = """
    def test_it():
        for _ in range(40):
            tensor(1)
            torch.cuda.allocate_outside_torch(2**28)
            time.sleep(0.04)
    """
    (rest,) = (site for site in run(tmp_path, source).memory.sites if not site.stack)
    assert rest.kept_bytes[10] < rest.kept_bytes[25] < rest.kept_bytes[-1]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_rank_is_found_on_its_card_and_the_fullest_is_the_record(tmp_path, gpus, method):
    source = f"""
    def rank(number):
        os.environ.update(RANK=str(number), CUDA_VISIBLE_DEVICES=str(1 - number))
        serve(10 + 20 * number)
    def test_it():
        from multiprocessing import get_context
        ranks = [get_context({method!r}).Process(target=rank, args=(n,)) for n in (0, 1)]
        [each.start() for each in ranks], [each.join() for each in ranks]
        assert not torch.cuda.is_initialized()
    """
    seen = run(tmp_path, source)
    uses = [(use.rank, use.peak_bytes - CONTEXT) for use in seen.memory.devices]
    assert (seen.outcome, uses) == ("passed", [(1, 30 * GIB), (0, 10 * GIB)])
    assert (site_in(seen.memory, "serve").peak_bytes, seen.memory.missed) == (30 * GIB, ())


def test_a_process_that_the_probe_missed_is_named_and_is_not_another(tmp_path, gpus):
    source = """
    def test_it():
        variables = {**os.environ, "PYTHONPATH": os.path.dirname(torch.__path__[0])}
        subprocess.run([sys.executable, "-c", "import engine; engine.serve()"], env=variables)
    """
    memory = run(tmp_path, source).memory
    assert [process.used_bytes for process in memory.missed] == [30 * GIB + CONTEXT]
    assert (memory.peak_bytes, memory.others_bytes, memory.sites) == (30 * GIB + CONTEXT, 0, ())


def test_a_replay_shows_what_each_test_left_on_the_device(tmp_path, gpus):
    source = """
    KEPT = []
    def test_sloppy(): KEPT.append(tensor(20)); linger()
    def test_it(): tensor(70)
    """
    seen = run(tmp_path, source, "test_sloppy", "test_it")
    sloppy = seen.cases[0]
    assert (seen.outcome, sloppy.before_bytes, sloppy.after_bytes) == ("oom", 0, 20 * GIB + CONTEXT)


def test_growth_on_an_emptier_device_is_kept_beside_the_fullest(gpus, tmp_path):
    source = """
    def test_it():
        weights = tensor(30)
        kept = [tensor(0.1, device=1) for _ in range(40)]
        linger()
    """
    memory = run(tmp_path, source).memory
    assert memory.peak_bytes > 30 * GIB
    assert site_in(memory.beside[0], "tensor").kept_bytes[-1] > 3 * GIB
