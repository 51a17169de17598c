"""Each rule of a repair, on a scripted lab."""

from dataclasses import replace

import pytest

from oomedic.sizes import MIB
from support.scripted_lab import EARLIER, SIBLING, TEST, Code, Script, script

FITS = Code(per_sample=6)
HUGE = Code(weights=1100)


def said(ruling):
    return ruling.verdict, ruling.pull_request, ruling.rule


def test_tuning_that_its_figures_explain_costs_five_runs():
    lab = script()
    assert said(lab.repair()) == ("tuning", "ready", "safe_setting")
    assert lab.diagnosis.remedy.settings == {"batch_size": 32}
    assert lab.purposes == ["reproduce", "search", "confirm", "last_green", "last_green"]


def test_a_baseline_with_the_same_code_costs_no_run():
    lab = Script({"tip": Code()})
    assert lab.repair().pull_request == "ready"
    assert "last_green" not in lab.purposes


@pytest.mark.parametrize("unlucky", [(1,), (2,), (3,), (1, 4, 7, 10), (1, 3, 5, 7, 9)])
def test_a_failure_that_comes_and_goes_is_never_ready(unlucky):
    lab = replace(script(FITS), unlucky=unlucky)
    ruling = lab.repair()
    assert (ruling.verdict, ruling.rule) == ("inconclusive", "comes_and_goes")
    assert ruling.pull_request != "ready"
    assert " of " in ruling.reason


def test_a_failure_that_the_figures_do_not_explain_must_fail_three_more_times():
    class Threshold(Script):
        def _memory(self, code, remedy, tests, number):
            self.unlucky = () if remedy.settings else (number,)
            return super()._memory(code, remedy, tests, number)

    lab = Threshold({"tip": FITS})
    assert lab.repair().pull_request == "ready"
    assert lab.purposes.count("reproduce") == 4


@pytest.mark.parametrize("code", [Code(stacks=False), replace(HUGE, stacks=False)])
def test_growth_that_was_not_looked_for_holds_back_tuning_and_a_marker(code):
    ruling = script(code).repair()
    assert (ruling.verdict, ruling.rule) == ("inconclusive", "growth_unknown")
    assert ruling.pull_request != "ready"


def test_a_leak_outranks_the_regression_that_it_is_and_trials_name_its_commit():
    sound, leaky = FITS, replace(FITS, leak=400)
    # The innocent commit touches the file that allocates, and the guilty one does not.
    commits = {"base": sound, "a": replace(sound, paths=("cache.py",)), "b": leaky, "tip": leaky}
    lab = Script(commits)
    assert said(lab.repair()) == ("leak", "draft", "growing")
    assert (lab.diagnosis.culprit.commit, lab.diagnosis.culprit.stack) == ("b", ("cache.py:7",))


def test_old_growth_that_is_not_what_ran_out_is_a_note():
    lab = script(Code(leak=30))
    assert said(lab.repair()) == ("tuning", "ready", "safe_setting")
    assert "would run out of memory without it too" in lab.diagnosis.notes[0]


@pytest.mark.parametrize("code", [replace(FITS, leak=400), replace(FITS, leak_per_sample=30)])
def test_old_growth_that_is_what_ran_out_stays_a_draft_with_no_commit(code):
    lab = script(code)
    ruling = lab.repair()
    assert said(ruling) == ("leak", "draft", "same_at_baseline")
    assert "may be by design" in ruling.reason
    assert lab.diagnosis.culprit.commit is None


def test_a_regression_is_found_with_no_green_commit():
    lab = script(FITS, weights=700)
    assert said(lab.repair()) == ("regression", "draft", "needs_more")
    assert (lab.diagnosis.culprit.commit, lab.diagnosis.culprit.stack) == ("tip", ("weights.py:7",))


def test_a_regression_that_a_cut_batch_takes_under_the_noise_floor_is_found():
    lab = script(Code(per_sample=10.7), per_sample=11)
    assert lab.repair().verdict == "regression"


@pytest.mark.parametrize(
    "lab",
    [replace(script(), origin=None), script(Code(builds=False), builds=True)],
    ids=["shallow", "does not build"],
)
def test_without_a_baseline_there_is_only_a_draft(lab):
    ruling = lab.repair()
    assert said(ruling) == ("inconclusive", "draft", "no_baseline")
    assert "secret" not in ruling.reason


def test_a_green_commit_that_cannot_pass_today_names_the_packages():
    ruling = replace(script(), origin="green").repair()
    assert said(ruling) == ("inconclusive", "draft", "environment_changed")
    assert "attnlib" in ruling.reason


def test_a_test_that_asks_for_more_than_at_the_green_commit_is_tuning():
    assert replace(script(Code(batch=16), batch=64), origin="green").repair().verdict == "tuning"


def test_no_verdict_rests_on_another_copy_of_the_code():
    lab = script(Code(foreign=True))
    assert (said(lab.repair()), len(lab.trials)) == (("inconclusive", None, "foreign_code"), 1)
    assert said(script(Code(foreign=True), foreign=False).repair())[:2] == ("inconclusive", "draft")


def test_a_floor_is_past_the_device_and_the_measured_need():
    lab = script(HUGE)
    assert said(lab.repair()) == ("hardware_floor", "ready", "nothing_fits")
    assert lab.diagnosis.remedy.too_small_bytes == 1100 * MIB


def test_a_device_that_the_baseline_fits_is_not_too_small():
    assert said(script(weights=1100).repair()) == ("regression", None, "needs_more")


def test_a_floor_needs_a_marker():
    assert said(replace(script(HUGE), marker=False).repair()) == ("inconclusive", None, "no_marker")


def test_a_test_with_no_knob_gets_its_refused_line_its_need_and_its_baseline():
    lab = script(Code(batch=None))
    ruling = lab.repair()
    assert said(ruling) == ("inconclusive", None, "no_knob")
    assert "at least 1.04 GiB, and was refused at attnlib.py:7" in ruling.reason
    assert lab.diagnosis.checks["regression"].state == "excluded"
    assert script(replace(FITS, batch=None), per_sample=12).repair().verdict == "regression"


@pytest.mark.parametrize(
    ("ending", "rule"),
    [
        ("passed", "safe_setting"),
        ("failed", "other_test_fails"),
        ("skipped", "other_test_not_run"),
        (None, "other_test_not_run"),
    ],
)
def test_a_sibling_that_reads_the_value_must_run_and_pass(ending, rule):
    ruling = replace(script(), readers=(SIBLING,), endings={SIBLING: ending}).repair()
    assert (ruling.rule, ruling.pull_request) == (rule, "ready" if ending == "passed" else "draft")


def test_one_session_confirms_the_patch_replays_the_job_and_runs_the_siblings():
    lab = replace(script(), readers=(SIBLING,))
    assert lab.repair(after=(EARLIER,)).pull_request == "ready"
    assert [t.tests for t in lab.trials if t.purpose == "confirm"] == [(SIBLING, EARLIER, TEST)]


def test_a_patch_must_pass_after_the_earlier_tests():
    ruling = script(Code(residue=400)).repair(after=(EARLIER,))
    assert said(ruling) == ("inconclusive", "draft", "fails_as_in_ci")


def test_a_case_that_skips_itself_with_the_patch_has_not_passed():
    assert said(replace(script(), shy=("long",)).repair()) == (
        "inconclusive",
        "draft",
        "case_skipped",
    )


@pytest.mark.parametrize("code", [Code(), FITS], ids=["fails alone", "passes alone"])
@pytest.mark.parametrize("ending", [None, "skipped", "error"])
def test_an_earlier_test_that_did_not_run_was_not_replayed_unless_it_is_waived_now(code, ending):
    ruling = replace(script(code), endings={EARLIER: ending}).repair(after=(EARLIER,))
    assert (ruling.verdict, ruling.rule) == ("inconclusive", "not_replayed")
    waived = replace(script(code), endings={EARLIER: ending}, waived=(EARLIER,))
    assert waived.repair(after=(EARLIER,)).verdict in ("tuning", "not_reproduced")


def test_residue_gets_its_test_and_its_commit():
    dirty = replace(FITS, residue=500)
    lab = Script({"base": FITS, "a": FITS, "b": dirty, "c": dirty, "tip": dirty})
    assert said(lab.repair(after=(EARLIER,))) == ("residue", None, "left_by_earlier_test")
    assert (lab.diagnosis.culprit.test, lab.diagnosis.culprit.commit) == (EARLIER, "b")


def test_a_device_that_others_hold_is_residue():
    assert said(script(Code(others=200)).repair()) == ("residue", None, "held_by_others")


def test_three_passes_are_not_reproduced():
    lab = script(FITS)
    assert (said(lab.repair()), len(lab.trials)) == (("not_reproduced", None, "passes_here"), 3)


def test_fragmentation_is_compared_with_its_baseline_too():
    split = replace(FITS, stranded=400)
    assert said(script(split).repair()) == ("fragmentation", "ready", "stranded")
    assert script(split, weights=350).repair().verdict == "regression"


def test_already_fixed_must_fail_twice_at_the_failing_commit():
    assert script(per_sample=6).repair(failed="base").verdict == "already_fixed"
    assert script(batch=32).repair(failed="base").verdict == "already_fixed"
    by_chance = replace(script(FITS), unlucky=(2,)).repair(failed="base")
    assert said(by_chance) == ("inconclusive", None, "comes_and_goes")


def test_already_fixed_must_not_grow():
    ruling = script(per_sample=6, leak=50).repair(failed="base")
    assert (ruling.verdict, ruling.pull_request) == ("leak", "draft")
    assert script(Code(leak=30), per_sample=6).repair(failed="base").verdict == "already_fixed"


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_spent_budget_is_named_and_never_ready(most):
    ruling = replace(script(), most_trials=most).repair()
    assert (ruling.verdict, ruling.rule) == ("inconclusive", "budget_spent")
    assert ruling.pull_request == (None if most == 1 else "draft")


def test_a_branch_is_compared_with_its_own_start_where_main_has_saved_memory():
    start, lean = replace(FITS, weights=400), replace(FITS, weights=300)
    commits = {
        "start": start,
        "green": lean,
        "b1": start,
        "b2": replace(start, weights=800),
        "b3": replace(start, weights=800),
        "tip": replace(lean, weights=700, parents=("green", "b3")),
    }

    lab = Script(commits, branches={"b3": ["start", "b1", "b2", "b3"]})
    assert (lab.repair().verdict, lab.diagnosis.culprit.commit) == ("regression", "b2")


def test_of_a_fork_only_the_approved_commit_runs():
    lab = replace(script(), may_run=False)
    assert said(lab.repair(bisect=False)) == ("inconclusive", "draft", "no_baseline")
    assert {trial.commit for trial in lab.trials} == {"tip"}


def test_a_leak_that_is_older_than_the_green_commit_gets_its_own_commit():
    leaky = replace(FITS, leak=400)
    lab = Script({"start": FITS, "a": FITS, "b": leaky, "green": leaky, "tip": leaky}, "green")
    assert (lab.repair().rule, lab.diagnosis.culprit.commit) == ("growing", "b")


def test_one_failure_after_a_test_that_left_nothing_is_not_residue():
    ruling = replace(script(FITS), unlucky=(2,)).repair(after=(EARLIER,))
    assert said(ruling) == ("inconclusive", None, "comes_and_goes")


def test_a_baseline_that_fits_only_as_it_is_written_is_no_floor():
    class NeedsItsBatch(Script):
        def _memory(self, code, remedy, tests, number):
            self.unlucky = (number,) if remedy.settings else ()
            return super()._memory(code, remedy, tests, number)

    assert NeedsItsBatch({"base": FITS, "tip": HUGE}).repair().verdict == "regression"


def test_a_smaller_batch_does_not_hide_a_regression_on_the_path_of_large_ones():
    class TwoPaths(Script):
        def _memory(self, code, remedy, tests, number):
            code = replace(code, per_sample=8) if remedy.settings else code
            return super()._memory(code, remedy, tests, number)

    assert TwoPaths({"base": Code(per_sample=8), "tip": Code()}).repair().verdict == "regression"


def test_weights_that_the_failing_run_never_reached_explain_nothing():
    class RefusedEarly(Script):
        def _memory(self, code, remedy, tests, number):
            code = replace(code, residue=1050) if number == 1 else code
            return super()._memory(code, remedy, (EARLIER,), number)

    assert RefusedEarly({"tip": Code(weights=600, per_sample=1)}).repair().rule == "comes_and_goes"


def test_a_commit_that_leaves_more_room_for_an_old_leak_is_not_named():
    class UntilFull(Script):
        def _memory(self, code, remedy, tests, number):
            return super()._memory(replace(code, leak=999 - code.weights), remedy, tests, number)

    lab = UntilFull({"base": Code(weights=600), "tip": Code(weights=300)})
    assert (lab.repair().verdict, lab.diagnosis.culprit.commit) == ("leak", None)


def test_a_case_that_skips_itself_at_the_tip_is_not_already_fixed():
    ruling = replace(script(per_sample=6), shy=("long",)).repair(failed="base")
    assert (ruling.verdict, ruling.rule) == ("inconclusive", "case_skipped")


def test_one_failure_of_a_test_with_no_knob_is_no_regression():
    ruling = replace(script(replace(FITS, batch=None)), unlucky=(1,)).repair()
    assert said(ruling) == ("inconclusive", None, "comes_and_goes")


def test_the_allocator_is_not_tried_on_a_run_that_a_leak_has_filled():
    lab = script(replace(FITS, stranded=200), leak=300)
    assert (lab.repair().verdict, "allocator" in lab.purposes) == ("leak", False)


def test_a_platform_that_is_already_fixed_confirms_the_settings_that_another_needs():
    lab, start = script(per_sample=6), {"settings": {"batch_size": 32}}
    assert lab.repair(failed="base", start=start).pull_request == "ready"
    assert lab.diagnosis.remedy.settings == start["settings"]


def test_the_search_goes_on_past_a_pass_whose_headroom_a_heap_may_take():
    class Heap(Script):
        def _memory(self, code, remedy, tests, number):
            memory = super()._memory(code, remedy, tests, number)
            return memory.model_copy(update={"slack_bytes": 90 * MIB})

    lab = Heap({"tip": Code(per_sample=21)})
    assert (lab.repair().pull_request, lab.diagnosis.remedy.settings) == (
        "ready",
        {"batch_size": 16},
    )
