"""Adds or raises the marker that skips a test on devices with too little memory."""

import ast
import math
import posixpath
import re
from dataclasses import dataclass

from oomedic.engines import ENGINES, detect_engine
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import Scope, heirs
from oomedic.knobs._read.readers import has_other_cases
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import ancestors
from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.cases import Axis, Row
from oomedic.knobs._trace.expressions import evaluate
from oomedic.knobs._trace.frames import bindings
from oomedic.knobs._trace.values import Value, known
from oomedic.knobs.knob import Number
from oomedic.sizes import GIB, MIB

_UNITS = {"MiB": MIB, "GiB": GIB, "GB": 10**9}
_PYTEST_FILES = ("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")


@dataclass(frozen=True)
class Marker:
    name: str
    unit: int
    # The module to import it from. None for a `pytest.mark`, "" if the file has it.
    module: str | None = None
    keyword: str | None = None
    aliases: tuple[str, ...] = ()
    device_size: tuple[str, str] | None = None

    def spell(self, patch: Patch, site: Site, size: Number) -> str:
        if self.module is None:
            patch.add_import(site.source, "pytest")
        elif self.module:
            patch.add_import(site.source, self.module, self.name.partition(".")[0])
        argument = f"{self.keyword}={size}" if self.keyword else size
        return f"{'pytest.mark.' if self.module is None else ''}{self.name}({argument})"

    def is_call(self, node: ast.AST) -> bool:
        same = {last_name(self.name), *self.aliases}
        return isinstance(node, ast.Call) and last_name(dotted(node)) in same


@dataclass(frozen=True)
class Floor:
    name: str
    old: Number | None
    new: int
    site: Site


def just_past(size: int, unit: int) -> int:
    """The roundest number of units that is above `size` by at most 2%, else the next one."""
    units = size // unit
    steps = (factor * 10**power for power in range(18, -1, -1) for factor in (5, 1))
    tidy = ((units // step + 1) * step for step in steps)
    return next((each for each in tidy if each <= math.floor(units * 1.02)), units + 1)


def find_marker(survey: Survey) -> Marker | None:
    repository, source = survey.repository, survey.subject.site.source
    for declared in repository.config.markers:
        name = declared.name.removeprefix("pytest.mark.")
        bound = name.partition(".")[0] in bindings(source.module)
        module = declared.module or ("" if bound else _module_with(survey, name))
        if name != declared.name:
            module = None
        if name in source.text or declared is repository.config.markers[-1]:
            return Marker(name, _UNITS[declared.unit], module)
    files = [posixpath.join(f, name) for f in ancestors(source.path) for name in _PYTEST_FILES]
    texts = [repository.content(path) for path in (source.path, *files)]
    for engine in ENGINES.values():
        if not (own := engine.marker):
            continue
        unit, names = _UNITS[own.unit], (own.name, *own.aliases)
        if own.keyword is None:
            is_used = any(own.name.encode() in text for text in texts)
            if is_used or detect_engine(source.text) == engine.name:
                return Marker(own.name, unit, "" if own.name in bindings(source.module) else None)
        elif used := next((n for n in names if _is_at_hand(survey, n)), None):
            module = _module_with(survey, own.name) or _imported_from(survey, used)
            return Marker(own.name, unit, module, own.keyword, own.aliases, own.device_size)
    return None


def _is_at_hand(survey: Survey, function: str) -> bool:
    is_bound = function in bindings(survey.subject.site.source.module)
    return is_bound or _module_with(survey, function) is not None


def _imported_from(survey: Survey, name: str) -> str:
    statements = bindings(survey.subject.site.source.module).get(name, ())
    found = [each for each in statements if isinstance(each, ast.ImportFrom)]
    return "." * found[0].level + (found[0].module or "") if found else ""


def _module_with(survey: Survey, function: str) -> str | None:
    """The module of test code that defines a function, spelt as the test's file would import it."""
    repository, source = survey.repository, survey.subject.site.source
    pattern = re.compile(rb"^def %s\(" % re.escape(function.encode()), re.MULTILINE)
    for folder in ancestors(source.path):
        paths = [path for path in repository.test_files if posixpath.dirname(path) == folder]
        for path in (each for each in paths if pattern.search(repository.content(each))):
            for node in source.module.body:
                if isinstance(node, ast.ImportFrom):
                    module = node.module or ""
                    if repository.module(module, node.level, source.path) == path:
                        return "." * node.level + module
            packages = (
                f for f in ancestors(path) if not repository.tree.exists(f"{f}/__init__.py")
            )
            root = next(packages, "")
            return posixpath.relpath(path, root or ".").removesuffix(".py").replace("/", ".")
    return None


def raise_floor(survey: Survey, scope: Scope, patch: Patch, marker: Marker, size: int) -> Floor:
    function = survey.subject.site
    new = just_past(size, marker.unit)
    decorators = [
        each
        for each in vars(function.node)["decorator_list"]
        if marker.is_call(each) or getattr(_value(survey, each), "name", "") == marker.name
    ]
    own = Site(function.source, decorators[-1]) if decorators else None
    if others := heirs(survey):
        raise RefusedError(function, f"a marker here would also skip {others[0]}")
    if has_other_cases(survey):
        return _for_parameter(survey, scope, patch, marker, new, own)
    if own and not marker.is_call(own.node):
        # A name for the marker with a size, which other tests use too.
        patch.replace(own, marker.spell(patch, own, new))
        return _floor(marker, _size_of(survey, own), new, own)
    if own:
        return _raise(survey, patch, marker, new, own)
    patch.decorate(function, marker.spell(patch, function, new))
    inherited = [m for m in survey.subject.parameters.marks if m.name == last_name(marker.name)]
    old = known(inherited[0].arguments[0]) if inherited and inherited[0].arguments else None
    return _floor(marker, old, new, function)


def _floor(marker: Marker, old: object, new: int, site: Site) -> Floor:
    if isinstance(old, int | float) and old >= new:
        raise RefusedError(site, f"{marker.name}({old}) already excludes a device of this size")
    return Floor(marker.name, old if isinstance(old, int | float) else None, new, site)


def _value(survey: Survey, node: ast.expr) -> Value:
    return evaluate(node, survey.subject.item.function.frame)


def _size_of(survey: Survey, mark: Site) -> object:
    assert isinstance(mark.node, ast.expr)
    if isinstance(mark.node, ast.Call):
        return _argument(survey, mark)[1]
    return next(map(known, getattr(_value(survey, mark.node), "arguments", ())), None)


def _argument(survey: Survey, call: Site) -> tuple[Site, object]:
    assert isinstance(call.node, ast.Call)
    given = [*call.node.args, *(each.value for each in call.node.keywords)]
    if not given:
        raise RefusedError(call, "the marker has no size")
    return Site(call.source, given[0]), known(_value(survey, given[0]))


def _raise(survey: Survey, patch: Patch, marker: Marker, new: int, call: Site) -> Floor:
    argument, old = _argument(survey, call)
    patch.replace(argument, str(new))
    return _floor(marker, old, new, argument)


def _for_parameter(
    survey: Survey, scope: Scope, patch: Patch, marker: Marker, new: int, own: Site | None
) -> Floor:
    function, axes = survey.subject.site, survey.subject.parameters.axes
    varied = [n for n, axis in enumerate(axes) if len(axis.rows) > 1]
    if len(varied) == 1 and len(survey.cases) == 1 and not survey.subject.parameters.has_unseen:
        axis, row = axes[varied[0]], survey.cases[0][varied[0]]
        rows = axis.rows if own and marker.module is None else (row,)
        if all((site := _element(each)) and scope.owns_row(site) for each in rows):
            return _on_row(
                survey, patch, marker, new, axis, row, own if marker.module is None else None
            )
    # No one element of a list stands for this parameter alone, so the test checks for itself.
    patch.add_import(function.source, "pytest")
    unit = next(name for name, size in _UNITS.items() if size == marker.unit)
    reason = quoted(f"needs a device with at least {new} {unit}", function.source)
    guard = f"if {scope.own_condition(patch)} and {_too_small(survey, patch, marker, new)}:"
    patch.begin(function, [guard, f"\tpytest.skip({reason})"])
    return _floor(marker, _size_of(survey, own) if own else None, new, function)


def _too_small(survey: Survey, patch: Patch, marker: Marker, size: int) -> str:
    function, reader = survey.subject.site, "get_device_memory"
    module = "" if reader in bindings(function.source.module) else _module_with(survey, reader)
    if module is not None and marker.unit == MIB:
        if module:
            patch.add_import(function.source, module, reader)
        return f"{reader}() < {size}"
    factor = {MIB: "2**20", GIB: "2**30"}.get(marker.unit, "10**9")
    if marker.device_size:
        module, call = marker.device_size
        patch.add_import(function.source, module, call.partition(".")[0])
        return f"{call} < {size} * {factor}"
    if survey.engine is None:
        raise RefusedError(function, "a marker on one parameter list would skip other cases too")
    patch.add_import(function.source, "torch")
    return f"torch.cuda.get_device_properties(0).total_memory < {size} * {factor}"


def _element(row: Row) -> Site | None:
    """The row as it stands in its list."""
    return row.written.trail[-1] if row.written.trail else None


def _on_row(
    survey: Survey, patch: Patch, marker: Marker, new: int, axis: Axis, row: Row, own: Site | None
) -> Floor:
    site = _element(row)
    assert site is not None
    old = _size_of(survey, own) if own else None
    if own:
        # pytest finds a function's mark before a parameter's, so it has to move to the others.
        source, last = own.source, vars(own.node)["end_lineno"]
        patch.splice(source, source.line_start(own.line), source.line_start(last + 1), "")
        for other in axis.rows:
            element = _element(other)
            if other is not row and element and not _mark_in(element, marker):
                _add_mark(patch, element, own.code, axis)
    if written := _mark_in(site, marker):
        return _raise(survey, patch, marker, new, written)
    _add_mark(patch, site, marker.spell(patch, site, new), axis)
    return _floor(marker, old, new, site)


def _mark_in(element: Site, marker: Marker) -> Site | None:
    found = (Site(element.source, n) for n in ast.walk(element.node) if marker.is_call(n))
    return next(found, None)


def _add_mark(patch: Patch, element: Site, mark: str, axis: Axis) -> None:
    node, source = element.node, element.source
    patch.add_import(source, "pytest")
    if isinstance(node, ast.Call) and last_name(dotted(node)) == "param":
        marks = next((each.value for each in node.keywords if each.arg == "marks"), None)
        if marks is None:
            patch.append(element, f"marks={mark}")
        elif isinstance(marks, ast.List | ast.Tuple):
            patch.append(Site(source, marks), mark)
        else:
            patch.wrap(Site(source, marks), "[", f", {mark}]")
    elif axis.bare:
        patch.wrap(element, "pytest.param(", f", marks={mark})")
    elif isinstance(node, ast.Tuple | ast.List) and node.elts:
        start, end = source.span(node)
        last = source.span(node.elts[-1])[1]
        patch.splice(source, start, start + 1, "pytest.param(")
        patch.splice(source, last, last, f", marks={mark}")
        patch.splice(source, end - 1, end, ")")
    else:
        patch.wrap(element, "pytest.param(*", f", marks={mark})")
