import re
from typing import get_args

import pytest

from oomedic.knobs.knob import Change, Knob
from oomedic.memory.record import Frame
from oomedic.records.remedy import Remedy
from oomedic.records.result import Attempt, Culprit, Judgement, Shift, Verdict, Verification
from oomedic.records.trial import CaseRun
from oomedic.report import Links, render_markdown, render_text, render_verification, summary
from oomedic.sizes import GIB
from oomedic.waivers.waiver import KeptWaiver, Lifted
from support.reports import CACHE, FRACTION, GREEN, TIP, fixed, leak, on_github, trial, tuning

HUB = "https://hub.example/acme/engine"


def read(*results, **links):
    return on_github(render_markdown(results, Links(repository=HUB, **links)))


def opening(page):
    return page.text.partition("Where the memory went")[0]


def unfolded(markdown):
    shown = re.sub(r"(?s)(?<=</summary>).*?</details>", "", markdown)
    return [line for line in shown.splitlines() if line]


def test_the_first_screen_of_a_tuning_answers_each_question():
    result = tuning(refused=CACHE[1], subjects={GREEN: "Add chat"})
    top = opening(read(result))
    assert top.startswith("Tuning: the patch changes the test's settings, not the product")
    for answer in (
        f"What ran out: {result.test} on H100, at aaaaaaaaaa. A request for 2.00 GiB at "
        "engine/attention.py:41 in remember did not fit into 80.00 GiB.",
        "What took the memory: The KV pool took 45.00 GiB of 80.00 GiB, which left 35.00 GiB for "
        "the rest of the test. That needs 40.00 GiB.",
        f"The change: {FRACTION} 0.9 → 0.7; 1 waiver removed.",
        "Why to believe it: It passed 2 of 2 runs, with at least 3.00 GiB (3.8%) of headroom",
        "No leak was found. It needs no more than it did at bbbbbbbbbb Add chat.",
        "What it costs: The KV pool took 45.00 GiB of 80.00 GiB; now it takes 36.00 GiB.",
    ):
        assert answer in top
        assert answer in render_text(result)
    assert "host meter" not in top
    assert summary(tuning()) == f"Lower {FRACTION} to 0.7 in test_long"


def test_a_failed_run_never_looks_roomier_than_a_passing_one():
    early = trial(1, "reproduce", "oom", pool=45, cache=0)
    page = read(tuning(trials=(early, *tuning().trials[1:])))
    assert page.row("") == ["Failing (trial 1)", "Patched (trial 2)", "Baseline (trial 3)"]
    assert page.row(FRACTION) == ["0.9", "0.7", "0.7"]
    assert page.row("Need") == ["stopped early", "40.00 GiB", "40.00 GiB"]
    assert page.row("Peak") == ["75.00 GiB + 2.00 GiB refused", "76.00 GiB", "76.00 GiB"]
    assert page.row("Headroom") == ["none", "4.00 GiB (5.0%)", "4.00 GiB (5.0%)"]
    assert page.row("1")[4:7] == [page.row(name)[0] for name in ("Need", "Peak", "Headroom")]
    assert page.row("Beyond the engine's estimate") == ["10.00 GiB", "10.00 GiB"]
    assert f"{HUB}/commit/{GREEN}" in page.links


def test_a_leak_names_the_line_what_keeps_it_and_its_commit():
    culprit = Culprit(commit="c" * 40, commit_subject="Cache (#12)", held_by=("`Chat.seen`",))
    page = read(leak(culprit=culprit))
    assert page.text.startswith("Leak: the patch is a mitigation, not a fix")
    assert (
        "What took the memory: engine/attention.py:41 in remember, which grew from 5.00 GiB to "
        "10.00 GiB within one run. What keeps it: Chat.seen. It came with cccccccccc Cache (#12)."
    ) in opening(page)
    assert {f"{HUB}/blob/{TIP}/engine/attention.py#L41", f"{HUB}/commit/{'c' * 40}"} < {*page.links}
    assert "#12" not in page.prose
    assert summary(leak()) == "Mitigation only: test_long leaks memory at attention.py:41"


def test_a_regression_is_set_against_its_baseline():
    top = opening(read(leak(verdict="regression")))
    assert "holds 10.00 GiB, against 5.00 GiB at the baseline" in top


def test_a_fix_leads_and_the_mitigation_is_the_other_choice():
    page = read(fixed())
    top = opening(page)
    assert top.startswith("Leak: a fix that passes at the test's own settings")
    assert "The fix: revert cccccccccc; 1 waiver removed." in top
    assert "What it may undo: It takes back" in top
    assert re.search(f"The other choice: a mitigation.*{FRACTION} 0.9 → 0.7", top)
    assert "Still open" not in top
    assert page.row("")[:3] == ["Failing (trial 1)", "Fixed (trial 5)", "Mitigated (trial 2)"]
    assert "+drop(x)" in page.text and "+f = 0.7" in page.text
    assert summary(fixed()).startswith("Proposed fix: test_long leaks")


@pytest.mark.parametrize("patch", [None, tuning().patch])
def test_fixes_that_did_not_hold_are_listed(patch):
    attempt = Attempt(kind="revert", summary="revert ccc", why="the test ran out of memory")
    top = opening(read(leak(attempts=(attempt,), patch=patch)))
    assert "Tried as a fix: revert ccc (the test ran out of memory)." in top


@pytest.mark.parametrize("make", [tuning, leak, fixed])
def test_what_is_not_folded_is_short_and_has_no_plumbing(make):
    plumbing = Frame(path="torch/nn/modules/module.py", line=1, function="_call_impl")
    layers = [Frame(path="m.py", line=n, function="forward", in_repository=True) for n in range(30)]
    stack = (*CACHE[:2], *(frame for layer in layers for frame in (plumbing, layer)), CACHE[2])
    shifts = (Shift(stack=stack, before_bytes=GIB, after_bytes=2 * GIB),) * 5
    markdown = render_markdown([make(shifts=shifts if make().shifts else ())])
    assert len(unfolded(markdown)) <= 40
    assert "_call_impl" not in markdown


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
    assert "The earlier test a.py::first, which left 20.00 GiB behind." in opening(page)
    assert page.row("") == ["Failing (trial 2)", "Alone (trial 1)"]
    assert page.row("Left by earlier tests") == ["20.00 GiB", "·"]
    assert page.row("KV pool") == ["·", "20.00 GiB"]


def test_what_was_not_done_is_said():
    result = tuning(checks=(), green_trial=None, meter="host")
    page = read(result, unverified=("B200",), notes=("This is the second tuning.",))
    assert (
        page.row("Does it leak?")[0]
        == page.row("Does it need more than before?")[0]
        == "not checked"
    )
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
    assert "With a smaller batch, the test covers less than it did. It also reaches 2" in text
    assert "a.py::x: passed in trial 5" in text
    assert "a.py::y: not run" in text


def test_a_hardware_floor_names_the_lost_platform():
    floor = tuning(verdict="hardware_floor", remedy=Remedy(too_small_bytes=80 * GIB))
    text = read(floor).text
    assert "no longer runs on devices of 80.00 GiB or less, H100 among them" in text
    assert "not run on a larger device" in text


def test_another_platforms_verdict_is_in_the_first_lines():
    page = read(tuning(), leak(platform="B200"))
    assert "A different verdict: on B200: Leak" in opening(page)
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
    assert "⬜ Capacity · 🟥 Failing · 🟦 Patched · 🟩 Baseline" in markdown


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
    assert page.row("Need") == ["35.00 GiB or more", "31.00 GiB", "31.00 GiB"]
