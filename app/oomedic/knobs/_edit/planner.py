"""Spells a knob for one engine: as a keyword, in a config object, or as a flag."""

import ast
from dataclasses import dataclass, replace

from oomedic.engines import Spec
from oomedic.knobs._catalogue import SECTIONS, normalize
from oomedic.knobs._edit.addition import plan_addition
from oomedic.knobs._edit.change import Edit, override
from oomedic.knobs._edit.patch import Patch, literal, quoted
from oomedic.knobs._edit.scope import Scope
from oomedic.knobs._edit.ways import Item
from oomedic.knobs._read.setting import Holder, RefusedError, Setting
from oomedic.knobs._read.signatures import Signature, defined_at, definition, parser_of, signature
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


@dataclass(frozen=True)
class Insertion:
    edits: list[Edit]
    default: Number | None


def instead_of_none(survey: Survey, scope: Scope, setting: Setting) -> Edit:
    edit = override(survey, scope, setting)
    if edit is None:
        site = setting.value.trail[0] if setting.value.trail else survey.subject.site
        raise RefusedError(site, "a setting inserted here would also reach other tests")
    return edit


def _sites_of(value: Value) -> set[Site]:
    return {*value.trail, *getattr(value, "inlets", ())}


class Planner:
    def __init__(self, survey: Survey, scope: Scope, spec: Spec, holder: Holder) -> None:
        self._survey, self._scope, self._spec, self._holder = survey, scope, spec, holder
        self._repository = survey.repository
        # The class of the knob's config object, and the module that the engine exports it from.
        self._home, _, self._class = SECTIONS.get(spec.section or "", "").rpartition(".")

    def plan(self) -> Insertion | None:
        holder, spec = self._holder, self._spec
        if holder.kind == "flags":
            return self._as_flag()
        target, key = holder.value, spec.section or spec.key
        assert isinstance(target, Mapping)
        if not self._takes(target).accepts(key):
            return None
        # `**asdict(options)` passes every field, so one more keyword beside it would be a second.
        target = next((each for each in target.dumps if self._takes(each).accepts(key)), target)
        if spec.section:
            return self._in_section(target, spec.section)
        return self.in_call(target, self._takes(target).defaults.get(spec.key) or spec.default)

    def in_call(self, call: Mapping, default: Number | None) -> Insertion:
        return Insertion([self._add(call, Item(self._spec.key, carrier="engine_options"))], default)

    def _takes(self, call: Value) -> Signature:
        return signature(defined_at(getattr(call, "callee", ABSENT), self._repository))

    def _avoided(self, target: Value) -> frozenset[Site]:
        """Returns the sites through which an engine would get the knob a second time."""
        holder, holders = self._holder, self._survey.holders
        given = (_sites_of(each.value) for each in holders if self._spec.name in each.given)
        # The same start in the test's other cases, which a site that all share serves at once.
        twins = [e for e in holders if (e.site, e.site.stack) == (holder.site, holder.site.stack)]
        common = _sites_of(target).intersection(*(_sites_of(each.value) for each in twins))
        is_shared = common and target is holder.value and len(twins) <= len(self._survey.recordings)
        return frozenset().union(*given, _sites_of(target) - common if is_shared else ())

    def _add(self, target: Value, item: Item, template: str = "%s") -> Edit:
        item = replace(item, knob=self._spec.name, avoid=self._avoided(target))
        addition = plan_addition(self._survey, self._scope, target, item, self._holder.site)

        def apply(patch: Patch, number: Number) -> None:
            def code(patch: Patch, source: Source) -> str:
                return self._spell(patch, source, template, number, item)

            addition.apply(patch, code)

        return Edit(
            addition.site, addition.site.line, apply, not addition.is_shared, addition.reaches
        )

    def _spell(
        self, patch: Patch, source: Source, template: str, number: Number, item: Item
    ) -> str:
        if self._holder.kind == "flags":
            return self._spell_flag(source, template, number, item)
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
        return template % literal(number, source)

    def _spell_flag(self, source: Source, flag: str, number: Number, item: Item) -> str:
        """Returns a flag's value or, for a server that had no flags, their list."""
        if self._spec.is_boolean and not number:
            raise RefusedError(self._holder.site, f"it is off already without {flag}")
        value = "" if self._spec.is_boolean else quoted(str(number), source)
        return value if item.is_flag else f"[{Item(flag).words(value, source)}]"

    def _as_flag(self) -> Insertion | None:
        holder, spec = self._holder, self._spec
        targets = [each for each in options(holder.value) if each is not ABSENT]
        first = targets[0]
        line = render(command_line(first) if isinstance(first, Sequence) else first)
        parser = parser_of(line, self._repository, holder.site.path)
        known = ((flag, self._survey.catalogue.match(flag, None)) for flag in parser.defaults)
        spelt = [flag for flag, each in known if each and each.name == spec.name]
        flag = next(iter(spelt), None)
        if flag is None and parser.is_open and holder.engine != "":
            own = holder.engine in (spec.engine, None)
            declared = f"--{normalize(spec.name).replace('_', '-')}" if not spec.engine else None
            flag = (spec.flag if own else None) or declared
        if flag is None:
            return None
        default = parser.defaults.get(flag) or spec.default
        if holder.keyword:
            return Insertion([self._add(first, Item(holder.keyword), flag)], default)
        if is_none(holder.value):
            return Insertion([self._replace_none(holder.value, flag)], default)
        if (
            "." in flag
            and flag.partition(".")[0] in line.replace("_", "-").replace("=", " ").split()
        ):
            raise RefusedError(holder.site, f"{flag} would replace the object that is given")
        if not all(isinstance(each, Sequence) or is_string(each) for each in targets):
            raise self._unresolved(holder.value)
        item = Item(flag, is_flag=True, carrier="extra_flags")
        return Insertion([self._add(each, item, flag) for each in targets], default)

    def _in_section(self, parent: Mapping, section: str) -> Insertion | None:
        spec, name = self._spec, self._class
        current = parent.items.get(section, ABSENT)
        if spec.role == "graph_batch" and any(map(is_none, options(current))):
            # None turns the graphs off.
            return None
        if isinstance(current, Instance):
            takes = self._takes(current)
        else:
            takes = signature(found[1] if (found := self._definition(name)) else None)
        default = takes.defaults.get(spec.key) or spec.default
        if not takes.accepts(spec.key):
            return None
        # What a function returns has not been read, and takes no keyword through that call.
        if all(getattr(each, "is_config", isinstance(each, Mapping)) for each in options(current)):
            item = Item(spec.key, carrier=section.replace("_config", "_options"))
            return Insertion([self._add(each, item) for each in options(current)], default)
        if self._holder.kind == "data" or not name:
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
        return Insertion([self._replace_none(current, template)], default)

    def _replace_none(self, none: Value, template: str) -> Edit:
        edit = instead_of_none(self._survey, self._scope, Setting(self._spec, none))

        def apply(patch: Patch, number: Number) -> None:
            edit.apply(patch, self._spell(patch, edit.site.source, template, number, Item("")))

        return replace(edit, apply=apply)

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
        for module in self._modules() if name else ():
            path = self._path_of(module)
            if path and (found := definition(self._repository, path, name)):
                return module, found
        return None

    def _module_of(self, name: str) -> str | None:
        if found := self._definition(name):
            return found[0]
        first = self._modules()[0]
        return first if first == self._home or self._path_of(first) is None else None
