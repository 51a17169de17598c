from oomedic.memory.engine import EngineReport
from oomedic.memory.record import MemoryRecord, Site


def record(**fields):
    return MemoryRecord(meter="gpu", capacity_bytes=80, peak_bytes=79, **fields)


def test_the_need_leaves_out_the_cache_the_pool_and_others():
    memory = record(cached_bytes=20, others_bytes=5, engine=EngineReport(pool_bytes=30))
    assert (memory.need_bytes, memory.headroom_bytes) == (24, 21)
    assert (memory.has_headroom(21), memory.has_headroom(22)) == (True, False)


def test_a_pool_that_the_engine_does_not_state_is_the_sum_of_its_sites():
    sites = [Site(stack=(), peak_bytes=size, pool=size > 9) for size in (30, 20, 9)]
    assert record(sites=sites).need_bytes == 29
    assert record(sites=sites, engine=EngineReport(pool_bytes=51)).need_bytes == 28


def test_an_engine_that_sizes_itself_keeps_its_own_margin():
    assert not record().has_headroom(2)
    assert record(engine=EngineReport(sizes_itself=True)).has_headroom(2)
