from oomedic.memory.blame import Blame
from oomedic.memory.record import Frame, MemoryRecord, Site


def stack(*places):
    split = (place.split(":") for place in places)
    return tuple(
        Frame(path=path, line=int(line), function=name, in_repository=path != "torch.py")
        for path, line, name in split
    )


def blame_among(*stacks):
    sites = tuple(Site(stack=frames, peak_bytes=1) for frames in stacks)
    return Blame([MemoryRecord(meter="host", capacity_bytes=9, peak_bytes=9, sites=sites)])


def test_a_library_is_passed_over():
    frames = stack("torch.py:1:cat", "cache.py:7:grow", "test.py:2:test")
    assert blame_among(frames).frame(frames) == frames[1]


def test_a_function_that_everything_allocates_through_is_passed_over():
    stacks = [stack("gpu.py:3:buffer", f"model.py:{line}:step") for line in (1, 2, 3)]
    assert blame_among(*stacks).frame(stacks[2]) == stacks[2][1]


def test_one_layer_among_many_is_not_taken_for_the_allocator():
    linear = [stack("linear.py:3:forward", f"model.py:{line}:step") for line in (1, 2, 3)]
    others = [stack(f"norm.py:{line}:forward", "model.py:9:step") for line in range(6)]
    assert blame_among(*linear, *others).frame(linear[0]) == linear[0][0]


def test_a_lone_stack_is_named_by_the_function_around_its_comprehension():
    frames = stack("gpu.py:3:allocate", "weights.py:5:<listcomp>", "weights.py:4:load")
    assert blame_among(frames).frame(frames) == stack("weights.py:5:load")[0]


def test_an_installed_engine_is_named_before_the_test_that_calls_it():
    def frame(path, ours=False):
        return Frame(path=path, line=1, function="run", in_repository=ours)

    inner = (frame("torch/functional.py"), frame("copy.py"), frame("vllm/worker.py"))
    test, product = frame("tests/conftest.py", ours=True), frame("lab/serve.py", ours=True)
    assert Blame([]).frame((*inner, test)) == inner[2]
    assert Blame([]).frame((*inner, product, test)) == product
    assert Blame([]).frame((*inner[:2], test)) == test
