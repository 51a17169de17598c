"""Keeps a test's knobs within what its engine allows them together."""

from collections.abc import Mapping

from oomedic.engines import ENGINES, Number, Spec
from oomedic.knobs._edit.change import plan_change
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.configs import configs_taking
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey

_MOST_RAISED = 64


def followers(survey: Survey, wanted: Mapping[str, Number]) -> dict[str, Number]:
    """Returns the other knobs that must go down with those that are wanted."""
    moved = _moved(survey, wanted)
    for spec in survey.catalogue.specs:
        if spec.name in moved and (spec.name in wanted or moved[spec.name] < (spec.minimum or 0)):
            given = ", ".join(f"{name}={value}" for name, value in wanted.items())
            reason = f"with {given}, {spec.name} would have to be {moved[spec.name]}"
            raise RefusedError(survey.subject.site, reason)
        if spec.name not in wanted and (batch := _graph_batch(survey, spec, {**wanted, **moved})):
            moved[spec.name] = batch
    return moved


def least_allowed(survey: Survey, spec: Spec) -> Number | None:
    """Returns the least value of a batch at which the knobs that follow it can still be set."""
    least = {each.name: each.minimum or 0 for each in survey.catalogue.specs}
    for value in range(int(spec.minimum or 1), _MOST_RAISED):
        if all(n >= least[name] for name, n in _moved(survey, {spec.name: value}).items()):
            return max(value, spec.minimum or 1)
    return spec.minimum


def _moved(survey: Survey, wanted: Mapping[str, Number]) -> dict[str, Number]:
    moved: dict[str, Number] = {}
    for engine in ENGINES.values():
        if engine.constraints and any(spec.name in wanted for spec in engine.knobs):
            specs = (spec for spec in survey.catalogue.specs if spec.name in _names(engine.name))
            now = {spec.name: n for spec in specs if (n := _value(survey, spec)) is not None}
            for constraint in engine.constraints:
                # One that the test already seems to break depends on something that was not read.
                moved |= {} if constraint(now) else constraint({**now, **wanted})
    return moved


def _names(engine: str) -> set[str]:
    return {spec.name for spec in ENGINES[engine].knobs}


def _value(survey: Survey, spec: Spec) -> Number | None:
    """An engine fits its own defaults to what it is given; a config class does not."""
    if settings := survey.written(spec):
        return settings[0].number
    return next((default for _, default in configs_taking(survey, spec)), None)


def _graph_batch(survey: Survey, spec: Spec, wanted: Mapping[str, Number]) -> Number | None:
    """Returns the batch, if it is being set below a graph batch that not every test has."""
    kin = (s for s in survey.catalogue.specs if s.role == "batch" and s.engine == spec.engine)
    batch = min((wanted[each.name] for each in kin if each.name in wanted), default=None)
    if spec.role != "graph_batch" or batch is None:
        return None
    # The engine clamps the graph batch itself, so the batch can go down without it.
    above = [each for each in survey.written(spec) if each.unresolved or (each.number or 0) > batch]
    try:
        sites = [plan_change(survey, Scope(survey), each).site for each in above]
    except RefusedError:
        return None
    return batch if sites and not any(site.path.endswith("conftest.py") for site in sites) else None
