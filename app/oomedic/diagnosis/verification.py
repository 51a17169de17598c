"""Judges a person's fix: its base, its head, and the head's code at the base's settings."""

from dataclasses import dataclass, field

from oomedic.diagnosis.comparison import excess, foreign_code, place, shrunk
from oomedic.diagnosis.lab import BudgetSpent, Lab, Thresholds, at_same_settings, ran_out, tell
from oomedic.diagnosis.leak import check_leak
from oomedic.diagnosis.residue import check_others
from oomedic.errors import InputError
from oomedic.knobs.knob import Change
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, Judgement, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import format_size


@dataclass
class Review:
    judgement: Judgement = "inconclusive"
    reason: str = ""
    checks: list[Check] = field(default_factory=list)
    shifts: tuple[Shift, ...] = ()
    changes: tuple[Change, ...] = ()
    base: Trial | None = None
    head: Trial | None = None
    control: Trial | None = None


def review_fix(lab: Lab, base_commit: str, unwaive: Remedy, thresholds: Thresholds) -> Review:
    review = Review()
    try:
        review.judgement, review.reason = _judge(lab, base_commit, unwaive, thresholds, review)
    except BudgetSpent as spent:
        review.reason = f"The check stopped early: {spent}."
    return review


def _judge(
    lab: Lab, base_commit: str, unwaive: Remedy, thresholds: Thresholds, review: Review
) -> tuple[Judgement, str]:
    noise_floor = thresholds.noise_floor
    old, new = lab.knobs(unwaive, base_commit), lab.knobs(unwaive)
    before = {knob.name: knob for knob in old.knobs}
    review.changes = tuple(
        Change(
            name=knob.name,
            old=was.value,
            new="its default" if knob.value is None else knob.value,
            path=knob.path or was.path or "",
            line=knob.line or was.line or 0,
            inserted=was.path is None,
        )
        for knob in new.knobs
        if (was := before.get(knob.name)) and was.value != knob.value
    )
    base = review.base = lab.run("base", unwaive, commit=base_commit)
    head = review.head = lab.run("head", unwaive)
    if doubt := foreign_code(base) or foreign_code(head):
        return "inconclusive", doubt
    for trial in filter(ran_out, (base, head)):
        if (others := check_others(trial, noise_floor)[0]).state == "found":
            review.checks.append(others)
            return "inconclusive", others.detail
    if head.outcome != "passed":
        judgement: Judgement = "still_failing" if ran_out(head) else "inconclusive"
        return judgement, f"With the change the test {tell(head)}; without it, it {tell(base)}."
    control = head
    if review.changes:
        remedy = at_same_settings(lab, unwaive, old, None)
        # A computed default has no value to go back to.
        if len(remedy.settings) < len(review.changes):
            return "inconclusive", "The base's settings cannot all be restored on the head's code."
        try:
            control = review.control = lab.run("head_at_base_settings", remedy)
        except InputError as error:
            return "inconclusive", f"The base's settings cannot be restored on the head: {error}."
    leak, review.shifts = check_leak(control if control.outcome == "passed" else head, noise_floor)
    review.checks.append(leak)
    if leak.state == "found":
        only = ", but only at its new settings" if ran_out(control) else ""
        return "still_leaking", f"The test passes{only}. {leak.detail}"
    return _compare(base, control, review, noise_floor, new.has_pool)


def _compare(
    base: Trial, control: Trial, review: Review, noise_floor: int, has_pool: bool
) -> tuple[Judgement, str]:
    """`control` ran the head's code at the base's settings."""
    for name, trial in (("base", base), ("head's code at the base's settings", control)):
        if trial.outcome != "passed" and not ran_out(trial):
            return "inconclusive", f"The head passes, but on the {name} the test {tell(trial)}."
    if ran_out(control):
        return (
            "tuning_only",
            f"The test passes at its new settings; at the base's, the head's code {tell(control)}.",
        )
    saved = excess(control, base, has_pool=has_pool) or 0
    if saved > noise_floor or (ran_out(base) and control.safe):
        review.shifts = shrunk(base, control, noise_floor)
        reason = f"At the base's settings the head's code passes, where the base {tell(base)}."
        if saved > noise_floor:
            least = "at least " if ran_out(base) else ""
            reason += f" It needs {least}{format_size(saved)} less beside the KV pool."
        for shift in review.shifts[:1]:
            reason += (
                f" {place(shift.stack, base.memory)} went from {format_size(shift.before_bytes)} "
                f"to {format_size(shift.after_bytes)}."
            )
        return "real_fix", reason
    same = f"the head's code saves no more than the noise floor ({format_size(noise_floor)})"
    if review.changes:
        return "tuning_only", f"Only the settings make a difference: at the base's, {same}."
    if ran_out(base):
        return "inconclusive", f"The head passes without enough headroom, and {same}."
    return "not_reproduced", f"The test passes on the base too, and {same}."
