"""Inserts a knob that the test leaves to the engine's default."""

from math import inf

from oomedic.engines import Spec, is_serving
from oomedic.knobs._edit.change import Edit
from oomedic.knobs._edit.environment import plan_variable
from oomedic.knobs._edit.planner import Insertion, Planner, instead_of_none
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.configs import configs_taking
from oomedic.knobs._read.recording import Recording
from oomedic.knobs._read.release import as_released
from oomedic.knobs._read.setting import Holder, RefusedError
from oomedic.knobs._read.signatures import defined_at, signature
from oomedic.knobs._read.survey import Survey
from oomedic.knobs.knob import Number

_MAX_CALLS = 16


def plan_insertion(survey: Survey, scope: Scope, spec: Spec) -> Insertion | None:
    """Returns None if the test starts nothing that takes this knob."""
    for recording in survey.recordings:
        if recording.blind:
            raise recording.blind
    if not (spec.declared or survey.engine is None or survey.has(spec)):
        return None
    spec = as_released(spec, survey)
    if spec.is_env:
        return Insertion([set_variable(survey, scope, spec)], spec.default)
    if unset := survey.settings(spec):
        return Insertion([instead_of_none(survey, scope, each) for each in unset], spec.default)
    found = [
        Planner(survey, scope, spec, Holder("call", call, call.trail[0])).in_call(call, default)
        for call, default in configs_taking(survey, spec)
    ]
    for recording in [] if found else survey.recordings:
        found += _for_holders(survey, scope, spec, _holders(survey, spec, recording))
    edits = {edit.site: edit for each in found for edit in each.edits}
    return Insertion(list(edits.values()), found[-1].default) if edits else None


def set_variable(survey: Survey, scope: Scope, spec: Spec) -> Edit:
    site, apply, others = plan_variable(survey, scope, spec.name)
    return Edit(site, site.line, lambda p, n: apply(p, str(n)), private=True, reaches=others)


def plan_for_other_engines(
    survey: Survey, scope: Scope, spec: Spec, number: Number
) -> list[Insertion]:
    """For a test that gives one engine the knob, and leaves another at a default above `number`."""
    givers = {holder.site for holder in survey.holders if spec.name in holder.given}
    if not givers or not spec.insertable or spec.is_env or spec.role == "graph_batch":
        return []
    spec, planned = as_released(spec, survey), {}
    for each in survey.settings(spec) if survey.written(spec) and not spec.by_name else ():
        if each.number is None and not each.incidental and (spec.default or inf) > number:
            edit = instead_of_none(survey, scope, each)
            planned[edit.site] = Insertion([edit], spec.default)
    for recording in survey.recordings:
        holders = _holders(survey, spec, recording) if not spec.by_name else []
        is_given = any(spec.name in holder.given for holder in holders)
        # A server may get it from a config file that the test writes.
        kinds = ("call",) if any(h.kind == "data" for h in holders) else ("call", "flags")
        for holder in holders:
            is_left = spec.name not in holder.given and (is_given or holder.site not in givers)
            if is_left and holder.kind in kinds and not getattr(holder.value, "is_config", False):
                insertion = Planner(survey, scope, spec, holder).plan()
                if insertion and (spec.role == "switch" or (insertion.default or inf) > number):
                    planned[insertion.edits[0].site] = insertion
    return list(planned.values())


def _holders(survey: Survey, spec: Spec, recording: Recording) -> list[Holder]:
    """A knob without an engine goes to the product's calls that have a parameter of its name."""
    if not spec.by_name:
        # A library's knob goes only to that library's calls, and these take no other.
        owners = (spec.engine, None, "") if is_serving(spec.engine) else (spec.engine,)
        return [each for each in recording.holders if each.engine in owners]
    calls = list({call.trail[0]: call for call in recording.product_calls}.values())[:_MAX_CALLS]
    taking = [
        Holder("call", call, call.trail[0])
        for call in calls
        if spec.key
        in list(signature(defined_at(call.callee, survey.repository)).defaults)[
            len(call.arguments) :
        ]
    ]
    return taking or [each for each in recording.holders if spec.declared or each.engine == ""]


def _for_holders(
    survey: Survey, scope: Scope, spec: Spec, holders: list[Holder]
) -> list[Insertion]:
    """In each engine's own arguments, and in each server's config file or else its command line."""

    def of_kind(kind: str) -> list[Insertion]:
        planners = (Planner(survey, scope, spec, each) for each in holders if each.kind == kind)
        return list(filter(None, (planner.plan() for planner in planners)))

    if calls := of_kind("call"):
        return calls if any(each.kind == "data" for each in holders) else calls + of_kind("flags")
    try:
        data = of_kind("data")
    except RefusedError:
        if flags := of_kind("flags"):
            return flags
        raise
    if data and all(edit.private for each in data for edit in each.edits):
        return data
    # A flag of the test's own is narrower than a file that others read.
    return of_kind("flags") or data
