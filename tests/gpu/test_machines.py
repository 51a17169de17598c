"""What one GPU cannot show, and so runs only on the simulated cards."""

import os

import psutil
import pytest

from oomedic.errors import InputError
from oomedic.sizes import GIB
from oomedic_worker.investigation.runner import Runner
from support.card import CONTEXT_BYTES
from support.trials import site_in

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cards")]
SERVE = """
def serve(gib, device=0):
    weights = torch.empty(gib * 2**30, dtype=torch.uint8, device=device)
    time.sleep(1)
"""


@pytest.mark.parametrize("kind", ["plain", "container", "mig"])
def test_others_use_is_told_from_the_tests_and_from_the_drivers(project, cards, kind):
    cards.become(kind)
    cards.occupy(0, 70 * GIB)
    cards.occupy(1, 5 * GIB)
    project.add(SERVE + "def test_it(): torch.cuda.set_device(1), serve(30, device=1)")
    memory = project.run(runner=Runner()).memory
    assert (memory.meter, memory.capacity_bytes, memory.others_bytes) == ("gpu", 79 * GIB, 5 * GIB)
    assert [use.before_bytes for use in memory.devices] == [70 * GIB, 5 * GIB]
    assert [use.after_bytes for use in memory.devices] == [70 * GIB, 5 * GIB]
    assert [site.peak_bytes for site in memory.sites] == [30 * GIB, CONTEXT_BYTES]
    assert memory.need_bytes == 30 * GIB + CONTEXT_BYTES
    (other,) = memory.others
    if kind == "container":
        assert (other.name, "container" in memory.limits[0]) == ("", True)
    else:
        assert (other.pid, other.name, memory.limits) == (os.getpid(), psutil.Process().name(), ())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_rank_is_found_on_its_card_and_the_fullest_is_the_record(project, method):
    project.add(SERVE)
    project.add(f"""
    def rank(number):
        os.environ.update(RANK=str(number), CUDA_VISIBLE_DEVICES=str(1 - number))
        serve(10 + 20 * number)
    def test_it():
        from multiprocessing import get_context
        ranks = [get_context({method!r}).Process(target=rank, args=(n,)) for n in (0, 1)]
        [each.start() for each in ranks], [each.join() for each in ranks]
        assert not torch.cuda.is_initialized()
    """)
    seen = project.run(runner=Runner())
    uses = [(use.rank, use.peak_bytes - CONTEXT_BYTES) for use in seen.memory.devices]
    assert (seen.outcome, uses) == ("passed", [(1, 30 * GIB), (0, 10 * GIB)])
    assert (site_in(seen.memory, "serve").peak_bytes, seen.memory.missed) == (30 * GIB, ())


def test_growth_on_an_emptier_device_is_kept_beside_the_fullest(project):
    project.add("""
    def test_it():
        weights, kept = take(0.4), []
        for _ in range(40):
            scratch = torch.empty(2**28, device=1)
            kept.append(torch.empty(2**25, device=1))
            del scratch
    """)
    memory = project.run(runner=Runner()).memory
    assert memory.peak_bytes > 30 * GIB
    assert [(r.shape, r.after_bytes) for r in memory.beside[0].rises] == [("growing", 5 * GIB)]


def test_a_wrapper_that_puts_the_test_on_another_gpu_is_refused(project):
    runner = Runner(devices=("1",), wrapper=("env", "-u", "CUDA_VISIBLE_DEVICES"))
    with pytest.raises(InputError, match="ran on a GPU that is not this runner's"):
        project.run("test_crowded", runner=runner)
