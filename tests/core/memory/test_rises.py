"""Each workload is small Python whose blocks live and die as tensors would."""

import random
from collections import deque

import pytest

from oomedic.memory.trend import find_trend
from oomedic.sizes import MIB
from support.scripted_memory import FLOOR, grown, play


class Layer:
    def __init__(self, device):
        self.device, self.weight = device, device.take(30)

    def forward(self, graph):
        wide = self.device.take(20)
        out = self.device.take(5)
        if graph is not None:
            graph += [wide, out]
        return out


class Model:
    def __init__(self, device, depth=6, embeds=True):
        self.device, self.embeds = device, embeds
        self.layers = [Layer(device) for _ in range(depth)]

    def forward(self, graph=None):
        x = self.device.take(5) if self.embeds else None
        for layer in self.layers:
            x = layer.forward(graph)
        return x


def consume(device, graph):
    while graph:
        device.take(20)
        graph.pop()


def steps(device, count, keep, scratch=200):
    kept = []
    for step in range(count):
        device.take(scratch)
        if mib := keep(step):
            kept.append(device.take(mib))
    return kept


LEAKS, HEALTHY = [], []


def leak(workload):
    LEAKS.append(workload)


def healthy(shape):
    return lambda workload: HEALTHY.append(pytest.param(workload, shape, id=workload.__name__))


@leak
def steady(device):
    steps(device, 96, lambda n: 10)


@leak
def just_over_the_floor(device):
    steps(device, 96, lambda n: 1)


@leak
def in_four_steps(device):
    steps(device, 4, lambda n: 50)


@leak
def in_rare_bursts(device):
    steps(device, 96, lambda n: 100 * (n % 20 == 0))


@leak
def starting_late(device):
    steps(device, 96, lambda n: 20 * (n > 85))


@leak
def slowing_down(device):
    steps(device, 96, lambda n: 50 / (n + 1) ** 0.5)


@leak
def in_many_small_stacks(device):
    kept = []
    for _ in range(40):
        device.take(100)
        kept.append(device.take(0.6))
        kept.append(device.take(0.6))
        kept.append(device.take(0.6))
        kept.append(device.take(0.6))


@leak
def then_other_work(device):
    kept = steps(device, 20, lambda n: 10)
    for _ in range(500):
        device.take(50)
    return kept


@leak
def then_the_same_model_without_it(device):
    model = Model(device)
    kept = [model.forward() for _ in range(30)]
    for _ in range(100):
        model.forward()
    return kept


@leak
def let_go_at_once_before_other_work(device):
    steps(device, 20, lambda n: 10)
    for _ in range(100):
        device.take(50)


@leak
def a_view_of_each_batch(device):
    rows = []
    for _ in range(100):
        device.take(1)
        rows.append(device.take(16))


@leak
def outputs_of_equal_layers_whose_input_is_made_on_the_same_line(device):
    model, graph = Model(device, depth=2, embeds=False), []
    for _ in range(9):
        device.take(1), model.forward(graph)


@leak
def a_graph_of_each_pass(device):
    model, graph = Model(device), []
    for _ in range(5):
        model.forward(graph)


@leak
def one_output_beside_activations_that_dwarf_it(device):
    model, kept = Model(device, depth=24), []
    for _ in range(30):
        device.take(1)
        graph = []
        kept.append(model.forward(graph))
        consume(device, graph)


@leak
def under_a_saw_tooth(device):
    kept, recent = [], []
    for step in range(96):
        device.take(200)
        (recent if step % 8 else kept).append(device.take(30))
        if step % 8 == 7:
            recent.clear()


@leak
def in_each_of_several_engines(device):
    for _ in range(3):
        model = Model(device)
        steps(device, 20, lambda n: 10)
        del model


@leak
def while_something_larger_is_let_go(device):
    draft, kept = [device.take(2000)], []
    for step in range(30):
        device.take(200)
        kept.append(device.take(10))
        if step == 10:
            draft.clear()


@leak
def across_epochs(device):
    kept = []
    for _ in range(2):
        kept += steps(device, 20, lambda n: 10)
        device.take(300)


@leak
def a_model_for_each_request(device):
    kept = []
    for _ in range(8):
        kept.append(Model(device))
        kept[-1].forward()


@leak
def by_joining_each_output_to_the_last(device):
    joined = None
    for step in range(40):
        device.take(200)
        joined = device.take(5 * (step + 1))
    return joined


class Regrower:
    def __init__(self, device, blocks):
        self.device, self.blocks = device, [None] * blocks

    def forward(self, length):
        self.device.take(50)
        for number in range(len(self.blocks)):
            self.device.take(50)
            self.blocks[number] = self.device.take(4 * length)

    def generate(self):
        for length in range(1, 40):
            self.forward(length)


@leak
def a_workspace_that_each_length_regrows(device):
    Regrower(device, 1).generate()


@healthy("pool")
def a_kv_cache_that_nobody_declared(device):
    Regrower(device, 4).generate()


@leak
def outside_the_allocator(device):
    for _ in range(40):
        device.take(100)
        device.outside(10)


@leak
def mostly_in_a_gap_of_the_history(device):
    kept = []
    for step in range(20):
        device.take(5)
        kept.append(device.take(1))
        if step == 5:
            device.add(device.events[-1].stack, 900 * MIB)


@healthy("levels_off")
def a_cache_that_fills_early(device):
    steps(device, 96, lambda n: 50 * (n < 10))


@healthy("levels_off")
def a_cache_that_fills_late(device):
    steps(device, 96, lambda n: 10 * (n < 70))


@healthy("levels_off")
def a_full_cache_with_bookkeeping(device):
    steps(device, 96, lambda n: 50 if n < 10 else 0.1)


@healthy("levels_off")
def a_cache_that_an_earlier_call_filled(device):
    cache = steps(device, 10, lambda n: 50)
    steps(device, 50, lambda n: 0)
    return cache


@healthy("levels_off")
def a_bounded_cache(device):
    cache = deque(maxlen=8)
    for _ in range(50):
        device.take(200)
        cache.append(device.take(30))


@healthy("levels_off")
def a_full_cache_that_takes_new_entries(device):
    cache = deque((device.take(10) for _ in range(40)), maxlen=40)
    for _ in range(30):
        device.take(200)
        cache.append(device.take(10))


@healthy("saw_tooth")
def garbage_that_is_collected_now_and_then(device):
    garbage = []
    for step in range(56):
        device.take(1)
        garbage.append(device.take(20))
        if step % 20 == 19:
            garbage.clear()


@healthy("one_pass")
def a_first_steps_activations(device):
    Model(device, depth=24).forward([])


@healthy("one_pass")
def a_first_pass_beside_threads_that_have_no_frames(device):
    def take(mib, take=device.take):
        device.add(0, MIB, MIB)
        device.add(0, -MIB)
        return take(mib)

    device.take = take
    Model(device, depth=24).forward([])


@healthy("saw_tooth")
def the_last_output_of_ever_longer_inputs(device):
    for length in (1, 2, 4, 8, 16):
        device.take(100 * length)
        output = device.take(30 * length)
    return output


@healthy("one_pass")
def a_first_pass_through_equal_layers(device):
    Model(device, depth=24, embeds=False).forward([])


@healthy("one_pass")
def activations_of_a_model_without_modules(device):
    graph = []
    for _ in range(24):
        device.take(100)
        graph.append(device.take(20))
    consume(device, graph)


@healthy("loading")
def a_model_that_is_only_built(device):
    return Model(device, depth=60)


@healthy("loading")
def weights_that_are_converted_as_they_load(device):
    def load_weights():
        return steps(device, 60, lambda n: 30)

    return load_weights()


@healthy("loading")
def graphs_that_a_warm_up_captures(device):
    def capture_graphs(model):
        return [(model.forward(), device.outside(10)) for _ in range(40)]

    return capture_graphs(Model(device, depth=2))


@healthy("loading")
def inputs_that_are_made_first(device):
    inputs = steps(device, 30, lambda n: 20, scratch=20)
    for _ in inputs:
        device.take(100)


@healthy("unclear")
def buffers_and_nothing_else(device):
    return [device.take(30) for _ in range(30)]


@healthy(None)
def training(device):
    model = Model(device, depth=2)
    for _ in range(20):
        device.take(1)
        graph = []
        model.forward(graph)
        consume(device, graph)


@healthy(None)
def a_pool_that_is_built_late(device):
    steps(device, 90, lambda n: 4000 * (n == 80))


@healthy(None)
def pools_and_kernels_outside_the_allocator(device):
    for step in range(96):
        device.take(100)
        for _ in range(50):
            device.outside({0: 10, 10: 20, 80: 100, 90: 6, 92: 6}.get(step, 0.001))


@healthy(None)
def a_table_and_then_a_drift(device):
    steps(device, 60, lambda n: 300 if n == 20 else 0.07)


@pytest.mark.parametrize("workload", LEAKS)
def test_a_leak_grows(workload):
    assert grown(play(workload)) > FLOOR


@pytest.mark.parametrize(("workload", "shape"), HEALTHY)
def test_healthy_work_does_not_grow(workload, shape):
    rises = play(workload)
    assert grown(rises) < FLOOR / 10
    large = {rise.shape for rise in rises if rise.after_bytes - rise.before_bytes > FLOOR}
    assert shape in large if shape else not large


def test_a_rise_has_its_stack_and_its_sizes():
    (rise,) = play(lambda device: steps(device, 50, lambda n: 10))
    assert (rise.steps, rise.before_bytes, rise.after_bytes) == (50, 0, 500 * MIB)
    assert (rise.stack[0].function, rise.regrown) == ("steps", False)


@pytest.mark.parametrize("seed", range(40))
def test_a_bounded_cache_that_jitters_does_not_grow_and_an_unbounded_one_does(seed):
    def attend(device, bound):
        sizes, cache = random.Random(seed), deque(maxlen=bound)
        for _ in range(sizes.randrange(30, 150)):
            device.take(500)
            cache.append(device.take(sizes.uniform(80, 120)))

    assert grown(play(lambda device: attend(device, 4))) < FLOOR
    assert grown(play(lambda device: attend(device, None))) > 20 * FLOOR


def test_a_new_high_on_a_saw_tooth_is_no_trend():
    teeth = [0, 35, 70, 105] * 6 + [0, 35, 70, 107]
    assert find_trend(teeth, 3, {}).saw_tooth
