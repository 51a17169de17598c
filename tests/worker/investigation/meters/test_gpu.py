"""The GPU meter's side of NVML, on the simulated cards. tests/gpu has what needs PyTorch."""

# ruff: noqa: F811
import subprocess

import psutil
import pytest

from oomedic.errors import InputError, OomedicError
from oomedic.sizes import GIB
from oomedic_worker.investigation.meters import card_watch, hold_devices, open_meter
from oomedic_worker.investigation.meters.card_watch import CardWatch
from oomedic_worker.investigation.meters.nvml import find_cards
from oomedic_worker.investigation.processes import Cancelled
from oomedic_worker.investigation.runner import Runner
from support.cuda import cards  # noqa: F401
from support.trials import Project

HOLD = """
def test_it():
    with open(f"{os.environ['SIMULATED_CARDS']}/0/{os.getpid()}", "w") as ledger:
        ledger.write(str(30 * 2**30))
    time.sleep(1)
"""


@pytest.fixture
def holder(cards):
    """Starts a process that holds memory on the first card."""
    started = []

    def start(size):
        started.append(subprocess.Popen(["sleep", "300"]))
        cards.occupy(0, size, started[-1].pid)
        return started[-1]

    yield start
    for process in started:
        end(process)


def end(process):
    process.kill()
    process.wait()


def test_without_a_driver_the_error_names_the_flag(cards, monkeypatch):
    monkeypatch.delenv("SIMULATED_CARDS")
    with pytest.raises(InputError, match="--memory-limit"):
        open_meter(Runner())


def test_devices_are_chosen_by_index_uuid_or_what_is_visible(cards, monkeypatch):
    def chosen(*names):
        return [device.uuid[-1] for device in open_meter(Runner(devices=names)).devices]

    first = open_meter(Runner()).devices[0]
    assert (first.capacity_bytes, first.sm) == (80 * GIB, 90)
    assert (chosen(), chosen("1"), chosen(first.uuid[:-1] + "1", "0")) == (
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


def test_a_device_set_is_held_by_one_at_a_time(cards):
    first, second, both = (open_meter(Runner(devices=d)) for d in (("0",), ("1",), ()))
    with hold_devices(second):
        with pytest.raises(Cancelled), hold_devices(both, cancelled=lambda: True):
            pass
        with hold_devices(first, cancelled=lambda: True):
            pass
    with hold_devices(both, cancelled=lambda: True):
        pass


def test_the_wait_for_an_idle_device_ends_when_the_other_leaves(cards):
    cards.occupy(1, 20 * GIB)
    assert open_meter(Runner(devices=("0",))).wait_until_idle()
    assert not open_meter(Runner()).wait_until_idle()
    patient = open_meter(Runner(idle_wait_seconds=120))
    assert patient.wait_until_idle(cancelled=lambda: cards.occupy(1, 0))


@pytest.mark.parametrize("kind", ["container", "old"])
def test_an_engine_without_pytorch_has_totals_and_a_record_that_is_not_whole(tmp_path, cards, kind):
    cards.become(kind)
    cards.occupy(0, 5 * GIB)
    memory = Project(tmp_path, HOLD).run(runner=Runner(devices=("0",))).memory
    assert (memory.need_bytes, memory.headroom_bytes) == (30 * GIB, 44 * GIB)
    assert (memory.sites, memory.rises) == ((), None)
    assert "no history" in memory.incomplete


def test_a_card_that_shares_host_memory_says_so(tmp_path, cards):
    cards.become("unified")
    memory = Project(tmp_path, "def test_it(): pass").run(runner=Runner(devices=("0",))).memory
    assert memory.devices[0].device.capacity_bytes == psutil.virtual_memory().total
    assert memory.others_bytes == 0
    assert any("shares the host's memory" in limit for limit in memory.limits)


def test_in_a_container_the_trials_dying_process_is_waited_for_and_is_not_others(cards, holder):
    cards.become("container")
    watch = CardWatch(find_cards(["0"])[0])
    dying, polls = holder(70 * GIB), []
    watch.sample(root=0)

    def cancelled():
        polls.append(None)
        return len(polls) == 3 and end(dying)

    watch.settle(ours=(), contexts=1, cancelled=cancelled)
    assert (len(polls), watch.after_bytes, watch.others(watch.uses[1].time)) == (3, 0, (0, ()))


def test_in_a_container_one_who_stays_when_the_trial_has_gone_is_another(cards, holder):
    cards.become("container")
    watch = CardWatch(find_cards(["0"])[0])
    own, _ = holder(10 * GIB), holder(40 * GIB)
    watch.sample(root=0)
    end(own)
    watch.settle(ours=(), contexts=1, cancelled=lambda: True)
    assert watch.others(watch.uses[1].time)[0] == 40 * GIB


def test_memory_of_the_trials_that_is_never_released_is_an_error(holder, monkeypatch):
    monkeypatch.setattr(card_watch, "_RELEASE_SECONDS", 0)
    watch = CardWatch(find_cards(["0"])[0])
    holder(70 * GIB)
    watch.sample(root=psutil.Process().pid)
    with pytest.raises(OomedicError, match="still holds the memory of a trial"):
        watch.settle(ours=(), contexts=1, cancelled=lambda: False)
