"""What held the memory when a real process ran out of it."""

import gc
import mmap
import sys
import time

import pytest

from oomedic.diagnosis.holders import holder_of, holder_of_residue
from oomedic.records.trial import Trial
from oomedic.sizes import MIB
from oomedic_probe.holders import find_holders
from support.trials import Project, site_in

ENGINE = """
import functools, gc
from buffers import take

class Request:
    def __init__(self):
        self.logits = take(300)

class Scheduler:
    def __init__(self):
        self.weights = take(1000)
        self.finished = {}

    def run(self):
        for number in range(100):
            self.finished[f"secret{number}"] = Request()

def serve():
    Scheduler().run()

class Embedder:
    def __init__(self):
        self.weights = take(5000)

    @functools.lru_cache(maxsize=None)
    def width(self):
        return 16
"""


def run(tmp_path, source, *names):
    seen = Project(tmp_path, source, engine=ENGINE).run(*names)
    assert seen.outcome == "oom"
    return Trial(**dict(seen), number=1, purpose="reproduce", commit="a", tests=())


@pytest.mark.parametrize(
    "body",
    [
        "engine.serve()",
        "subprocess.run([sys.executable, '-c', 'import engine; engine.serve()'], check=True)",
        "child = Process(target=engine.serve); child.start(); child.join(); assert 0",
    ],
    ids=["here", "child", "multiprocessing"],
)
def test_the_attribute_that_keeps_a_leak_is_named_in_any_process(tmp_path, body):
    source = f"import engine\nfrom multiprocessing import Process\ndef test_it(): {body}"
    trial = run(tmp_path, source)
    holder = holder_of([site_in(trial.memory, "run").stack], [trial])
    assert (holder.path, holder.place) == (("`Scheduler.finished`",), "engine.py:16")
    assert holder.held_bytes == 23 * 300 * MIB
    assert trial.memory.need_bytes - holder.held_bytes - 1000 * MIB < 50 * MIB
    assert holder_of([], [trial]) is None


def test_a_cache_and_a_fixture_that_earlier_tests_filled_are_told_from_the_tests_own(tmp_path):
    source = """
    import engine
    @pytest.fixture(scope="module")
    def table(): return take(1000)
    def test_first(table): engine.Embedder().width()
    def test_it():
        own = take(1100)
        engine.Embedder()
    """
    trial = run(tmp_path, source, "test_first", "test_it")
    cache, fixture = (holder_of_residue(trial, mib * MIB) for mib in (5000, 1100))
    assert (cache.path, cache.place) == (("the `lru_cache` of `Embedder.width`",), "engine.py:25")
    assert (fixture.kind, fixture.path) == ("fixture", ("the module-scoped fixture `table`",))
    assert holder_of_residue(trial, 20_000 * MIB) is None


def take():
    return mmap.mmap(-1, 64 * MIB)


class Batch:
    __slots__ = ("features", "on_done")

    def __init__(self):
        self.features = take()
        self.on_done = self.score

    def score(self):
        pass


def fail_and_keep_the_error():
    features = take()
    try:
        raise ValueError(len(features))
    except ValueError as caught:
        error = caught  # noqa: F841


PLANS = []
CYCLE = "a reference cycle: a collection frees it"


@pytest.mark.parametrize(
    ("keep", "kind", "path"),
    [
        (Batch, "cycle", ("`Batch.on_done`", CYCLE)),
        (
            fail_and_keep_the_error,
            "cycle",
            ("an exception's traceback, in `fail_and_keep_the_error`", CYCLE),
        ),
        (lambda: PLANS.append((1, take())), "global", (f"`{__name__}.PLANS`",)),
    ],
)
def test_each_way_is_put_into_words(without_collections, keep, kind, path):
    for _ in range(4):
        keep()
    found = find_holders([], "cpu", time.thread_time() + 600)
    PLANS.clear()
    assert (kind, path, 256 * MIB) in [(h["kind"], h["path"], h["held_bytes"]) for h in found]


def test_a_look_names_no_operand_keeps_nothing_alive_and_gives_up_at_its_deadline():
    rows, operand = [take() for _ in range(3)], take()
    references = sys.getrefcount(operand)
    found = find_holders([sys._getframe()], "cpu", time.thread_time() + 600)
    assert [holder["path"][0][:19] for holder in found if holder["in_use"]] == [
        "the variable `rows`"
    ]
    assert (sys.getrefcount(operand), len(rows)) == (references, 3)
    with pytest.raises(TimeoutError):
        find_holders([], "cpu", time.thread_time() - 1)


@pytest.fixture
def without_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()
