"""`set_knobs` and `set_memory_floor`."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from oomedic.config import Config
from oomedic.config.knobs import DeclaredKnob
from oomedic.engines import Spec
from oomedic.errors import InputError
from oomedic.knobs._architecture import architectures
from oomedic.knobs._catalogue import Catalogue
from oomedic.knobs._constraints import followers
from oomedic.knobs._edit.change import Edit, override, plan_change
from oomedic.knobs._edit.floor import find_marker, raise_floor
from oomedic.knobs._edit.inheritance import inherited_attribute
from oomedic.knobs._edit.insertion import (
    plan_for_other_engines,
    plan_insertion,
    set_variable,
)
from oomedic.knobs._edit.patch import Patch
from oomedic.knobs._edit.scope import FEW_READERS, Scope
from oomedic.knobs._read.readers import reader_ids, readers
from oomedic.knobs._read.setting import RefusedError, Setting
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import suggest
from oomedic.knobs._trace import values
from oomedic.knobs._transaction import original_line, undoing
from oomedic.knobs.knob import Change, Number
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

_NAME = re.compile(r"(--)?[A-Za-z_][\w-]*", re.ASCII)


def set_knobs(
    tree: Tree,
    config: Config,
    test: NodeId,
    settings: Mapping[str, Number],
    *,
    platforms: Iterable[str] = (),
) -> list[Change]:
    """Sets knobs, and those that must follow, for the GPU of each platform.

    A switch is 1 for on and 0 for off. A name that is no known knob may be that of a constant or
    an argument that the test writes.
    """
    known = Catalogue(config, config.engine)
    others = [name for name in settings if not known.named(name) and _NAME.fullmatch(name)]
    declared = (*config.knobs, *(_declared(name, settings[name]) for name in others))
    changes: list[Change] = []
    with undoing(tree, "the knobs cannot be set"):
        for sm in architectures(platforms):
            survey = Survey.of(tree, config.model_copy(update={"knobs": declared}), test, sm)
            survey.catalogue.asked.update(settings)
            wanted: dict[str, Number] = {}
            for name, number in settings.items():
                spec = survey.catalogue.named(name)
                if spec is None or (name in others and not survey.written(spec)):
                    raise _no_such_knob(known, name)
                wanted[spec.name] = _checked(spec, number)
            changes += _set_all(survey, wanted | followers(survey, wanted))
    return changes


def _declared(name: str, wanted: Number) -> DeclaredKnob:
    return DeclaredKnob(name=name, default=not wanted if isinstance(wanted, bool) else None)


def _set_all(survey: Survey, wanted: Mapping[str, Number]) -> Iterator[Change]:
    for spec in (each for each in survey.catalogue.specs if each.name in wanted):
        with undoing(survey.repository.tree, f"{spec.name} cannot be set"):
            changes, survey = _set(survey, spec, wanted[spec.name])
        yield from changes


def set_memory_floor(tree: Tree, config: Config, test: NodeId, too_small_bytes: int) -> Change:
    with undoing(tree, "the memory marker cannot be set"):
        survey, patch = Survey.of(tree, config, test), Patch(tree)
        marker = find_marker(survey)
        if marker is None:
            raise InputError(
                "the repository has no known marker that skips a test on a small device; "
                "declare one under [[markers]] in .oomedic.toml"
            )
        floor = raise_floor(survey, Scope(survey), patch, marker, too_small_bytes)
        line = original_line(tree, floor.site.path, floor.site.line)
        patch.write()
    return Change(
        name=floor.name, old=floor.old, new=floor.new, path=floor.site.path, line=line,
        inserted=floor.old is None,
    )  # fmt: skip


def _no_such_knob(catalogue: Catalogue, name: str) -> InputError:
    near = difflib.get_close_matches(name, [each.name for each in catalogue.specs], n=2)
    advice = suggest(near) or "; declare it under [[knobs]] in .oomedic.toml"
    return InputError(f"no such knob: {name}{advice}")


def _checked(spec: Spec, number: Number) -> Number:
    if spec.is_boolean:
        if number not in (0, 1):
            raise InputError(f"{spec.name} must be True or False, not {number}")
        return bool(number)
    if isinstance(number, bool) or not (0 < number < 2**63 or (number == 0 and spec.takes_zero)):
        raise InputError(f"{spec.name} must be a positive number, not {number}")
    if spec.role == "fraction":
        if number > 1:
            raise InputError(f"{spec.name} is a fraction, so it cannot be {number}")
        return round(float(number), 10)
    if number != int(number) and not (spec.declared or isinstance(spec.default, float)):
        raise InputError(f"{spec.name} must be a whole number, not {number}")
    return int(number) if number == int(number) else number


def _set(survey: Survey, spec: Spec, number: Number) -> tuple[list[Change], Survey]:
    scope, tree = Scope(survey), survey.repository.tree
    settings, patch = survey.written(spec), Patch(tree)
    largest = max((each.number or 0 for each in settings), default=0)
    # Lowering a knob must not raise it where the test already has less.
    edits: list[tuple[Edit, Number | None]] = [
        (_plan(survey, scope, each), each.number)
        for each in settings
        if each.number is None or each.number > number or (number > largest or spec.is_boolean)
        if each.number != number
    ]
    if settings:
        saves = number == spec.saving if spec.role == "switch" else number < largest
        added = plan_for_other_engines(survey, scope, spec, number) if saves else []
    elif insertion := plan_insertion(survey, scope, spec):
        added = [insertion, *plan_for_other_engines(survey, scope, spec, number)]
    else:
        raise RefusedError(survey.subject.site, "the test starts nothing that takes it")
    inserted = [(edit, each.default) for each in added for edit in each.edits]
    edits += inserted
    changes = {}
    for edit, old in edits:
        edit.apply(patch, number)
        changes[edit.site, edit.line] = Change(
            name=spec.name,
            old=str(bool(old)) if spec.is_boolean else old,
            new=str(number) if spec.is_boolean else number,
            path=edit.site.path,
            line=original_line(tree, edit.site.path, edit.line),
            inserted=(edit, old) in inserted,
            readers=edit.reaches if edit.private else reader_ids(survey, edit.site),
        )
    if not edits:
        return [], survey
    patch.write()
    after = survey.again()
    if _repeats(after, spec) > _repeats(survey, spec):
        raise RefusedError(edits[0][0].site, "an edit here would give the flag twice")
    if not _arrives(after, spec, number):
        raise RefusedError(edits[0][0].site, "an edit here would not get to the engine")
    return list(changes.values()), after


def _repeats(survey: Survey, spec: Spec) -> bool:
    return any(each.is_repeated for each in survey.settings(spec))


def _arrives(edited: Survey, spec: Spec, number: Number) -> bool:
    """Returns whether tracing the edited test shows that its engines get the value."""
    numbers = [each.number for each in edited.written(spec)]
    if not numbers or None in numbers:
        return False
    if spec.is_boolean:
        return set(numbers) == {number}
    # A list of graph sizes has no largest size to raise.
    return numbers[0] == number or (spec.role == "graph_batch" and (numbers[0] or 0) < number)


def _plan(survey: Survey, scope: Scope, setting: Setting) -> Edit:
    """A default, attribute or variable that many tests rely on is overridden for this one."""
    edit, spec = plan_change(survey, scope, setting), setting.spec
    attribute = inherited_attribute(survey, edit.site) if values.is_number(setting.value) else None
    if attribute and attribute.spared > FEW_READERS:
        site = attribute.site
        return Edit(
            site, site.line, lambda p, n: attribute.assign(p, str(n)), True, attribute.reaches
        )
    if edit.private or not (spec.is_env or setting.is_default) or scope.in_body(edit.site):
        return edit
    is_common = setting.is_default and (spec.is_boolean or edit.site.path.endswith("conftest.py"))
    if not is_common and not list(islice(readers(survey, edit.site), FEW_READERS, FEW_READERS + 1)):
        return edit
    with suppress(RefusedError):
        nearer = (
            set_variable(survey, scope, spec) if spec.is_env else override(survey, scope, setting)
        )
        if nearer and (nearer.private or nearer.site.omitted):
            return nearer
    return edit
