"""Watches one trace, and keeps the settings that reach anything outside the test's code."""

import re
from collections import defaultdict
from dataclasses import replace

from oomedic.engines import Spec, is_serving
from oomedic.knobs._catalogue import (
    ENGINE_KEYS,
    FOREIGN_SECTIONS,
    LAUNCH_KEYWORDS,
    PROGRAMS,
    SERVERS,
    Catalogue,
    launched_by,
    section_of,
)
from oomedic.knobs._read.setting import Holder, RefusedError, Setting
from oomedic.knobs._read.signatures import defined_at, signature
from oomedic.knobs._read.text import command_line, settings_in, to_number, undecided, unresolved
from oomedic.knobs._source import DATA_SUFFIXES, Site, dotted
from oomedic.knobs._trace.frames import Trace
from oomedic.knobs._trace.library import load_data
from oomedic.knobs._trace.values import (
    ABSENT,
    Arguments,
    Choice,
    Const,
    Container,
    External,
    Instance,
    Mapping,
    Sequence,
    Text,
    Value,
    is_none,
    is_number,
    is_string,
    known,
    options,
    render,
)

# Calls that only report or check what they are given.
_SILENT = re.compile(
    r"(^|\.)(pytest|logg\w+|_?log|warnings|re)\.|(^|\.)(assert\w*|print\w*|\w+(Error|Exception)|"
    r"write_github_step_summary|exists|remove|unlink)$"
)
_WRITERS = {"dump", "safe_dump", "dumps"}
_MAX_DEPTH = 6


class Recording:
    def __init__(self, catalogue: Catalogue, at: Site) -> None:
        self._catalogue, self._at = catalogue, at
        self.settings: list[Setting] = []
        self.holders: list[Holder] = []
        # Every site whose value, or whose added item, would get to a call.
        self.reached: set[Site] = set()
        # The sites of values that an assertion uses as a bound.
        self.bounds: set[Site] = set()
        # Calls that may start an engine or a process, with the environment that they were given.
        self.starts: list[tuple[Site, Value]] = []
        self.environ = Mapping({})
        # Why a knob that was not seen may be set all the same.
        self.blind: RefusedError | None = None
        self.steps = 0
        # Calls of the repository's product code.
        self.product_calls: list[Instance] = []
        # Config objects, and calls that were followed.
        self.indirect: list[Instance] = []
        self._distinct: set[object] = set()
        self._counted = 0
        self._seen: set[int] = set()

    def called(self, call: Instance, trace: Trace, *, followed: bool) -> None:
        self._trace, self._at = trace, call.trail[0]
        self.reached.update(s for entry in trace.stack for s in (entry.call, entry.function) if s)
        if not followed and any(map(_may_be_setting, call.arguments)):
            fields = signature(defined_at(call.callee, trace.repository)).defaults
            call.items.update(zip(fields, call.arguments, strict=False))
        if followed or call.is_config:
            # A table that is built on import holds every test's values.
            self.indirect += [call] if trace.stack or not followed else []
        elif not _SILENT.search(dotted(self._at.node)):
            holders = len(self.holders)
            if isinstance(call.callee, External) and call.callee.origin:
                self.product_calls.append(call)
            self.settings += self._scan(call)
            if len(self.holders) > holders or "env" in call.items:
                self.starts.append((self._at, call.items.get("env", ABSENT)))
                self.settings += self._of_environment()

    def read(self, name: str, value: Value) -> None:
        if isinstance(value, Const):
            # A test that only computes with a value reads it too.
            self.reached.update(value.trail[:1])
        if spec := self._catalogue.of_variable(name):
            self.reached.update(value.trail)
            self.settings += [replace(s, incidental=True) for s in self._settings(spec, value)]

    def compared(self, value: Value) -> None:
        self.bounds.update(value.trail)

    def count(self) -> int:
        """How many distinct settings and engines have been seen."""
        for setting in self.settings[self._counted :]:
            self._distinct.add(setting.value.trail[:1])
        self._counted = len(self.settings)
        return len(self._distinct) + len({holder.site for holder in self.holders})

    def finish(self, trace: Trace) -> None:
        self._trace, self._at, self.environ = trace, trace.inherited, trace.environ
        self.settings += self._of_environment()
        lost = any(getattr(holder.value, "gaps", ()) for holder in self.holders)
        if self.holders and not lost:
            return
        # The way from here to the engine could not be traced, so these calls stand in for it.
        names, holders = {each.spec.name for each in self.settings}, list(self.holders)
        for call in self.indirect:
            self._at = call.trail[0]
            self.settings += [each for each in self._scan(call) if each.spec.name not in names]
        self.holders = holders or self.holders

    def _of_environment(self) -> list[Setting]:
        self._seen = set()
        return self._walk(self._trace.environ, None, 1)

    def _scan(self, call: Instance) -> list[Setting]:
        count = len(self.holders)
        found = self._of_call(call)
        given = frozenset(each.spec.name for each in found)
        self.holders[count:] = [replace(each, given=given) for each in self.holders[count:]]
        return found

    def _of_call(self, call: Instance) -> list[Setting]:
        self._seen = set()
        if call.name in SERVERS:
            owner, server = SERVERS[call.name]
            engine, keyword = None if server.generic else owner, server.keyword
            flags = Arguments(list(call.arguments), call).get(server.position, keyword)
            flags = call.items.get("cli_args", flags)
            given, missing = (call, keyword) if flags is ABSENT else (flags, None)
            self.holders.append(Holder("flags", given, self._at, engine, missing, call))
        if call.name == "set_per_process_memory_fraction":
            spec = self._catalogue.named("per_process_memory_fraction")
            fraction = Arguments(list(call.arguments), call).get(0, "fraction")
            return self._settings(spec, fraction) if spec else []
        if call.name in _WRITERS and call.arguments:
            self._note_data(call.arguments[0])
        found = self._walk(call, None, 0)
        if call.is_config or any(holder.value is call for holder in self.holders):
            return found
        direct = {id(each) for value in call.items.values() for each in options(value)}
        return [replace(s, incidental=True) if id(s.value) in direct else s for s in found]

    def _walk(self, value: Value, section: str | None, depth: int) -> list[Setting]:
        self.reached.update(value.trail)
        if isinstance(value, Choice):
            branches = [self._walk(each, section, depth) for each in value.options]
            return _agreed(branches, value.condition)
        if is_string(value):
            return self._of_string(value, section, depth)
        if not isinstance(value, Sequence | Mapping) or depth > _MAX_DEPTH:
            return []
        if id(value.items) in self._seen or (depth and not getattr(value, "is_config", True)):
            return []
        self.reached.update(value.inlets)
        self._seen.add(id(value.items))
        try:
            self._trace.step()
            if isinstance(value, Sequence):
                return self._of_sequence(value, section, depth)
            return self._of_mapping(value, section, depth)
        finally:
            self._seen.discard(id(value.items))

    def _of_string(self, text: Value, section: str | None, depth: int) -> list[Setting]:
        parts = text.parts if isinstance(text, Text) else ()
        self.reached.update(site for part in parts for site in part.trail)
        found = settings_in(text, self._catalogue, section, self._at)
        self._note_command(text, render(text), found)
        return found + self._of_files(render(text), depth)

    def _of_sequence(self, words: Sequence, section: str | None, depth: int) -> list[Setting]:
        found = []
        if any(is_string(each) for word in words.items for each in options(word)):
            line = command_line(words)
            self.reached.update(site for part in line.parts for site in part.trail)
            found = settings_in(line, self._catalogue, section, self._at)
            self._note_command(words, render(line), found)
            found += self._of_files(render(line), depth)
        for word in words.items:
            if any(isinstance(each, Container) for each in options(word)):
                found += self._walk(word, section, depth + 1)
            self.reached.update(word.trail)
        return found

    def _of_files(self, text: str, depth: int) -> list[Setting]:
        found = []
        if any(suffix in text for suffix in DATA_SUFFIXES) and depth <= _MAX_DEPTH:
            for word in re.split(r"[\s=]+", text)[:256]:
                if source := self._trace.repository.data_file(word, self._at.path):
                    data = load_data(source, self._trace)
                    self._note_data(data)
                    found += self._walk(data, None, depth + 1)
                elif fault := self._trace.repository.fault_of(word, self._at.path):
                    self.blind = RefusedError(self._at, fault)
        return found

    def _of_mapping(self, mapping: Mapping, section: str | None, depth: int) -> list[Setting]:
        found, count = [], len(self.holders)
        if isinstance(mapping, Instance):
            if FOREIGN_SECTIONS.search(mapping.name):
                return []
            section = section_of(mapping.name) or section
            engines = launched_by(mapping.name, getattr(mapping.callee, "name", ""))
            if not section and (engines or self._is_engine(mapping, depth)):
                # Serving engines share names such as `LLM`, so only a library's call tells.
                library = next((each for each in engines if not is_serving(each)), None)
                self.holders.append(Holder("call", mapping, self._at, library))
            for argument in mapping.arguments:
                found += self._walk(argument, None, depth + 1)
        for key, value in list(mapping.items.items()):
            parent, _, name = str(key).rpartition(".")
            self.reached.update(value.trail)
            if FOREIGN_SECTIONS.search(str(key)):
                continue
            if spec := self._catalogue.match(name, section_of(parent) or section):
                found += [] if _is_fallback(value, mapping) else self._settings(spec, value)
            else:
                found += self._walk(value, section_of(name), depth + 1)
        calls = [each for each in self.holders[count:] if each.kind == "call"]
        if len(calls) > 1 and calls[0].value is mapping:
            # As in `Engine(server_args=ServerArgs(...))`: the inner call has the settings.
            del self.holders[count]
        return found

    def _is_engine(self, call: Instance, depth: int) -> bool:
        """Whether the call takes a keyword that only an engine takes."""
        specs = (self._catalogue.match(str(key), None) for key in call.items)
        telling = any(spec and not spec.generic and not spec.is_env for spec in specs)
        is_section = not LAUNCH_KEYWORDS.isdisjoint(call.items)
        return (telling or is_section) and not (call.is_config and (depth or "Config" in call.name))

    def _note_data(self, data: Value, depth: int = 0) -> None:
        if type(data) is not Mapping or depth > 2:
            return
        keys = [str(key) for key in data.items]
        if any(k in ENGINE_KEYS or section_of(k) or self._catalogue.match(k, None) for k in keys):
            self.holders.append(Holder("data", data, self._at))
        else:
            for value in data.items.values():
                self._note_data(value, depth + 1)

    def _note_command(self, value: Value, line: str, found: list[Setting]) -> None:
        engines = [engine for engine, program in PROGRAMS.items() if program.search(line)]
        engines += [str(s.spec.engine) for s in found if s.spec.flag and s.spec.flag in line]
        is_script = bool(re.search(r"(^|\s)(-m [\w.]+|\S+\.py)(\s|$)", line)) and " " in line
        held = any(_way_of(holder.value) == _way_of(value) for holder in self.holders)
        if (engines or is_script) and not held:
            self.holders.append(Holder("flags", value, self._at, next(iter(engines), "")))

    def _settings(self, spec: Spec, value: Value) -> list[Setting]:
        if isinstance(value, Choice):
            branches = [[] if o is ABSENT else self._settings(spec, o) for o in value.options]
            return _agreed(branches, value.condition)
        if isinstance(value, Text) and len(value.parts) == 1:
            value = value.parts[0].with_changes(trail=(*value.parts[0].trail, *value.trail[1:]))
            return self._settings(spec, value)
        self.reached.update(value.trail)
        plain = known(value)
        if isinstance(value, Const) and isinstance(plain, str) and (number := to_number(plain)):
            return [Setting(spec, value, number, offset=value.offset)]
        if isinstance(plain, int | float) and (spec.is_boolean or not isinstance(plain, bool)):
            is_set = plain > 0 or (plain == 0 and spec.takes_zero)
            return [Setting(spec, value, plain if is_set and plain < 2**63 else None)]
        if is_none(value):
            return [Setting(spec, value)]
        if spec.role == "graph_batch" and isinstance(plain, tuple):
            sizes = [each for each in plain if isinstance(each, int)]
            return [Setting(spec, value, max(sizes))] if sizes and len(sizes) == len(plain) else []
        return [unresolved(spec, value, self._at)]


def _may_be_setting(argument: Value) -> bool:
    return is_number(argument) or (isinstance(argument, Instance) and argument.is_config)


def _way_of(value: Value) -> list[object]:
    """Two calls of one helper make two values, though by the same sites."""
    return [(site, site.stack) for site in value.trail]


def _is_fallback(value: Value, call: Mapping) -> bool:
    """Whether a helper may or may not fill in a keyword that its caller left out."""
    depth = min((len(inlet.stack) for inlet in call.inlets), default=_MAX_DEPTH)
    filled = [each for each in options(value) if each is not ABSENT]
    by_helper = all(each.trail and len(each.trail[0].stack) > depth for each in filled)
    return ABSENT in options(value) and by_helper


def _agreed(branches: list[list[Setting]], condition: Site) -> list[Setting]:
    """The settings on which all branches agree. The others are unresolved."""
    by_name: dict[str, list[Setting]] = defaultdict(list)
    for setting in (each for branch in branches for each in branch):
        by_name[setting.spec.name].append(setting)
    found = []
    for name, settings in by_name.items():
        numbers = {
            frozenset(s.number for s in branch if s.spec.name == name and s.number is not None)
            for branch in branches
        }
        first, unread = settings[0], [each for each in settings if each.unresolved]
        doubted = unread[:1] or [undecided(first.spec, first.value, condition)]
        found += settings if len(numbers) == 1 else doubted
    return found
