import re
from typing import get_args

import pytest

from oomedic.knobs.knob import Change, Knob
from oomedic.records.remedy import Remedy
from oomedic.records.result import Culprit, Judgement, Shift, Verdict, Verification
from oomedic.records.trial import CaseRun
from oomedic.report import Links, answer, render_markdown, render_verification, summary
from oomedic.sizes import GIB
from oomedic.waivers.waiver import KeptWaiver, Lifted
from support.reports import CACHE, FRACTION, GREEN, TIP, leak, on_github, trial, tuning

HUB = "https://hub.example/acme/engine"


def read(*results, **links):
    return on_github(render_markdown(results, Links(repository=HUB, **links)))


def opening(page):
    return page.text.partition("Where the memory went")[0]


def test_tuning_says_so_first_with_its_counts():
    top = opening(read(tuning()))
    assert top.startswith("Tuning: the patch changes the test's settings, not the product")
    assert "The KV pool held 45.00 GiB (56.2%)" in top
    assert f"{FRACTION} 0.9 → 0.7; 1 waiver removed" in top
    assert "passed 2 of 2 runs, with at least 3.00 GiB (3.8%) of headroom" in top
    assert "What did not fit is engine/attention.py:41 in remember, which needs 10.00 GiB" in top
    assert "from a profile that misses 10.00 GiB" in top
    assert "host meter" not in top
    assert summary(tuning()) == f"Lower {FRACTION} to 0.7 in test_long"


def test_the_table_sets_failing_patched_and_green_side_by_side():
    page = read(tuning())
    assert page.row("") == ["Failing (trial 1)", "Patched (trial 2)", "Last green (trial 3)"]
    assert page.row(FRACTION) == ["0.9", "0.7", "0.7"]
    assert page.row("Missed by profiling") == ["4.00 GiB", "10.00 GiB", "10.00 GiB"]
    assert page.row("Demand") == ["34.00 GiB", "40.00 GiB", "40.00 GiB"]
    assert page.row("Peak") == ["79.00 GiB", "76.00 GiB", "76.00 GiB"]
    assert "45.00 GiB → 36.00 GiB (-20%)" in page.text
    assert f"{HUB}/commit/{GREEN}" in page.links


def test_a_leak_names_the_line_that_calls_the_allocator():
    page = read(leak())
    assert page.text.startswith("Leak: the patch is a mitigation, not a fix")
    assert answer(leak()).startswith("engine/attention.py:41 in remember")
    assert answer(leak()) in opening(page)
    assert page.links[0] == f"{HUB}/blob/{TIP}/engine/attention.py#L41"
    assert summary(leak()) == "Mitigation only: test_long leaks memory at attention.py:41"


def test_a_regression_names_its_commit():
    culprit = Culprit(commit="c" * 40, commit_subject="Cache by length")
    top = opening(read(leak(verdict="regression", culprit=culprit)))
    assert "holds 10.00 GiB, against 5.00 GiB at the last green commit" in top
    assert "commit ccccccccc, Cache by length" in top


def test_residue_is_set_beside_the_run_alone():
    cases = (
        CaseRun(test="a.py::first", outcome="passed", before_bytes=GIB),
        CaseRun(test="a.py::second", outcome="oom", before_bytes=21 * GIB),
    )
    replay = trial(2, "replay", "oom", pool=45, cache=4).model_copy(update={"cases": cases})
    result = tuning(
        verdict="residue",
        patch=None,
        trials=(trial(1, "reproduce", "passed", pool=20, cache=4), replay),
        failing_trial=2,
        patched_trial=None,
        culprit=Culprit(test="a.py::first"),
    )
    page = read(result)
    assert answer(result) == "The earlier test a.py::first."
    assert page.row("") == ["Failing (trial 2)", "Alone (trial 1)"]
    assert page.row("Left by earlier tests") == ["20.00 GiB", "·"]
    assert page.row("KV pool") == ["·", "20.00 GiB"]


def test_what_was_not_done_is_said():
    result = tuning(checks=(), green_trial=None, meter="host")
    page = read(result, unverified=("B200",), notes=("This is the second tuning.",))
    assert page.row("Leak")[0] == page.row("Regression")[0] == "not checked"
    for words in ("Not checked:", "Not verified on: B200", "second tuning", "not a GPU"):
        assert words in opening(page)


def test_waivers_that_reach_further_are_pointed_out():
    everywhere = tuning().waivers.removed[0].model_copy(update={"platform": None})
    kept = KeptWaiver(waiver=everywhere, why="it covers the class", still_applies=True)
    top = opening(read(tuning(waivers=Lifted(removed=(everywhere,), kept=(kept,)))))
    assert "only those named here were verified" in top
    assert "Still waived" in top


def test_a_smaller_batch_and_other_readers_are_costs():
    cut = Change(name="batch", old=32, new=16, path="a.py", line=1, readers=("a.py::x", "a.py::y"))
    ran = trial(5, "other_tests", "passed", pool=1, cache=1, fraction=0.7)
    ran = ran.model_copy(update={"cases": (CaseRun(test="a.py::x[1]", outcome="passed"),)})
    knobs = (Knob(name="batch", role="batch", value=32),)
    text = read(tuning(changes=(cut,), knobs=knobs, trials=(*tuning().trials, ran))).text
    assert "batch 32 → 16. The test covers less than it did." in text
    assert "a.py::x: passed in trial 5" in text
    assert "a.py::y: not run" in text


def test_a_hardware_floor_names_the_lost_platform():
    floor = tuning(verdict="hardware_floor", remedy=Remedy(too_small_bytes=80 * GIB))
    text = read(floor).text
    assert "no longer runs on devices of 80.00 GiB or less, H100 among them" in text
    assert "not run on a larger device" in text


def test_another_platforms_verdict_is_in_the_first_lines():
    page = read(tuning(), leak(platform="B200"))
    assert "A different verdict on B200: Leak" in opening(page)
    assert page.row("B200")[1] == "leak"


@pytest.mark.parametrize("verdict", get_args(Verdict))
@pytest.mark.parametrize("trials", [0, 1])
def test_a_result_without_measurements_claims_none(verdict, trials):
    bare = tuning().trials[0].model_copy(update={"memory": None})
    result = tuning(verdict=verdict, patch=None, pull_request=None, trials=(bare,) * trials)
    text = read(result).text
    assert "No memory was measured" in text
    assert not re.search("stable|mitigation|passed|Removed|Patch:", text)
    assert "test_long" in summary(result)


def test_the_chart_keeps_each_peak_and_ends_with_the_run():
    markdown = render_markdown([tuning()])
    capacity, failing, patched, green = (
        [float(value) for value in line.split(",")]
        for line in re.findall(r"line \[(.*)\]", markdown)
    )
    assert [max(line) for line in (capacity, failing, patched, green)] == [80, 79, 76, 76]
    assert (failing[60], patched[60], green[-1]) == (0, 66, 76)
    assert 'y-axis "GiB" 0 --> 81' in markdown
    assert "⬜ Capacity · 🟥 Failing · 🟦 Patched · 🟩 Last green" in markdown


@pytest.mark.parametrize("limit", [60_000, 20_000, 5_000, 2_000])
def test_a_huge_result_sheds_detail_and_keeps_its_markup(limit):
    long = "é`<" * 3000
    trials = tuple(t.model_copy(update={"reason": f"{t.number}{long}"}) for t in leak().trials) * 60
    shifts = (Shift(stack=CACHE * 70, before_bytes=1, after_bytes=2),) * 5
    result = leak(trials=trials, shifts=shifts, patch=long * 9, reason=long)
    markdown = render_markdown([result] * 3, Links(repository=HUB), limit=limit)
    assert len(markdown.encode()) <= limit
    page = on_github(markdown)
    assert "What took the memory: engine/attention.py:41" in page.text
    assert "Some detail was left out" in page.prose


def test_secrets_and_homes_are_gone():
    token = "gh" + "s_" + "x1" * 20
    result = tuning(reason=f"{'a ' * 995}{token}", patch=f"+ {token} /home/jo/model")
    markdown = render_markdown([result])
    assert "ghs_" not in markdown
    assert "+ REDACTED ~/model" in markdown


@pytest.mark.parametrize("judgement", get_args(Judgement))
def test_a_verification_sets_base_head_and_control_side_by_side(judgement):
    verification = Verification(
        **tuning().model_dump(include={"test", "commit", "meter", "devices", "reason", "changes"}),
        judgement=judgement,
        base=GREEN,
        trials=(
            trial(1, "base", "oom", pool=45, cache=4, commit=GREEN),
            trial(2, "head", "passed", pool=36, cache=1),
            trial(3, "head_at_base_settings", "passed", pool=45, cache=1, fraction=0.9),
        ),
        base_trial=1,
        head_trial=2,
        control_trial=3,
    )
    page = on_github(render_verification(verification))
    assert judgement.replace("_", " ") in page.text.splitlines()[0].lower()
    assert page.row(FRACTION) == ["0.9", "0.7", "0.9"]
    assert page.row("Demand") == ["34.00 GiB", "31.00 GiB", "31.00 GiB"]
