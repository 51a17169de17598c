from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.memory.engine import EngineReport
from oomedic.memory.record import MemoryRecord, Sample
from oomedic.memory.snapshot import read_snapshot
from oomedic.report import compared_trials, render_files
from oomedic.report.breakdown import parts_of
from oomedic.report.charts import breakdown_svg, flame_svg, sweep_svg, timeline_svg
from oomedic.sizes import GIB
from support.reports import Page, leak, tuning


def boxes(chart):
    """Where each shape that has a tooltip stands, in percent."""
    return [
        (title.text, float(shape.get("x").rstrip("%")), float(shape.get("width").rstrip("%")))
        for shape in ElementTree.fromstring(chart).iter()
        if (title := shape.find("title")) is not None
    ]


def test_the_breakdown_is_drawn_against_the_capacity():
    assert boxes(breakdown_svg(compared_trials(tuning())))[:3] == [
        ("Weights: 30.00 GiB", 0, 37.5),
        ("Beyond the engine's estimate: 4.00 GiB", 37.5, 5),
        ("KV pool: 45.00 GiB", 42.5, 56.25),
    ]


def test_the_flame_graph_puts_callees_within_their_caller():
    drawn = {
        tip.split()[0]: (x, width) for tip, x, width in boxes(flame_svg(leak().trials[1].memory))
    }
    assert drawn["test_chat.py:5"] == (0, 100)
    assert drawn["engine/attention.py:41"] == pytest.approx(
        (100 * 66 / 76, 100 * 10 / 76), abs=0.01
    )


def test_the_timeline_and_the_sweep_show_every_trial():
    lines = ElementTree.fromstring(timeline_svg(compared_trials(tuning()))).iter("polyline")
    assert [line.get("points").split()[-1] for line in lines] == [
        "333.3,2.5",
        "666.7,10.0",
        "1000.0,10.0",
    ]
    assert [width for *_, width in boxes(sweep_svg(tuning().trials))] == [100, 95, 95, 96.25]


def test_nothing_is_drawn_without_measurements():
    trials = {"Failing": tuning().trials[0].model_copy(update={"memory": None})}
    assert timeline_svg(trials) == breakdown_svg(trials) == sweep_svg([]) == ""


size = st.none() | st.integers(0, 100)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 200), st.integers(0, 50), size, size, size, size)
def test_the_parts_add_up_whatever_the_engine_logged(peak, others, weights, graphs, profiled, pool):
    engine = EngineReport(
        weights_bytes=weights, graphs_bytes=graphs, profiled_bytes=profiled, pool_bytes=pool
    )
    record = MemoryRecord(
        meter="gpu", capacity_bytes=200, peak_bytes=peak, others_bytes=others, engine=engine
    )
    assert sum(parts_of(record).values()) == peak
    assert all(part > 0 for part in parts_of(record).values())


def test_a_result_folders_files_link_to_each_other_and_need_nothing_else(tmp_path):
    files = render_files(leak())
    assert b"](report.html)" in files["report.md"]
    html = files["report.html"].decode()
    page = Page(html)
    assert page.open == []
    assert "script" not in page.tags
    assert "style" not in page.attributes
    assert page.links == ["snapshot.pickle", "https://pytorch.org/memory_viz"]
    assert all(f"chart-{kind}" in html for kind in ("timeline", "flame", "breakdown", "sweep"))
    (tmp_path / "snapshot").write_bytes(files["snapshot.pickle"])
    assert read_snapshot(tmp_path / "snapshot")[0].peak_bytes == 79 * GIB


odd = st.sampled_from([0, 1, -5, 80 * GIB, 10**30])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(odd, odd, odd, odd, odd, st.sampled_from([0.0, -3.0, 1e300]))
def test_impossible_figures_from_a_runner_still_render(capacity, peak, pool, held, used, seconds):
    record = leak().trials[0].memory
    record = record.model_copy(
        update={
            "capacity_bytes": capacity,
            "peak_bytes": peak,
            "others_bytes": used,
            "engine": EngineReport(pool_bytes=pool, weights_bytes=held, profiled_bytes=used),
            "sites": tuple(s.model_copy(update={"peak_bytes": held}) for s in record.sites),
            "timeline": (Sample(seconds=seconds, used_bytes=used),) * 2,
        }
    )
    trials = tuple(trial.model_copy(update={"memory": record}) for trial in leak().trials)
    assert b"mitigation" in render_files(leak(trials=trials, shifts=(), culprit=None))["report.md"]
