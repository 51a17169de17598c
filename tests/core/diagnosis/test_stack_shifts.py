from oomedic.diagnosis.stack_shifts import largest_shifts, shifts_between
from oomedic.memory.record import Frame, MemoryRecord, Site


def site(line, size, path="engine.py", function="start"):
    return Site(stack=(Frame(path=path, line=line, function=function),), peak_bytes=size)


def moves(before, after):
    shifts = shifts_between(before, after)
    return {str(shift.stack[0]): shift.after_bytes - shift.before_bytes for shift in shifts}


def test_a_pool_that_gives_way_does_not_cancel_a_new_line_of_the_same_function():
    before = [site(1, 4800), site(2, 2400)]
    after = [site(1, 4800), site(2, 600), site(3, 1900)]
    assert moves(before, after) == {"engine.py:1": 0, "engine.py:2": 600, "engine.py:3": -500}


def test_lines_keep_their_order_when_their_sizes_swap():
    before, after = [site(1, 3000), site(2, 3500)], [site(5, 3600), site(6, 2960)]
    assert moves(before, after) == {"engine.py:5": 600, "engine.py:6": -540}


def test_code_that_moved_or_was_renamed_is_the_same_stack():
    before = [site(1, 4800, function="load"), site(9, 700, function="capture")]
    after = [site(1, 4900, "loader.py", "load"), site(9, 700, function="record")]
    assert moves(before, after) == {"loader.py:1": 100, "engine.py:9": 0}


def test_a_stack_that_is_gone_shrank_to_nothing():
    assert moves([site(1, 900)], [site(4, 50, function="run")]) == {
        "engine.py:1": -900,
        "engine.py:4": 50,
    }


def record(*sites, **more):
    peak = sum(each.peak_bytes for each in sites)
    return MemoryRecord(meter="host", capacity_bytes=9000, peak_bytes=peak, sites=sites, **more)


def test_the_refused_request_is_a_shift_and_a_bystander_is_never_named_for_it():
    fixed, bystander = record(site(1, 4000)), site(137, 12, "linecache.py")
    refused = {"requested_bytes": 2560, "refused_stack": site(9, 0, "wheel.py").stack}
    shifts = largest_shifts(fixed, record(site(1, 4000), bystander, **refused), 90)
    assert (shifts[0].stack[0].path, shifts[0].after_bytes) == ("wheel.py", 2560)
    assert largest_shifts(fixed, record(site(1, 4000), bystander, requested_bytes=2560), 90) == []
