"""Judges a person's fix: its base, its head, and the head's code with the base's test."""

from dataclasses import dataclass, field

from oomedic.diagnosis.comparison import excess, shrunk
from oomedic.diagnosis.growth import as_measured
from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.diagnosis.leak import find_leak
from oomedic.diagnosis.need import lacked_bytes
from oomedic.diagnosis.outcomes import (
    describe_outcome,
    foreign_code,
    lost_cases,
    ran_out,
    stopped_tests,
)
from oomedic.diagnosis.past import with_values
from oomedic.diagnosis.residue import check_others, earlier_tests
from oomedic.diagnosis.workload import bears_on_trials, cheat_in, content_of, restore_workload
from oomedic.errors import InputError
from oomedic.knobs.knob import Change, Knobs
from oomedic.memory.blame import place
from oomedic.records.remedy import Diff, Remedy
from oomedic.records.result import Check, Judgement, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import format_size
from oomedic.sources.cheats import Cheat
from oomedic.sources.definitions import is_same_code

_Ruling = tuple[Judgement, str]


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


@dataclass(frozen=True)
class _Control:
    """The head with the test's function, and the values that it reads, as they were at the base."""

    # None if the change has touched none of them.
    remedy: Remedy | None
    # Whether that undoes the whole change.
    is_base: bool
    cheat: tuple[str, Cheat] | None


def review_fix(inquiry: Inquiry, base_commit: str) -> Review:
    review = Review()
    try:
        review.judgement, review.reason = _judge(inquiry, base_commit, review)
    except BudgetSpent as spent:
        review.reason = f"The check stopped early: {spent}."
    return review


def _judge(inquiry: Inquiry, base_commit: str, review: Review) -> _Ruling:
    lab, unwaive, noise_floor = inquiry.lab, inquiry.unwaive, inquiry.thresholds.noise_floor
    old = lab.knobs(unwaive, base_commit)
    review.changes = _moved(old, lab.knobs(unwaive))
    tests = [*earlier_tests(inquiry), inquiry.job.test]
    then = [*earlier_tests(inquiry, base_commit), inquiry.job.test]
    base = review.base = lab.run("base", unwaive, commit=base_commit, tests=then)
    head = review.head = lab.run("head", unwaive, tests=tests)
    if doubt := foreign_code(base) or foreign_code(head):
        return "inconclusive", doubt
    for trial in filter(ran_out, (base, head)):
        if (others := check_others(trial, noise_floor).check).state == "found":
            review.checks.append(others)
            return "inconclusive", others.detail
    if head.outcome != "passed":
        judgement: Judgement = "still_failing" if ran_out(head) else "inconclusive"
        endings = f"{describe_outcome(head)}; without it, it {describe_outcome(base)}"
        return judgement, f"With the change the test {endings}."
    if gone := stopped_tests(base, head):
        return "inconclusive", f"The earlier test {gone[0]} no longer passes, or does not run."
    try:
        plan = _plan_control(inquiry, base_commit, old)
        control = base if plan.is_base and plan.remedy else head
        if plan.remedy and not plan.is_base:
            control = review.control = lab.run("head_at_base_settings", plan.remedy, tests=tests)
    except InputError:
        return "inconclusive", "The base's test cannot be restored on the head's code."
    passing = control if control.outcome == "passed" and control != base else head
    leak = find_leak([passing], noise_floor)
    review.checks.append(as_measured(leak).check)
    # As in a repair, growth is no fault if the base would have run out without it too.
    harmless = (
        control == passing and base.outcome == "oom" and lacked_bytes(base) > leak.grown_bytes
    )
    if leak.state == "found" and not harmless:
        review.shifts = leak.shifts
        only = ", but only as it is written now" if ran_out(control) else ""
        return "still_leaking", f"The test passes{only}. {leak.detail}"
    unseen = leak.state == "not_checked" and not ran_out(control)
    if unseen and find_leak([base], noise_floor).state == "found":
        return "inconclusive", f"The base leaks, and the head passes. {leak.detail}"
    return _compare(inquiry, base, control, plan, review)


def _moved(old: Knobs, new: Knobs) -> tuple[Change, ...]:
    before = {knob.name: knob for knob in old.knobs}
    return tuple(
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


def _plan_control(inquiry: Inquiry, base_commit: str, old: Knobs) -> _Control:
    lab, history, head = inquiry.lab, inquiry.history, inquiry.target()
    before = {
        new: history.read(base_commit, was)
        for was, new in history.changes(base_commit, inquiry.job.commit)
        if bears_on_trials(head, new)
    }
    tree, remedy = head.tree, inquiry.unwaive
    if restore_workload(head, before, inquiry.job.after):
        try:
            diff = Diff(origin="base", patch=tree.diff().decode(), summary="the base's test")
        except UnicodeDecodeError:
            raise InputError("a file of the test is not UTF-8") from None
        remedy = inquiry.remedy(diff=diff)
    restored = lab.knobs(remedy)
    remedy = with_values(remedy, old, restored)
    # A computed default has no value to go back to.
    if len(remedy.settings) < len(_moved(old, restored)):
        raise InputError("a setting cannot be restored")
    now = {path: content_of(tree, path) for path in before}
    is_base = all(was == now[path] or is_same_code(was, now[path]) for path, was in before.items())
    return _Control(None if remedy == inquiry.unwaive else remedy, is_base, cheat_in(tree, before))


def _compare(
    inquiry: Inquiry, base: Trial, control: Trial, plan: _Control, review: Review
) -> _Ruling:
    """`control` ran the head's code with the base's test."""
    noise_floor = inquiry.thresholds.noise_floor
    for name, trial in (("on the base", base), ("with the base's test", control)):
        if trial.outcome != "passed" and not ran_out(trial):
            return "inconclusive", f"The head passes, but {name} it {describe_outcome(trial)}."
    if ran_out(control):
        ending = f"as it was written at the base, it {describe_outcome(control)}"
        return "tuning_only", f"Only the change to the test makes it pass: {ending}."
    if lost := lost_cases(inquiry.job.test, base, control):
        return "inconclusive", f"{lost[0]} ran on the base, and no longer does."
    saved = excess(control, base, has_pool=inquiry.lab.knobs(inquiry.unwaive).has_pool) or 0
    if not plan.is_base and (saved > noise_floor or (ran_out(base) and control.safe)):
        if plan.cheat:
            path, cheat = plan.cheat
            judgement: Judgement = "tuning_only" if "allocator" in cheat else "inconclusive"
            return judgement, f"The test passes, but the change to {path} {cheat}."
        if _passes_on_a_rerun(inquiry, base, control):
            return "inconclusive", "The failure comes and goes: the base passed in 1 of 2 runs."
        review.shifts = shrunk(base, control, noise_floor)
        return "real_fix", _saving(base, saved if saved > noise_floor else 0, review.shifts)
    same = f"the head's code saves no more than the noise floor ({format_size(noise_floor)})"
    if plan.remedy:
        return "tuning_only", f"Only the change to the test makes a difference: {same}."
    if ran_out(base):
        why = "no code has changed" if plan.is_base else f"it lacks headroom, and {same}"
        return "inconclusive", f"The head passes where the base did not, but {why}."
    return "not_reproduced", f"The test passes on the base too, and {same}."


def _passes_on_a_rerun(inquiry: Inquiry, base: Trial, control: Trial) -> bool:
    """Runs the base again if nothing but its one refused request sets it apart from the head."""
    if base.outcome != "oom" or base.memory is None or control.memory is None:
        return False
    if base.memory.need_bytes - control.memory.need_bytes > inquiry.thresholds.noise_floor:
        return False
    again = inquiry.lab.run("base", inquiry.unwaive, commit=base.commit, tests=base.tests)
    return again.outcome == "passed"


def _saving(base: Trial, saved: int, shifts: tuple[Shift, ...]) -> str:
    reason = (
        f"With the base's test the head's code passes, where the base {describe_outcome(base)}."
    )
    if saved:
        least = "at least " if ran_out(base) else ""
        reason += f" It needs {least}{format_size(saved)} less beside the KV pool."
    for shift in shifts[:1]:
        reason += (
            f" {place(shift.stack, base.memory)} went from {format_size(shift.before_bytes)} "
            f"to {format_size(shift.after_bytes)}."
        )
    return reason
