"""Inserts a knob that the test leaves to the engine's default."""

import ast
from contextlib import suppress
from dataclasses import dataclass

from oomedic.engines import Spec
from oomedic.knobs._catalogue import SECTIONS, normalize
from oomedic.knobs._edit.addition import Item, plan_addition
from oomedic.knobs._edit.change import Edit, override
from oomedic.knobs._edit.environment import plan_variable
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._read.recording import Recording
from oomedic.knobs._read.setting import Holder, RefusedError, Setting
from oomedic.knobs._read.signatures import defined_at, definition, parser_of, signature
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._read.text import command_line, excerpt
from oomedic.knobs._source import Site, Source, dotted
from oomedic.knobs._trace.frames import bindings
from oomedic.knobs._trace.values import (
    ABSENT,
    Choice,
    External,
    Instance,
    Mapping,
    Sequence,
    Value,
    is_none,
    is_string,
    options,
    render,
)
from oomedic.knobs.knob import Number

_MAX_CALLS = 16


@dataclass(frozen=True)
class Insertion:
    edits: list[Edit]
    default: Number | None


def plan_insertion(survey: Survey, scope: Scope, spec: Spec) -> Insertion | None:
    """None if the test starts nothing that takes this knob."""
    if spec.is_env:
        return Insertion([set_variable(survey, scope, spec)], spec.default)
    if unset := survey.settings(spec):
        return Insertion([_instead_of_none(survey, scope, each) for each in unset], spec.default)
    edits: dict[Site, Edit] = {}
    default = spec.default
    for recording in survey.recordings:
        for insertion in _for_holders(survey, scope, spec, _holders(survey, spec, recording)):
            edits |= {edit.site: edit for edit in insertion.edits}
            default = insertion.default
    return Insertion(list(edits.values()), default) if edits else None


def set_variable(survey: Survey, scope: Scope, spec: Spec) -> Edit:
    site, apply = plan_variable(survey, scope, spec.name)
    return Edit(site, site.line, lambda patch, number: apply(patch, str(number)), private=True)


def plan_for_other_engines(
    survey: Survey, scope: Scope, spec: Spec, number: Number
) -> list[Insertion]:
    """For a test that gives one engine a fraction, and leaves another at a larger default."""
    engines = [
        h for h in survey.holders if h.kind == "call" and not getattr(h.value, "is_config", False)
    ]
    given = {holder.site for holder in engines if _gives(holder.value, spec)}
    planned = []
    for holder in {
        each.site: each for each in engines if given and each.site not in given
    }.values():
        with suppress(RefusedError):
            insertion = _Planner(survey, scope, spec, holder).plan()
            if insertion and (insertion.default or 0) > number:
                planned.append(insertion)
    return planned


def _gives(value: Value, spec: Spec) -> bool:
    mappings = [each for each in options(value) if isinstance(each, Mapping)]
    sections = [each.items[spec.section] for each in mappings if spec.section in each.items]
    keys = {key for each in mappings for key in each.items}
    return bool(keys & {spec.key, *spec.aliases}) or any(_gives(each, spec) for each in sections)


def _holders(survey: Survey, spec: Spec, recording: Recording) -> list[Holder]:
    """A knob without an engine goes to the product's calls that have a parameter of its name."""
    if not spec.by_name:
        return recording.holders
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
    """In the engine's own arguments, else in its config file, else on its command line."""
    refusal = None
    for kind in ("call", "data", "flags"):
        planners = (_Planner(survey, scope, spec, each) for each in holders if each.kind == kind)
        try:
            if planned := list(filter(None, (planner.plan() for planner in planners))):
                return planned
        except RefusedError as error:
            if kind != "data":
                raise
            refusal = error
    if refusal:
        raise refusal
    return []


def _instead_of_none(survey: Survey, scope: Scope, setting: Setting) -> Edit:
    edit = override(survey, scope, setting)
    if edit is None:
        site = setting.value.trail[0] if setting.value.trail else survey.subject.site
        raise RefusedError(site, "a setting inserted here would also reach other tests")
    return edit


class _Planner:
    def __init__(self, survey: Survey, scope: Scope, spec: Spec, holder: Holder) -> None:
        self._survey, self._scope, self._spec, self._holder = survey, scope, spec, holder
        self._repository = survey.repository
        # The class of the knob's config object, and the module that the engine exports it from.
        self._home, _, self._class = SECTIONS.get(spec.section or "", "").rpartition(".")

    def plan(self) -> Insertion | None:
        holder, spec = self._holder, self._spec
        if holder.kind == "flags":
            return self._as_flag()
        assert isinstance(holder.value, Mapping)
        takes = signature(defined_at(getattr(holder.value, "callee", ABSENT), self._repository))
        if not takes.accepts(spec.section or spec.key):
            return None
        if spec.section:
            return self._in_section(holder.value, spec.section)
        edit = self._add(holder.value, Item(spec.key, carrier="engine_options"))
        return Insertion([edit], takes.defaults.get(spec.key) or spec.default)

    def _add(self, target: Value, item: Item, template: str = "%s") -> Edit:
        addition = plan_addition(self._survey, self._scope, target, item, self._holder.site)

        def apply(patch: Patch, number: Number) -> None:
            def code(patch: Patch, source: Source) -> str:
                return self._spell(patch, source, template, number, item)

            addition.apply(patch, code)

        return Edit(addition.site, addition.site.line, apply, private=True)

    def _spell(
        self, patch: Patch, source: Source, template: str, number: Number, item: Item
    ) -> str:
        if item.is_flag:
            return quoted(str(number), source)
        name = self._class
        if name and template.startswith(name):
            module = self._module_of(name) or self._home
            for statement in source.module.body:
                for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
                    if alias.name == name and alias.asname:
                        return (template % number).replace(name, alias.asname, 1)
            within = [
                each.function for each in self._holder.site.stack if each.function.source is source
            ]
            patch.add_import(source, module, name, within=next(iter(within), None))
        return template % number

    def _as_flag(self) -> Insertion | None:
        holder, spec = self._holder, self._spec
        targets = [each for each in options(holder.value) if each is not ABSENT]
        first = targets[0]
        line = render(command_line(first) if isinstance(first, Sequence) else first)
        parser = parser_of(line, self._repository, holder.site.path)
        spelt = [f for f in parser.defaults if self._survey.catalogue.match(f, None) == spec]
        flag = next(iter(spelt), None)
        if flag is None and parser.is_open and holder.engine != "":
            own = holder.engine in (spec.engine, None)
            declared = f"--{normalize(spec.name).replace('_', '-')}" if not spec.engine else None
            flag = (spec.flag if own else None) or declared
        if flag is None:
            return None
        default = parser.defaults.get(flag) or spec.default
        if holder.keyword:
            template = f"[{quoted(flag, holder.site.source)}, {quoted('%s', holder.site.source)}]"
            return Insertion([self._add(first, Item(holder.keyword), template)], default)
        if not all(isinstance(each, Sequence) or is_string(each) for each in targets):
            raise self._unresolved(holder.value)
        item = Item(flag, is_flag=True, carrier="extra_flags")
        return Insertion([self._add(each, item) for each in targets], default)

    def _in_section(self, parent: Mapping, section: str) -> Insertion | None:
        spec, name = self._spec, self._class
        current = parent.items.get(section, ABSENT)
        if spec.role == "graph_batch" and any(map(is_none, options(current))):
            # None turns the graphs off.
            return None
        if isinstance(current, Instance):
            takes = signature(defined_at(current.callee, self._repository))
        else:
            takes = signature(found[1] if (found := self._definition(name)) else None)
        default = takes.defaults.get(spec.key) or spec.default
        if not takes.accepts(spec.key):
            return None
        if all(isinstance(each, Mapping) for each in options(current)):
            item = Item(spec.key, carrier=section.replace("_config", "_options"))
            return Insertion([self._add(each, item) for each in options(current)], default)
        if self._holder.kind == "data":
            template = f'{{"{spec.key}": %s}}'
        elif self._module_of(name) or name in bindings(self._holder.site.source.module):
            template = f"{name}({spec.key}=%s)"
        else:
            return None
        if current is ABSENT:
            return Insertion(
                [self._add(parent, Item(section, carrier="engine_options"), template)], default
            )
        if not is_none(current):
            raise self._unresolved(current)
        edit = _instead_of_none(self._survey, self._scope, Setting(spec, current))

        def apply(patch: Patch, number: Number) -> None:
            edit.apply(patch, self._spell(patch, edit.site.source, template, number, Item(section)))

        return Insertion([Edit(edit.site, edit.line, apply, private=True)], default)

    def _unresolved(self, value: Value) -> RefusedError:
        if isinstance(value, Choice):
            reason = f"it depends on `{excerpt(value.condition)}`, which only a run can decide"
            return RefusedError(value.condition, reason)
        site = next(
            (each for each in value.trail if not hasattr(each.node, "body")), self._holder.site
        )
        return RefusedError(site, f"`{excerpt(site)}` cannot be resolved, and may set it")

    def _modules(self) -> list[str]:
        """The modules that may export the engine's config classes, as an import spells them."""
        site, callee = self._holder.site, getattr(self._holder.value, "callee", None)
        name = callee.name.rpartition(".")[0] if isinstance(callee, External) else ""
        package = self._home.partition(".")[0]
        for statement in bindings(site.source.module).get(dotted(site.node), ()):
            if isinstance(statement, ast.ImportFrom) and not name.startswith(package):
                name = "." * statement.level + (statement.module or "")
        top = name.partition(".")[0]
        if top == package or not name:
            return [self._home]
        below = [f"{top}.{each}" for each in ("llmapi", "config", "llm_args")]
        return [name, top, *below, self._home] if top else [name, self._home]

    def _path_of(self, module: str) -> str | None:
        name = module.lstrip(".")
        return self._repository.module(name, len(module) - len(name), self._holder.site.path)

    def _definition(self, name: str) -> tuple[str, Site] | None:
        for module in self._modules():
            path = self._path_of(module)
            if path and (found := definition(self._repository, path, name)):
                return module, found
        return None

    def _module_of(self, name: str) -> str | None:
        if found := self._definition(name):
            return found[0]
        first = self._modules()[0]
        return first if first == self._home or self._path_of(first) is None else None
