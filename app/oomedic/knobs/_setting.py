"""The edits: `set_knobs`, `set_environment` and `set_memory_floor`."""

import ast
import difflib
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from oomedic.config import Config
from oomedic.engines import Spec
from oomedic.errors import InputError
from oomedic.knobs._catalogue import Catalogue
from oomedic.knobs._edit.change import Edit, override, plan_change
from oomedic.knobs._edit.environment import plan_variable
from oomedic.knobs._edit.floor import find_marker, raise_floor
from oomedic.knobs._edit.insertion import (
    Insertion,
    plan_for_other_engines,
    plan_insertion,
    set_variable,
)
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._finding import is_insertable, written
from oomedic.knobs._read.readers import readers
from oomedic.knobs._read.setting import RefusedError, Setting
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._read.text import excerpt
from oomedic.knobs._repository import suggest
from oomedic.knobs._source import Site
from oomedic.knobs._trace import values
from oomedic.knobs.knob import Change, Number
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

# A parameter's default or a variable that more tests than this rely on is overridden for the test.
_MAX_READERS_OF_A_DEFAULT = 8
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def set_knobs(
    tree: Tree, config: Config, test: NodeId, settings: Mapping[str, Number]
) -> list[Change]:
    catalogue = Catalogue(config)
    wanted = {(spec := _spec(catalogue, name)): _checked(spec, n) for name, n in settings.items()}
    changes: list[Change] = []
    with _undoing(tree, "the knobs cannot be set"):
        survey = Survey(tree, config, test)
        for spec in catalogue.specs:
            number = wanted.get(spec) or _following(survey, spec, wanted)
            if number is not None:
                with _undoing(tree, f"{spec.name} cannot be set"):
                    made, survey = _set(survey, spec, number)
                changes += made
    return changes


def set_environment(tree: Tree, config: Config, test: NodeId, name: str, value: str) -> Change:
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
        raise InputError(f"{name!r} is not an environment variable that can be set to {value!r}")
    with _undoing(tree, f"{name} cannot be set"):
        survey, patch = Survey(tree, config, test), Patch()
        scope = Scope(survey)
        name, current = _variable(survey, name)
        old = values.known(current) if current else None
        if current and not (isinstance(old, str) and current.trail):
            site = current.trail[0] if current.trail else survey.subject.site
            raise RefusedError(site, f"`{excerpt(site)}` cannot be resolved")
        new = _merged(str(old), value) if current and name in _ALLOCATOR_VARIABLES else value
        origin = current.trail[0] if current else None
        # Set on import or for the class, it is set again, with more, for this test alone.
        if origin and (origin.stack or scope.reach(origin) or _is_given(survey, name)):
            site, others = origin, _rewrite_variable(survey, scope, patch, origin, new)
        else:
            site, apply = plan_variable(survey, scope, name)
            others = ()
            apply(patch, new)
        line = _original_line(tree, site.path, site.line)
        if new != old:
            patch.write(tree)
    written_before = old if isinstance(old, str) else None
    return Change(
        name=name, old=written_before, new=new, path=site.path, line=line,
        inserted=site != origin, readers=others,
    )  # fmt: skip


def set_memory_floor(tree: Tree, config: Config, test: NodeId, too_small_bytes: int) -> Change:
    with _undoing(tree, "the memory marker cannot be set"):
        survey, patch = Survey(tree, config, test), Patch()
        marker = find_marker(survey)
        if marker is None:
            raise InputError(
                "the repository has no known marker that skips a test on a small device; "
                "declare one under [[markers]] in .oomedic.toml"
            )
        floor = raise_floor(survey, Scope(survey), patch, marker, too_small_bytes)
        line = _original_line(tree, floor.site.path, floor.site.line)
        patch.write(tree)
    return Change(
        name=floor.name, old=floor.old, new=floor.new, path=floor.site.path, line=line,
        inserted=floor.old is None,
    )  # fmt: skip


@contextmanager
def _undoing(tree: Tree, failure: str) -> Iterator[None]:
    """A refusal becomes an InputError, and leaves the tree as it was."""
    before = tree.edits
    try:
        yield
    except (RefusedError, InputError) as error:
        untouched = Tree(tree.root)
        for path in tree.edits:
            tree.write(path, before[path] if path in before else untouched.read(path))
        if isinstance(error, InputError):
            raise
        raise InputError(f"{error.site}: {failure}: {error.reason}") from None


def _spec(catalogue: Catalogue, name: str) -> Spec:
    spec = catalogue.named(name)
    if spec is None:
        near = difflib.get_close_matches(name, [each.name for each in catalogue.specs], n=2)
        advice = suggest(near) or "; declare it under [[knobs]] in .oomedic.toml"
        raise InputError(f"no such knob: {name}{advice}")
    return spec


def _checked(spec: Spec, number: Number) -> Number:
    if not 0 < number < 2**63 or not math.isfinite(number):
        raise InputError(f"{spec.name} must be a positive number, not {number}")
    if spec.role == "fraction":
        if number > 1:
            raise InputError(f"{spec.name} is a fraction, so it cannot be {number}")
        return round(float(number), 10)
    if number != int(number) and not spec.declared:
        raise InputError(f"{spec.name} must be a whole number, not {number}")
    return int(number) if number == int(number) else number


def _following(survey: Survey, spec: Spec, wanted: dict[Spec, Number]) -> Number | None:
    """The batch, if it is being set below a graph batch that is written."""
    batches = [n for s, n in wanted.items() if s.role == "batch" and s.engine == spec.engine]
    if spec.role != "graph_batch" or not batches:
        return None
    scope = Scope(survey)
    try:
        above = [
            s
            for s in written(survey, spec)
            if plan_change(survey, scope, s) and (s.number or 0) > min(batches)
        ]
    except RefusedError:
        # The engine clamps the graph batch itself, so the batch can go down without it.
        return None
    return min(batches) if above else None


def _set(survey: Survey, spec: Spec, number: Number) -> tuple[list[Change], Survey]:
    scope, patch, tree = Scope(survey), Patch(), survey.repository.tree
    settings = written(survey, spec)
    edits: list[tuple[Edit, Number | None]] = []
    added: list[Insertion] = []
    if settings:
        planned = [(_plan(survey, scope, each), each.number or 0) for each in settings]
        # Lowering a knob must not raise it where the test already has less.
        edits += [(edit, old) for edit, old in planned if old > number or number > planned[0][1]]
        if spec.share_of in ("free", "total") and number < planned[0][1]:
            added = plan_for_other_engines(survey, scope, spec, number)
    else:
        insertion = plan_insertion(survey, scope, spec) if is_insertable(survey, spec) else None
        if insertion is None:
            raise RefusedError(survey.subject.site, "the test starts nothing that takes it")
        added = [insertion]
    inserted = [(edit, each.default) for each in added for edit in each.edits]
    edits += inserted
    changes = {}
    for edit, old in edits:
        edit.apply(patch, number)
        changes[edit.site, edit.line] = Change(
            name=spec.name,
            old=old,
            new=number,
            path=edit.site.path,
            line=_original_line(tree, edit.site.path, edit.line),
            inserted=(edit, old) in inserted,
            readers=() if edit.private else _reader_ids(survey, edit.site),
        )
    if not edits:
        return [], survey
    patch.write(tree)
    # Tracing the edited test again shows that the value gets to the engine.
    after = Survey(tree, survey.repository.config, survey.test)
    largest = max((each.number or 0 for each in written(after, spec)), default=0)
    # A list of graph sizes has no largest size to raise.
    if largest != number and not (spec.role == "graph_batch" and 0 < largest < number):
        raise RefusedError(edits[0][0].site, "an edit here would not get to the engine")
    return list(changes.values()), after


def _plan(survey: Survey, scope: Scope, setting: Setting) -> Edit:
    edit, spec = plan_change(survey, scope, setting), setting.spec
    is_default = spec.is_env or any(hop.omitted for hop in setting.value.trail)
    if edit.private or not is_default or scope.in_body(edit.site):
        return edit
    if not list(
        itertools.islice(
            readers(survey, edit.site), _MAX_READERS_OF_A_DEFAULT, _MAX_READERS_OF_A_DEFAULT + 1
        )
    ):
        return edit
    with suppress(RefusedError):
        nearer = (
            set_variable(survey, scope, spec) if spec.is_env else override(survey, scope, setting)
        )
        if nearer and (nearer.private or nearer.site.omitted):
            return nearer
    return edit


def _reader_ids(survey: Survey, site: Site) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for reader in readers(survey, site) for each in reader.ids))


def _original_line(tree: Tree, path: str, line: int) -> int:
    old, new = Tree(tree.root).read(path).splitlines(), tree.read(path).splitlines()
    if len(old) == len(new):
        return line
    for kind, start, end, low, high in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if low < line <= high:
            return max(1, min(start + line - low, start + 1 if kind == "insert" else end))
    return line


def _variable(survey: Survey, name: str) -> tuple[str, values.Value | None]:
    """The name under which the test already sets the variable, and the value that it gives."""
    recording = survey.recordings[0]
    given = [each for _, each in recording.starts if isinstance(each, values.Mapping)]
    for spelling in (name, *(_ALLOCATOR_VARIABLES if name in _ALLOCATOR_VARIABLES else ())):
        for environment in (*given, recording.environ):
            if spelling in environment.items:
                return spelling, environment.items[spelling]
    return name, None


def _is_given(survey: Survey, name: str) -> bool:
    return name not in survey.recordings[0].environ.items


def _rewrite_variable(
    survey: Survey, scope: Scope, patch: Patch, origin: Site, new: str
) -> tuple[str, ...]:
    if not isinstance(origin.node, ast.Constant) or not survey.repository.is_test_code(origin.path):
        raise RefusedError(origin, f"`{excerpt(origin)}` cannot be edited")
    reach, code = scope.reach(origin), quoted(new, origin.source)
    if reach and (guard := reach.condition(patch)):
        patch.wrap(origin, f"({code} if {guard} else ", ")")
    else:
        patch.replace(origin, code)
    return () if reach else _reader_ids(survey, origin)


def _merged(old: str, new: str) -> str:
    """The allocator's options, with those in `new` set."""
    pattern = r"(\w+)\s*:\s*(\[[^\]]*\]|[^,]*)"
    options = dict(re.findall(pattern, old)) | dict(re.findall(pattern, new))
    return ",".join(f"{key}:{value}" for key, value in options.items())
