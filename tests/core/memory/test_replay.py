from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.record import Frame
from oomedic.memory.replay import replay
from oomedic.sizes import GIB, MIB

STACKS = [(), *((Frame(path="engine.py", line=line),) for line in range(1, 200))]


def events_of(changes):
    return [Event(n, stack, size, max(size, 0)) for n, (stack, size) in enumerate(changes)]


def kept(played, line):
    return next(site.kept_bytes for site in played.sites if site.stack == STACKS[line])


def test_nothing_recorded_gives_an_empty_replay():
    assert replay([], STACKS, GIB).sites == ()


def test_there_are_no_more_steps_than_ticks():
    assert len(replay(events_of([(1, 100 * MIB)] * 7), STACKS, 8 * GIB).steps) == 7
    assert len(replay(events_of([(1, MIB // 4)] * 40), STACKS, 8 * GIB).steps) == 10


def test_the_frees_that_close_a_test_are_in_no_step():
    played = replay(events_of([*[(1, MIB)] * 192, (1, -192 * MIB), (2, 100)]), STACKS, 8 * GIB)
    assert kept(played, 1)[-1] == 190 * MIB


def test_a_small_site_that_grows_is_listed_among_many_large_ones():
    changes = [*((line, 30 * MIB) for line in range(2, 100)), *[(1, MIB // 10)] * 200]
    played = replay(events_of(changes), STACKS, GIB)
    assert kept(played, 1)[-1] > kept(played, 1)[48]
    assert len(played.sites) <= 37


def test_the_peak_and_the_steps_keep_to_their_windows():
    events = events_of([(1, 900 * MIB), (1, -800 * MIB), (2, MIB), (2, MIB), (3, MIB)])
    played = replay(events, STACKS, GIB, since=2, active=(2, 3))
    assert (played.peak_bytes, played.steps) == (103 * MIB, (2, 3))


def test_what_a_remainder_had_at_the_start_is_not_kept():
    events = [Event(0, REMAINDER, 300 * MIB), Event(0, 0, 50 * MIB)]
    for second in range(96):
        events += [Event(second, 1, MIB, MIB), Event(second, 1, -MIB)]
        events.append(Event(second, REMAINDER, 4 * MIB))
    rest = replay(events, STACKS, 2 * GIB).sites[0]
    assert (rest.stack, rest.kept_bytes[0]) == ((), 0)
    assert rest.kept_bytes[-1] == pytest.approx(380 * MIB, abs=4 * MIB)
    assert rest.peak_bytes > 350 * MIB


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 4 * MIB), st.booleans()), min_size=1))
def test_sites_sum_to_the_peak_and_none_keeps_more_than_it(actions):
    changes, live = [], []
    for stack, size, frees in actions:
        live.append((stack, size))
        changes.append(live[-1])
        if frees:
            owner, held = live.pop(size % len(live))
            changes.append((owner, -held))
    played = replay(events_of(changes), STACKS, 8 * GIB)
    assert played.peak_bytes == max(accumulate(size for _, size in changes))
    assert sum(site.peak_bytes for site in played.sites) == played.peak_bytes
    assert {len(site.kept_bytes) for site in played.sites} == {len(played.steps)}
    for step in zip(*(site.kept_bytes for site in played.sites), strict=True):
        assert 0 <= sum(step) <= played.peak_bytes


@pytest.mark.parametrize(
    ("iteration", "rises"),
    [
        pytest.param(lambda n: [(1, 9), (2, -n), (2, n + 1), (1, -9)], True, id="workspace"),
        pytest.param(lambda n: [(1, 9), (2, n + 1), (2, -n - 1), (1, -9)], False, id="scratch"),
        pytest.param(lambda n: [(2, n + 1), (1, 9), (1, -9), (2, -n - 1)], False, id="activations"),
    ],
)
def test_a_regrown_buffer_is_kept_and_growing_scratch_is_not(iteration, rises):
    changes = [(stack, size * MIB) for n in range(200) for stack, size in iteration(n)]
    assert (kept(replay(events_of(changes), STACKS, 8 * GIB), 2)[-2] > 150 * MIB) == rises
