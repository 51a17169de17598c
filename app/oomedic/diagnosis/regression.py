"""The regression check: does the test need more than it did at its baseline?"""

from dataclasses import dataclass
from functools import partial

from oomedic.diagnosis.baseline import Pair, run_baseline
from oomedic.diagnosis.bisection import Worsening
from oomedic.diagnosis.comparison import excess, grown, parameter_to_compare, suspect_files
from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.outcomes import describe_outcome, make_check, ran_out
from oomedic.diagnosis.past import Past, with_values
from oomedic.errors import InputError
from oomedic.memory.blame import place
from oomedic.memory.record import Frame
from oomedic.records.result import Check, CheckState, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_MOST_PACKAGES = 3


@dataclass(frozen=True)
class Comparison:
    check: Check
    pair: Pair | None = None
    shifts: tuple[Shift, ...] = ()
    # The stack that grew most.
    stack: tuple[Frame, ...] = ()
    # What to bisect, if a regression was found.
    worsening: Worsening | None = None
    # Whether only a refused request sets the two apart, so that it may have been chance.
    rests_on_one_request: bool = False


def check_regression(inquiry: Inquiry, subject: Trial, own: Trial) -> Comparison:
    """Compares `subject` with its baseline. `own` is the test at its own settings."""
    pair = run_baseline(inquiry, subject)
    if isinstance(pair, str):
        detail = f"A regression could not be excluded. {pair}"
        return Comparison(make_check("regression", "not_checked", detail, cause="no_baseline"))
    if pair.before.outcome == subject.outcome == "passed" and len(subject.tests) == 1:
        test = parameter_to_compare(pair.before, subject, inquiry.thresholds.noise_floor)
        if test and subject.remedy and test != subject.tests[0]:
            narrowed = inquiry.lab.run("bisect", subject.remedy, tests=[test])
            return check_regression(inquiry, narrowed, own)
    comparison = _compare(inquiry, pair)
    if comparison.check.state == "excluded" and ran_out(own) and _is_in_doubt(inquiry, pair, own):
        return _at_own_settings(inquiry, comparison, pair, own)
    return comparison


def _compare(inquiry: Inquiry, pair: Pair) -> Comparison:
    before, after, noise_floor = pair.before, pair.after, inquiry.thresholds.noise_floor
    if before == after:
        detail = f"No code has changed since {pair.where}."
        return _comparison("excluded", detail, pair)
    if ran_out(before) and not before.outcome == after.outcome == "starved":
        # It needed more then than a passing subject does now, or it never fitted this device.
        detail = f"At the same settings, the test {describe_outcome(before)} at {pair.where}."
        return _comparison("excluded", detail, pair)
    more = _excess(inquiry, before, after)
    if more is None:
        detail = "The KV pool's size is unknown, and a pool that gives way hides a regression."
        return _comparison("not_checked", detail, pair, "pool_unknown")
    figures = (
        f"At the same settings the test needs {'at least ' * ran_out(after)}"
        f"{format_size(least_need(after) or 0)} beside the KV pool, against "
        f"{format_size(least_need(before) or 0)} at {pair.where}: "
        f"{format_size(more, signed=True)} (noise floor {format_size(noise_floor)})"
    )
    if more > noise_floor:
        return _found(inquiry, pair, figures)
    if before.outcome == "passed" and ran_out(after):
        detail = f"{figures}. But there it fitted, and now it does not."
        return _comparison("not_checked", detail, pair, "baseline_fits")
    if (higher := _use(after) - _use(before)) > noise_floor and not ran_out(after):
        detail = (
            f"{figures}. But the same settings now give a larger pool, and a peak that is "
            f"{format_size(higher)} higher: the way the pool is sized has changed."
        )
        return _comparison("not_checked", detail, pair, "pool_sized_otherwise")
    return _comparison("excluded", f"{figures}.", pair)


def _found(inquiry: Inquiry, pair: Pair, figures: str) -> Comparison:
    before, after = pair.before, pair.after
    shifts = grown(before, after, inquiry.thresholds.noise_floor)
    refused = after.memory.refused_stack if after.memory else ()
    if stack := shifts[0].stack if shifts else refused:
        figures += f", most of all at {place(stack, after.memory)}"
    check = make_check("regression", "found", f"{figures}.", after, before, cause="needs_more")
    is_worse, suspects = partial(_needs_more, inquiry), suspect_files(shifts, after)
    worsening = Worsening(pair.baseline.commit, before, after, is_worse, suspects)
    held_more = _use(after) - _use(before) > inquiry.thresholds.noise_floor
    return Comparison(check, pair, shifts, stack, worsening, ran_out(after) and not held_more)


def _is_in_doubt(inquiry: Inquiry, pair: Pair, own: Trial) -> bool:
    """Returns whether only a run of the baseline at the test's own settings can settle it."""
    # A smaller batch or a switch can turn off the very thing that grew. A fraction cannot.
    sizing_the_pool = {
        k.name for k in inquiry.lab.knobs(inquiry.unwaive).knobs if k.role == "fraction"
    }
    settings = pair.after.settings
    if settings.keys() - sizing_the_pool or (settings and ran_out(pair.after)):
        return True
    if not _passed_in_ci_as_written(inquiry, pair):
        return False
    old, now = pair.before.memory, own.memory
    if pair.before.outcome != "passed" or not (old and now and now.pool_bytes):
        return True
    over = old.need_bytes + now.pool_bytes + now.others_bytes - now.capacity_bytes
    # The probe takes a little memory of its own.
    return over > inquiry.thresholds.noise_floor / 4


def _at_own_settings(inquiry: Inquiry, first: Comparison, pair: Pair, own: Trial) -> Comparison:
    try:
        before = Past(inquiry, own).run("last_green", pair.baseline.commit)
    except InputError as error:
        detail = f"Nothing can be compared at {pair.where} at the test's own settings: {error}."
        return _comparison("not_checked", detail, pair, "no_baseline")
    second = Pair(pair.baseline, before, own)
    if before.outcome == "passed":
        comparison = _compare(inquiry, second)
        # A setting that never had headroom is tipped over by less than the noise floor.
        tipped = comparison.check.state != "found" and pair.after.safe and not before.safe
        return first if tipped else comparison
    if not ran_out(before):
        detail = f"At {pair.where} and its own settings, the test {describe_outcome(before)}."
        return _comparison("not_checked", detail, second, "no_baseline")
    if not _passed_in_ci_as_written(inquiry, pair):
        return first
    packages = _packages(own)
    detail = (
        f"CI passed {pair.where} at these settings, and today it {describe_outcome(before)} there "
        "too, so a dependency or the machine has changed."
    )
    if packages:
        detail += f" The memory is allocated in {', '.join(packages)}."
    return _comparison("not_checked", detail, second, "environment_changed")


def _passed_in_ci_as_written(inquiry: Inquiry, pair: Pair) -> bool:
    """Returns whether CI passed the baseline with the settings that the test has today."""
    if pair.baseline.origin != "green":
        return False
    then = Past(inquiry, pair.after).own_knobs(pair.baseline.commit)
    return not with_values(inquiry.unwaive, inquiry.lab.knobs(inquiry.unwaive), then).settings


def _packages(trial: Trial) -> list[str]:
    """Returns a file of each installed package on the refused stack and on the largest one."""
    if trial.memory is None:
        return []
    largest = sorted(trial.memory.sites, key=lambda site: -site.peak_bytes)[:1]
    stacks = [trial.memory.refused_stack, *(site.stack for site in largest)]
    paths = (frame.path for stack in stacks for frame in stack if not frame.in_repository)
    innermost: dict[str, str] = {}
    for path in paths:
        innermost.setdefault(path.partition("/")[0], path)
    return list(innermost.values())[:_MOST_PACKAGES]


def _needs_more(inquiry: Inquiry, before: Trial, after: Trial) -> bool | None:
    if ran_out(after) and before.outcome == "passed":
        return True
    comparable = before.outcome == after.outcome and after.outcome in ("passed", "starved")
    more = _excess(inquiry, before, after) if comparable else None
    return None if more is None else more > inquiry.thresholds.noise_floor


def _excess(inquiry: Inquiry, before: Trial, after: Trial) -> int | None:
    return excess(before, after, has_pool=inquiry.lab.knobs(inquiry.unwaive).has_pool)


def _use(trial: Trial) -> int:
    return trial.memory.need_bytes + trial.memory.pool_bytes if trial.memory else 0


def _comparison(state: CheckState, detail: str, pair: Pair, cause: str | None = None) -> Comparison:
    check = make_check("regression", state, detail, pair.after, pair.before, cause=cause)
    return Comparison(check, pair)
