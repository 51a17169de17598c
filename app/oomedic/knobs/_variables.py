"""`set_environment` and `switch_allocator`: the edits of a test's variables."""

import ast
import re

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs._edit.environment import plan_variable, switch_allocator_in
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.readers import reader_ids
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._read.text import excerpt
from oomedic.knobs._source import Site
from oomedic.knobs._trace import values
from oomedic.knobs._transaction import original_line, undoing
from oomedic.knobs.knob import Change
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def set_environment(tree: Tree, config: Config, test: NodeId, name: str, value: str) -> Change:
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
        raise InputError(f"{name!r} is not an environment variable that can be set to {value!r}")
    with undoing(tree, f"{name} cannot be set"):
        survey, patch = Survey.of(tree, config, test), Patch(tree)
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
            site, apply, others = plan_variable(survey, scope, name)
            apply(patch, new)
        line = original_line(tree, site.path, site.line)
        if new != old:
            patch.write()
    written_before = old if isinstance(old, str) else None
    return Change(
        name=name, old=written_before, new=new, path=site.path, line=line,
        inserted=site != origin, readers=others,
    )  # fmt: skip


def switch_allocator(
    tree: Tree, config: Config, test: NodeId, variable: str, option: str
) -> Change:
    """Turns an option of PyTorch's allocator on where a variable would come too late."""
    with undoing(tree, f"{option} cannot be turned on"):
        patch = Patch(tree)
        site = switch_allocator_in(Survey.of(tree, config, test), patch, variable, option)
        line = original_line(tree, site.path, site.line)
        patch.write()
    return Change(
        name=variable, old=None, new=f"{option}:True", path=site.path, line=line, inserted=True
    )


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
    return () if reach else reader_ids(survey, origin)


def _merged(old: str, new: str) -> str:
    """The allocator's options, with those in `new` set."""
    pattern = r"(\w+)\s*:\s*(\[[^\]]*\]|[^,]*)"
    options = dict(re.findall(pattern, old)) | dict(re.findall(pattern, new))
    return ",".join(f"{key}:{value}" for key, value in options.items())
