"""`find_knobs`: what a test sets, what it could set, and what cannot be edited."""

from collections.abc import Iterable

from oomedic.config import Config
from oomedic.engines import Spec, is_serving
from oomedic.errors import InputError
from oomedic.knobs._architecture import architectures
from oomedic.knobs._constraints import least_allowed
from oomedic.knobs._edit.change import plan_change
from oomedic.knobs._edit.insertion import plan_insertion
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs.knob import Knob, Knobs, Number, Place, Refusal
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree


def find_knobs(tree: Tree, config: Config, test: NodeId, *, platforms: Iterable[str] = ()) -> Knobs:
    """Returns a test's knobs. The platform's name decides branches on the GPU's architecture."""
    try:
        survey = Survey.of(tree, config, test, architectures(platforms)[0])
    except RefusedError as error:
        raise InputError(str(error)) from None
    scope = Scope(survey)
    knobs, refusals = [], []
    for spec in survey.catalogue.specs:
        try:
            if knob := _knob_of(survey, scope, spec):
                knobs.append(knob)
        except RefusedError as error:
            site = error.site
            refusal = Refusal(name=spec.name, path=site.path, line=site.line, reason=error.reason)
            refusals += [] if spec.role == "switch" else [refusal]
    knobs.sort(key=lambda knob: knob.path is None)
    owners = (spec.engine for spec in survey.catalogue.specs for k in knobs if k.name == spec.name)
    engine = survey.engine or next((e for e in owners if e and not is_serving(e)), None)
    return Knobs(engine=engine, knobs=tuple(knobs), refusals=tuple(refusals))


def _knob_of(survey: Survey, scope: Scope, spec: Spec) -> Knob | None:
    if spec.role == "related":
        return None
    settings = survey.written(spec)
    if not settings:
        return _absent(survey, scope, spec)
    if spec.role == "switch" and all(each.number == spec.saving for each in settings):
        return None
    edits = [(each.number or 0, plan_change(survey, scope, each)) for each in settings]
    first, *rest = {Place(value=n, path=e.site.path, line=e.line): None for n, e in edits}
    place = {"path": first.path, "line": first.line, "also": tuple(rest)}
    # A feature that the test turns on in so many words is what it tests.
    is_meant = spec.is_boolean and not all(each.is_default for each in settings)
    knob = _knob(survey, spec, first.value)
    return knob.model_copy(update=place | ({"saving": None} if is_meant else {}))


def _absent(survey: Survey, scope: Scope, spec: Spec) -> Knob | None:
    if not spec.insertable or not (spec.declared or survey.has(spec)):
        return None
    if spec.is_env and not spec.declared and not survey.holders:
        return None
    insertion = plan_insertion(survey, scope, spec)
    if insertion is None:
        return None
    default = insertion.default
    if spec.is_env and spec.at_most and (bound := survey.catalogue.named(spec.at_most)):
        default = next((s.number for s in survey.written(bound) if s.number), default)
    return _knob(survey, spec, default)


def _knob(survey: Survey, spec: Spec, value: Number | None) -> Knob:
    return Knob(
        name=spec.name,
        role=spec.role,
        value=value,
        minimum=least_allowed(survey, spec) if spec.role == "batch" else spec.minimum,
        share_of=spec.share_of,
        declared=spec.declared,
        hint=spec.hint,
        at_most=spec.at_most,
        saving=spec.saving,
    )
