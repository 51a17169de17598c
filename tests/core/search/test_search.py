from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.knobs.knob import Knob
from oomedic.search import Reading, Readings, search
from oomedic.search.halving import halves
from support.memory_model import BATCHES, MemoryModel

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
CAPACITY, MARGIN = 10_000, 200


def knob(name, role, value, **rest):
    return Knob(name=name, role=role, value=value, **{"path": "test_x.py", "line": 1, **rest})


def run(knobs, attempt):
    tried = []

    def counted(values):
        tried.append(dict(values))
        return attempt({knob.name: knob.value for knob in knobs} | dict(values))

    return search(knobs, Readings(counted, CAPACITY, MARGIN)), tried


def needing(demand, **figures):
    if demand > CAPACITY:
        return Reading("oom", 0, **figures)
    return Reading("passed", round(CAPACITY - demand), **figures)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([(1, 4), (50, 400)]), st.sampled_from([1.0, 2.0]))
def test_without_noise_the_answer_is_the_minimal_config(seed, requests, exponent):
    model = MemoryModel.failing(seed, requests=requests, exponent=exponent)
    answer = search(model.knobs, Readings(model.run, model.capacity, model.margin))
    found = {"batch": BATCHES[0], "f": model.fraction} | dict(answer.settings)
    assert ((found["batch"], found["f"]) if answer.status == "safe" else None) == model.minimal()


@seeded
@given(st.integers(0, 10**6))
def test_it_bisects_to_the_same_answer_when_the_engine_prints_no_pool(seed):
    model = MemoryModel.failing(seed)

    def silent(values):
        reading = model.run(values)
        return Reading(reading.outcome, reading.headroom if reading.outcome == "passed" else 0)

    answer = search(model.knobs, Readings(silent, model.capacity, model.margin))
    found = {"batch": BATCHES[0], "f": model.fraction} | dict(answer.settings)
    assert ((found["batch"], found["f"]) if answer.status == "safe" else None) == model.minimal()


@seeded
@given(st.integers(0, 9900), *[st.integers(0, 600)] * 3)
def test_the_workload_is_cut_last_and_no_needless_knob_is_kept(fixed, per_batch, per_a, per_b):
    knobs = [knob("batch", "batch", 16), knob("a", "limit", 16), knob("b", "limit", 16)]

    def demand(batch, a, b):
        return fixed + batch * per_batch + a * per_a + b * per_b

    answer, _ = run(knobs, lambda values: needing(demand(**values)))
    safe = [c for c in product((16, 8, 4, 2, 1), repeat=3) if demand(*c) <= CAPACITY - MARGIN]
    if not safe:
        assert answer.status == "no_fit"
        return
    batch, a, b = ({"batch": 16, "a": 16, "b": 16} | dict(answer.settings)).values()
    assert (batch, a, b) in safe
    assert batch == max(safe)[0]
    changed = [(x != 16) + (y != 16) for size, x, y in safe if size == batch]
    assert (a != 16) + (b != 16) == min(changed)
    assert (batch, a * 2, b) not in safe
    assert (batch, a, b * 2) not in safe


def test_a_request_larger_than_the_pool_spends_no_trial_on_the_fraction():
    knobs = [knob("f", "fraction", 0.6, share_of="free"), knob("tokens", "limit", 8192, minimum=64)]

    def attempt(values):
        pool = round(values["f"] * 3000)
        free, request = 3000 - pool, values["tokens"] * 2
        outcome = "passed" if request <= free else "oom"
        return Reading(outcome, free - request, pool, requested=request)

    answer, tried = run(knobs, attempt)
    assert answer.settings == {"tokens": 256}
    assert tried == [{}, {"tokens": 256}, {"tokens": 512}]


def test_the_length_is_cut_where_it_takes_fewer_halvings_than_the_batch():
    knobs = [knob("batch", "batch", 64), knob("length", "length", 4096, minimum=128)]
    answer, _ = run(knobs, lambda v: needing(v["batch"] * 10 + v["length"] * 4))
    assert answer.settings == {"length": 2048}


def test_two_workload_knobs_go_down_together_where_neither_is_enough():
    knobs = [knob("batch", "batch", 64), knob("length", "length", 64)]
    answer, _ = run(knobs, lambda v: needing(v["batch"] * 160 + v["length"] * 160))
    assert sorted(answer.settings.values()) == [16, 32]


def test_what_fits_but_fails_is_not_called_a_lack_of_memory():
    def attempt(values):
        return needing(20_000) if values["batch"] > 32 else Reading("failed", 5000)

    answer, _ = run([knob("batch", "batch", 64)], attempt)
    assert (answer.status, answer.settings) == ("blocked", {"batch": 32})


def test_a_pass_is_not_credited_to_a_fraction_that_left_the_pool_as_it_was():
    def attempt(values):
        flaky = values["f"] == 0.9
        return Reading("oom" if flaky else "passed", -10 if flaky else 3000, pool=4000)

    answer, _ = run([knob("f", "fraction", 0.9, share_of="free")], attempt)
    assert answer.status == "blocked"


def test_a_pass_is_not_credited_to_a_value_that_the_engine_ignored():
    def attempt(values):
        return needing(20_000 if values["batch"] == 64 else 100, echoed={"batch": 64})

    assert run([knob("batch", "batch", 64)], attempt)[0].status == "blocked"


def test_a_cap_on_the_process_goes_up():
    def attempt(values):
        return needing(6800) if values["cap"] >= 0.68 else Reading("oom", 0)

    answer, _ = run([knob("cap", "fraction", 0.5, share_of="cap")], attempt)
    assert answer.settings == {"cap": 0.7}


def test_a_computed_fraction_is_pinned_while_another_knob_moves():
    knobs = [knob("f", "fraction", None, share_of="total", path=None), knob("batch", "batch", 8)]

    def attempt(values):
        return needing(values["batch"] * 2000, echoed={"f": values["f"] or 0.83})

    assert run(knobs, attempt)[0].settings == {"batch": 4, "f": 0.83}


def test_halves_end_on_the_minimum():
    assert halves(knob("tokens", "limit", 720, minimum=64)) == [360, 180, 90, 64]
    assert halves(knob("batch", "batch", 1)) == []
    assert halves(knob("length", "length", None)) == []


def test_a_switch_comes_after_a_limit_and_before_the_workload():
    eager = knob("eager", "switch", 0, saving=1)
    knobs = [knob("batch", "batch", 8), knob("limit", "limit", 8, minimum=4), eager]

    def needs(graphs):
        return lambda v: needing(500 * (v["batch"] + v["limit"]) + graphs * (not v["eager"]))

    assert run(knobs, needs(3000))[0].settings == {"limit": 4}
    assert run(knobs, needs(5000))[0].settings == {"eager": 1}


def test_a_default_that_only_the_engine_knows_is_halved_from_its_echo():
    def attempt(values):
        tokens = values["tokens"] or 16384
        return needing(tokens, echoed={"tokens": tokens})

    assert run([knob("tokens", "length", None, path=None)], attempt)[0].settings == {"tokens": 8192}


def test_an_engine_that_runs_out_while_it_profiles_gets_a_shorter_step_first():
    written = [knob("batch", "batch", 256), knob("model_len", "length", 1024)]
    knobs = [*written, knob("tokens", "length", 16384, path=None)]
    answer, tried = run(knobs, lambda values: needing(values["tokens"], before_pool=True))
    assert (answer.settings, len(tried)) == ({"tokens": 8192}, 2)
