"""`find_knobs`: what a test sets, what it could set, and what cannot be edited."""

from oomedic.config import Config
from oomedic.engines import Spec, is_serving
from oomedic.errors import InputError
from oomedic.knobs._edit.change import plan_change
from oomedic.knobs._edit.insertion import plan_insertion
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.setting import RefusedError, Setting
from oomedic.knobs._read.survey import Survey
from oomedic.knobs.knob import Knob, Knobs, Number, Place, Refusal
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree


def find_knobs(tree: Tree, config: Config, test: NodeId) -> Knobs:
    try:
        survey = Survey(tree, config, test)
    except RefusedError as error:
        raise InputError(str(error)) from None
    scope = Scope(survey)
    knobs, refusals = [], []
    for spec in survey.catalogue.specs:
        try:
            if knob := _written(survey, scope, spec) or _absent(survey, scope, spec):
                knobs.append(knob)
        except RefusedError as error:
            site = error.site
            refusals.append(
                Refusal(name=spec.name, path=site.path, line=site.line, reason=error.reason)
            )
    knobs.sort(key=lambda knob: knob.path is None)
    owners = (spec.engine for spec in survey.catalogue.specs for k in knobs if k.name == spec.name)
    engine = survey.engine or next((e for e in owners if e and not is_serving(e)), None)
    return Knobs(engine=engine, knobs=tuple(knobs), refusals=tuple(refusals))


def written(survey: Survey, spec: Spec) -> list[Setting]:
    """The places that give the knob a value, largest first."""
    settings = [s for s in survey.settings(spec) if s.number is not None or s.unresolved]
    return sorted(settings, key=lambda each: -(each.number or 0))


def is_insertable(survey: Survey, spec: Spec) -> bool:
    for recording in survey.recordings:
        if recording.blind:
            raise recording.blind
    return spec.declared or survey.engine is None or _has(survey.engine, spec)


def _has(engine: str | None, spec: Spec) -> bool:
    """A test without a serving engine can take the knobs that go by their names."""
    return spec.engine == engine or (spec.by_name and not is_serving(engine))


def _written(survey: Survey, scope: Scope, spec: Spec) -> Knob | None:
    places: dict[Place, None] = {}
    for setting in written(survey, spec):
        edit = plan_change(survey, scope, setting)
        place = Place(value=setting.number or 0, path=edit.site.path, line=edit.line)
        places[place] = None
    if not places:
        return None
    first, *rest = places
    knob = _knob(spec, first.value)
    return knob.model_copy(update={"path": first.path, "line": first.line, "also": tuple(rest)})


def _absent(survey: Survey, scope: Scope, spec: Spec) -> Knob | None:
    wanted = spec.insertable and (spec.declared or _has(survey.engine, spec))
    if not wanted or not is_insertable(survey, spec):
        return None
    if spec.is_env and not spec.declared and not survey.holders:
        return None
    insertion = plan_insertion(survey, scope, spec)
    if insertion is None:
        return None
    default = insertion.default
    if spec.is_env and spec.at_most and (bound := survey.catalogue.named(spec.at_most)):
        default = next((s.number for s in written(survey, bound) if s.number), default)
    return _knob(spec, default)


def _knob(spec: Spec, value: Number | None) -> Knob:
    return Knob(
        name=spec.name,
        role=spec.role,
        value=value,
        minimum=spec.minimum,
        share_of=spec.share_of,
        declared=spec.declared,
        hint=spec.hint,
        at_most=spec.at_most,
    )
