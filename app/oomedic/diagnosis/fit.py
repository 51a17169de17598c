"""Looks for a patch with which the test fits: none at all, the allocator's, or other settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.diagnosis.flakiness import comes_and_goes
from oomedic.diagnosis.fragmentation import check_stranded
from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.diagnosis.leak import find_leak
from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.outcomes import describe_outcome, make_check, ran_out, refused_frame
from oomedic.diagnosis.tuning import OWN_PURPOSES, ComesAndGoes, Tuning, confirm
from oomedic.errors import InputError
from oomedic.records.remedy import EXPANDABLE_SEGMENTS, Remedy
from oomedic.records.result import Check, CheckState
from oomedic.records.trial import Trial
from oomedic.remedies import describe_remedy
from oomedic.sizes import format_size


@dataclass(frozen=True)
class Fit:
    checks: tuple[Check, ...]
    remedy: Remedy | None = None
    # A safe trial of the remedy.
    patched: Trial | None = None
    notes: tuple[str, ...] = ()


def own_trials(inquiry: Inquiry) -> list[Trial]:
    """Returns the trials of the job's commit and test alone, with at most its settings changed."""
    alone = (inquiry.job.test,)
    return [t for t in inquiry.lab.trials if t.purpose in OWN_PURPOSES and t.tests == alone]


def find_fit(inquiry: Inquiry, own: Trial, more_passes: int) -> Fit:
    """`own` is the test as written. What is found is run `more_passes` more times."""
    try:
        if own.safe and (shared := _try_others_settings(inquiry, more_passes)):
            return shared
        if own.safe:
            if (unsafe := confirm(inquiry.lab, inquiry.unwaive, own, more_passes)) is None:
                detail = "The test ran out of memory at the failing commit, and at the tip it fits"
                check = _fits(inquiry, own, detail, "safe_at_tip")
                return Fit((check,), inquiry.unwaive, own)
            own = unsafe
        allocator = _try_allocator(inquiry, own, more_passes)
        if allocator.remedy:
            return allocator
        tuned = _tune(inquiry, own, more_passes)
    except ComesAndGoes as flaky:
        patched = not flaky.remedy.changes_like(inquiry.unwaive)
        where = f"with {describe_remedy(flaky.remedy)}" if patched else "at its own settings"
        return Fit((comes_and_goes(where, flaky.runs),))
    return Fit((*allocator.checks, *tuned.checks), tuned.remedy, tuned.patched, tuned.notes)


def _try_others_settings(inquiry: Inquiry, more_passes: int) -> Fit | None:
    """The test fits here as it is, but one patch must serve the platform that needs a setting."""
    start = inquiry.job.start
    if start is None or not start.settings:
        return None
    remedy = inquiry.remedy(settings=start.settings)
    trial = inquiry.lab.run("search", remedy)
    if not trial.safe or confirm(inquiry.lab, remedy, trial, more_passes):
        return None
    detail = (
        "At the tip the test fits as it is, and also at the settings that another platform needs"
    )
    return Fit((_fits(inquiry, trial, detail, "safe_setting"),), remedy, trial)


def _try_allocator(inquiry: Inquiry, own: Trial, more_passes: int) -> Fit:
    stranded = check_stranded(own)
    if stranded.state != "found":
        return Fit((stranded,))
    leak = find_leak([own], inquiry.thresholds.noise_floor)
    if leak.state == "found" and own.memory and leak.grown_bytes > (own.memory.stranded_bytes or 0):
        detail = f"{stranded.detail} But growth took more, so the allocator was not tried."
        return Fit((make_check("fragmentation", "not_checked", detail, own),))
    figures, in_pytest = (
        stranded.detail.removesuffix("."),
        bool(own.memory and own.memory.in_pytest),
    )
    remedy = inquiry.remedy(expandable_segments=True, switch_allocator=in_pytest)
    try:
        inquiry.lab.edit(remedy)
    except InputError as error:
        detail = f"{figures}, but the allocator cannot be set: {error}."
        return Fit((make_check("fragmentation", "not_checked", detail, own),))
    trial = inquiry.lab.run("allocator", remedy)
    unsafe = confirm(inquiry.lab, remedy, trial, more_passes) if trial.safe else trial
    if unsafe is None:
        detail = f"{figures}, and with {EXPANDABLE_SEGMENTS} the test passes at its own settings."
        found = make_check("fragmentation", "found", detail, own, trial, cause="stranded")
        return Fit((found, _fits(inquiry, trial, "The test fits", "allocator")), remedy, trial)
    ending = describe_outcome(unsafe) + " without enough headroom" * (unsafe.outcome == "passed")
    state: CheckState = "excluded" if unsafe.outcome in ("passed", "oom") else "not_checked"
    detail = f"{figures}, but with {EXPANDABLE_SEGMENTS} the test {ending}."
    return Fit((make_check("fragmentation", state, detail, own, unsafe),))


def _tune(inquiry: Inquiry, own: Trial, more_passes: int) -> Fit:
    start = inquiry.job.start
    base = inquiry.remedy(settings=start.settings) if start else inquiry.unwaive
    tuning = Tuning(inquiry.lab, base, own, inquiry.thresholds, more_passes)
    try:
        answer, trial = tuning.run()
    except BudgetSpent as spent:
        detail = f"The search stopped early: {spent}."
        check = make_check("fit", "not_checked", detail, cause="budget_spent")
        if tuning.safe is None:
            return Fit((check,))
        note = "The patch is safe, but may be neither minimal nor confirmed."
        return Fit((check,), *tuning.safe, notes=(note,))
    left_out = {**tuning.rejected, **tuning.uneditable}
    notes = tuple(f"{name} was left out: {why}." for name, why in left_out.items())
    if trial is None:
        return Fit((_no_fit(inquiry, own, tuning),), notes=notes)
    remedy = tuning.remedy(answer.settings)
    if answer.status == "safe":
        starved = own.outcome == "starved"
        fault = "made the KV cache too small" if starved else "left too little room"
        detail = f"The test's own settings {fault} on this device. With the patch it fits"
        return Fit((_fits(inquiry, trial, detail, "safe_setting"),), remedy, trial, notes)
    ending, cause = describe_outcome(trial), "fails_otherwise"
    if trial.outcome == "passed":
        ending = "passed, but the engine's own figures show that the edit had no effect"
        cause = "edit_had_no_effect"
    detail = f"With {describe_remedy(remedy)} memory did not run out, and the test {ending}."
    return Fit((make_check("fit", "not_checked", detail, trial, cause=cause),), notes=notes)


def _fits(inquiry: Inquiry, trial: Trial, opening: str, cause: str) -> Check:
    headroom = format_size(trial.memory.headroom_bytes if trial.memory else 0)
    required = format_size(inquiry.thresholds.headroom)
    detail = f"{opening}, with {headroom} of headroom ({required} required)."
    return make_check("fit", "excluded", detail, trial, cause=cause)


def _no_fit(inquiry: Inquiry, own: Trial, tuning: Tuning) -> Check:
    """Says that the device is too small only if every knob was known and could be tried."""
    trials, thresholds = own_trials(inquiry), inquiry.thresholds
    refusals = inquiry.lab.knobs(inquiry.unwaive).refusals
    refused = [*(f"{r.name} ({r.path}:{r.line})" for r in refusals), *tuning.uneditable]
    # These only ever move beside a knob that sizes the test.
    names = ", ".join(k.name for k in tuning.knobs if k.role not in ("graph_batch", "switch"))
    device, nothing = format_size(thresholds.capacity), "No setting that was tried fits, but"
    if any(trial.outcome == "passed" for trial in trials):
        required = format_size(thresholds.headroom)
        why, cause = f"The test can pass, but no setting leaves {required} free.", "no_headroom"
    elif refused:
        why, cause = f"{nothing} {', '.join(refused)} cannot be edited.", "knob_not_editable"
    elif not names:
        why = (
            f"The test does not fit in {device}, and no knob of it is known; "
            "one can be declared under [[knobs]] in .oomedic.toml."
        )
        cause = "no_knob"
    elif pool := _unmoved_pool(tuning, trials, thresholds.headroom):
        why = (
            f"{nothing} none of them shrank the engine's KV pool of {format_size(pool)}, so the "
            "setting that sizes it was not found."
        )
        cause = "pool_knob_unknown"
    else:
        detail = f"No value of {names} fits in {device} with headroom. {_need(own)}".rstrip()
        return make_check("fit", "found", detail, *trials, cause="nothing_fits")
    return make_check("fit", "not_checked", f"{why} {_need(own)}".rstrip(), *trials, cause=cause)


def _need(own: Trial) -> str:
    need, frame = least_need(own), refused_frame(own)
    if need is None or not ran_out(own):
        return ""
    where = f", and was refused at {frame}" if frame else ""
    return f"As written it needs at least {format_size(need)}{where}."


def _unmoved_pool(tuning: Tuning, trials: Sequence[Trial], headroom: int) -> int | None:
    """A device is not too small for a test whose pool could still give way."""
    fractions = {knob.name for knob in tuning.knobs if knob.role == "fraction"}
    # The search tries no fraction where even an empty pool would not be enough.
    hopeless = fractions and not any(fractions & trial.settings.keys() for trial in trials)
    if hopeless or any(trial.outcome == "starved" for trial in trials):
        return None
    pools = [trial.memory.pool_bytes for trial in trials if trial.memory and trial.outcome == "oom"]
    held = [pool for pool in pools if pool]
    return min(held) if held and min(held) > max(0.9 * held[0], headroom) else None


def try_floor(inquiry: Inquiry, own: Trial) -> Fit:
    """Raises the test's memory marker past this device and the need, and sees that it skips."""
    too_small = max(inquiry.thresholds.capacity, least_need(own) or 0)
    remedy = inquiry.remedy(too_small_bytes=too_small)
    try:
        inquiry.lab.edit(remedy)
    except InputError as error:
        detail = f"No setting fits, and the test's memory marker cannot be raised: {error}."
        return Fit((make_check("breakage", "not_checked", detail, cause="no_marker"),))
    trial = inquiry.lab.run("marker", remedy)
    if trial.outcome != "skipped":
        detail = f"No setting fits, and with its marker raised it still {describe_outcome(trial)}."
        return Fit((make_check("breakage", "found", detail, trial, cause="marker_ignored"),))
    detail = "With its memory marker raised, the test is skipped on this device."
    return Fit((make_check("breakage", "excluded", detail, trial),), remedy)
