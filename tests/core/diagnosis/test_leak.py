import pytest

from oomedic.config.pool import Pool
from oomedic.diagnosis.leak import find_leak
from oomedic.memory.pools import mark_pools
from oomedic.memory.record import Frame, MemoryRecord, Rise, Site
from oomedic.records.trial import Trial

FLOOR = 1000


def rise(size, shape="growing", path="a.py", **more):
    stack = (Frame(path=path, line=7, in_repository=True),)
    return Rise(stack=stack, shape=shape, steps=9, before_bytes=50, after_bytes=50 + size, **more)


def record(*rises, **more):
    return MemoryRecord(
        meter="host", capacity_bytes=100_000, peak_bytes=9, **{"rises": rises, **more}
    )


def judge(*runs):
    trials = [
        Trial(
            outcome=outcome,
            memory=memory,
            number=n,
            seconds=1,
            purpose="search",
            commit="a",
            tests=(),
        )
        for n, (outcome, memory) in enumerate(runs, 1)
    ]
    return find_leak(trials, FLOOR)


def test_growing_stacks_add_up_and_the_largest_is_named():
    leak = judge(("passed", record(rise(400), rise(700, path="b.py"), rise(9000, "loading"))))
    assert (leak.state, leak.trial, leak.grown_bytes) == ("found", 1, 1100)
    assert [(s.stack[0].path, s.after_bytes) for s in leak.shifts] == [("b.py", 750), ("a.py", 450)]
    assert leak.detail.startswith("b.py:7 grew")


@pytest.mark.parametrize("outcome", ["passed", "oom"])
def test_growth_under_the_floor_and_a_harmless_rise_are_excluded_and_named(outcome):
    leak = judge((outcome, record(rise(900), rise(9000, "one_pass", "b.py"))))
    assert (leak.state, leak.grown_bytes) == ("excluded", 900)
    assert "b.py:7 belongs to one pass" in leak.detail


def test_another_process_is_judged_by_itself():
    assert judge(("passed", record(rise(600), beside=[record(rise(600))]))).state == "excluded"
    assert judge(("passed", record(beside=[record(rise(1200))]))).state == "found"


@pytest.mark.parametrize(
    "memory",
    [None, record(rises=None), record(incomplete="it was killed"), record(rise(2000, "unclear"))],
)
def test_what_cannot_show_growth_is_not_checked(memory):
    assert judge(("passed", memory)).state == "not_checked"
    assert judge(("oom", memory), ("oom", record())).state == "not_checked"


def test_no_run_is_not_checked_and_growth_in_part_of_one_stands():
    assert judge(("failed", record())).state == "not_checked"
    assert judge(("passed", record(rise(2000), incomplete="it was killed"))).state == "found"


def test_a_leak_that_a_smaller_batch_shrank_has_its_size_in_the_run_that_ran_out():
    leak = judge(("passed", record(rise(600))), ("oom", record(rise(1200))))
    assert (leak.state, leak.trial) == ("found", 2)


@pytest.mark.parametrize("outcome", ["passed", "oom"])
def test_a_first_tooth_is_cleared_by_a_run_that_got_further(outcome):
    runs = (outcome, record(rise(9000, "saw_tooth"))), ("oom", record(rise(9000)))
    assert judge(*runs).state == "excluded"


@pytest.mark.parametrize(("regrown", "state"), [(True, "excluded"), (False, "found")])
def test_a_declared_cache_is_pool_unless_caches_pile_up(regrown, state):
    cache = rise(9000, path="transformers/cache_utils.py", regrown=regrown)
    memory = mark_pools(record(cache, sites=[Site(stack=cache.stack, peak_bytes=8)]), Pool())
    assert (judge(("passed", memory)).state, memory.pool_bytes) == (state, 8 * regrown)
