import pytest

from oomedic.memory.growth import measure_growth
from oomedic.memory.record import Frame, MemoryRecord, Site

STEPS, FLOOR = 96, 1000
WEIGHTS = [40_000] * STEPS


def leaked(*series, freed=None, weights=WEIGHTS):
    return grow(*series, freed=freed, weights=weights).total_bytes > FLOOR


def grow(*series, freed=None, weights=WEIGHTS):
    steps = len(series[0])
    sites = [
        Site(stack=(Frame(path="a.py", line=line),), peak_bytes=max(kept), kept_bytes=kept)
        for line, kept in enumerate([weights[:steps], *series])
    ]
    record = MemoryRecord(
        meter="host",
        capacity_bytes=100_000,
        peak_bytes=90_000,
        steps=range(steps),
        freed_bytes=freed or [2000] * steps,
        sites=sites,
    )
    return measure_growth(record, FLOOR)


def series(function):
    return [function(step) for step in range(STEPS)]


@pytest.mark.parametrize(
    "kept",
    [
        pytest.param(lambda i: 100 * i, id="steady"),
        pytest.param(lambda i: 12 * i, id="just over the floor"),
        pytest.param(lambda i: 2000 * (i // 20), id="in rare bursts"),
        pytest.param(lambda i: 200 * max(i - 70, 0), id="starting late"),
        pytest.param(lambda i: int(1000 * i**0.5), id="slowing down"),
        pytest.param(lambda i: 100 * i + 3000 * (i % 8 > 2), id="under a sawtooth"),
        pytest.param(lambda i: 100 * i if i < STEPS - 1 else 0, id="freed at teardown"),
    ],
)
def test_a_leak(kept):
    assert leaked(series(kept))


@pytest.mark.parametrize(
    "kept",
    [
        pytest.param(lambda i: 500 * min(i, 10), id="a cache that fills early"),
        pytest.param(lambda i: 100 * min(i, 70), id="a cache that fills late"),
        pytest.param(lambda i: 500 * min(i, 10) + i, id="a full cache with bookkeeping"),
        pytest.param(lambda i: 9000 * (i > 85), id="one late allocation"),
        pytest.param(lambda i: 400 * (i % 24), id="a sawtooth that ends high"),
        pytest.param(lambda i: 9 * i, id="under the floor"),
    ],
)
def test_no_leak(kept):
    assert not leaked(series(kept))


def test_small_leaks_in_many_stacks_add_up():
    assert leaked(*[series(lambda i: 3 * i)] * 8)


def test_a_leak_in_the_first_of_two_engines_is_seen():
    weights = series(lambda i: 0 if 48 <= i < 52 else 40_000)
    assert leaked(series(lambda i: 100 * i if i < 48 else 0), weights=weights)


@pytest.mark.parametrize("period", [2, 3, 5, 12])
@pytest.mark.parametrize("teardown", [70, STEPS])
def test_a_leak_is_seen_beside_activations_that_dwarf_it(period, teardown):
    def until_teardown(function):
        return series(lambda i: function(i) if i < teardown else 0)

    activations = until_teardown(lambda i: 60_000 * (i % period > 0))
    leak = until_teardown(lambda i: 30 * period * (i // period))
    assert leaked(leak, activations, weights=until_teardown(lambda i: 4000))


def test_a_model_that_takes_most_of_the_run_to_load_is_no_leak():
    loading = series(lambda i: 500 * min(i, 88))
    assert not leaked(loading, freed=series(lambda i: 900 * (i > 88)), weights=[0] * STEPS)


def test_a_short_rising_run_cannot_be_judged():
    assert "only 9 steps" in grow([1000 * i for i in range(10)]).unknown


def test_a_run_without_stacks_cannot_be_judged():
    record = MemoryRecord(meter="host", capacity_bytes=10, peak_bytes=5)
    assert measure_growth(record, FLOOR).unknown


def test_a_short_climb_is_a_leak_only_if_the_end_of_the_run_stops_it():
    assert leaked(series(lambda i: 900 * max(i - 88, 0)))
    assert not leaked(series(lambda i: 900 * min(max(i - 82, 0), 6)))


def test_a_batch_that_is_gathered_and_let_go_again_and_again_is_no_leak():
    gathered = series(lambda i: 2000 * (i % 24))
    freed = series(lambda i: 46_000 * (i % 24 == 0))
    assert not leaked(gathered, freed=freed, weights=[0] * STEPS)


def test_a_model_that_is_loaded_for_one_pass_is_no_leak():
    loading = series(lambda i: 500 * i)
    activations = series(lambda i: 9000 * (i == STEPS - 1))
    assert not leaked(loading, activations, freed=[0] * STEPS, weights=[0] * STEPS)
    assert leaked(loading, freed=[0] * STEPS, weights=[0] * STEPS)
