"""NVML's samples, joined with allocators' levels. Sizes are in GiB."""

import random

import pytest

from oomedic.config.pool import Pool
from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.record import Frame
from oomedic.sizes import GIB
from oomedic_worker.investigation.meters.card_use import Share, combine, deaths
from oomedic_worker.investigation.meters.outside import is_outside, outside_events
from oomedic_worker.investigation.meters.segments import Level, Segments


def levels(*rows):
    return [Level(1, 0, 0), *(Level(time, *(n * GIB for n in sizes)) for time, *sizes in rows)]


def samples(*used, others=0):
    """One a second, from second 1."""
    return [Share(time, size * GIB, others * GIB) for time, size in enumerate(used, 1)]


def need(moments):
    return max(moment.needed for moment in moments) / GIB


def test_a_segment_is_firm_while_a_block_of_it_is_used_or_its_pool_is_private():
    segments = Segments(mapped=50, idle_private=0)
    segments.add(1000, 100, private=False)
    segments.add(2000, 7, private=True)
    assert segments.level(0) == Level(0, 157, 7)
    for address in (1010, 1090, 5000):
        segments.use(address, 10, 1)
    assert segments.level(0).firm == 117
    segments.use(1010, 10, -1)
    assert segments.level(0).firm == 117
    segments.use(1090, 10, -1)
    segments.remove(2000)
    assert segments.level(0) == Level(0, 150, 10)


def test_a_spike_between_samples_is_need_and_the_cache_is_not():
    series = levels((1.5, 10, 10), (3.2, 40, 40), (3.3, 40, 10), (3.4, 75, 45), (3.5, 75, 10))
    moments = combine(samples(0, 11, 11, 76, 76, others=2), [series])
    assert (need(moments), max(moment.used for moment in moments)) == (48, 78 * GIB)


@pytest.mark.parametrize("seed", range(20))
def test_the_need_is_the_same_however_the_driver_and_the_allocator_lag(seed):
    chance = random.Random(seed)
    sizes = [chance.choice([5, 20, 35, 60]) for _ in range(30)]
    series = levels(*((3 + n / 7, size, size) for n, size in enumerate(sizes)))
    driver = [(level.time + chance.uniform(-0.06, 0.06), level.reserved) for level in series]
    uses = [
        Share(time, GIB + [size for when, size in [(0, 0), *driver] if when <= time][-1], 0)
        for time in (1 + n / 20 for n in range(160))
    ]
    assert need(combine(uses, [series])) == max(sizes) + 1


def test_a_pool_is_not_added_to_the_profile_that_came_just_before_it():
    series = levels((1.1, 10, 10), (3.1, 30, 30), (3.2, 10, 10), (3.8, 15, 15))
    assert need(combine(samples(0, 11, 11, 66, 66), [series])) == 66


def test_a_slow_mapping_is_not_counted_outside_pytorch_as_well():
    series = levels((2.5, 0, 0, 60), (6.5, 60, 0), (6.6, 60, 60))
    moments = combine(samples(1, 1, 11, 31, 31, 56, 61, 61), [series])
    assert {moment.outside for moment in moments} == {0, GIB}
    assert max(moment.used for moment in moments) == 61 * GIB


def test_a_silent_process_holds_its_memory_until_the_card_shows_it_gone():
    first, second = levels((1.1, 60, 60)), levels((1.2, 5, 5))
    gone = deaths(samples(0, 67, 67, 67, 6, 6, 0), [first, second], last_seen=[1.1, 1.2])
    assert gone == {0: pytest.approx(4), 1: pytest.approx(6)}


def test_a_pool_outside_torch_leaves_the_remainder_flat_while_it_is_built():
    moments = combine(samples(1, 1, 3, 3, 30, 30, 51, 51, 52, 52, 0, 0), [levels()])
    events = list(outside_events(moments, 0, 50 * GIB, pool_stack=7))
    assert [e.change / GIB for e in events if e.stack == REMAINDER] == [1, 1, -2]
    assert [e.change / GIB for e in events if e.stack == 7] == [2, 27, 21, -50]


def test_a_pool_that_pytorch_holds_is_not_looked_for_outside():
    stacks = [(Frame(path="cache.py", line=1),)]
    assert is_outside(5 * GIB, 6 * GIB, [Event(0, 0, 9 * GIB)], stacks, Pool())
    assert not is_outside(5 * GIB, 6 * GIB, [Event(0, 0, 5 * GIB)], stacks, Pool())
    assert not is_outside(5 * GIB, 4 * GIB, [], stacks, Pool())
