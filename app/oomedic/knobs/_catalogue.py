"""The knobs of all engines and of the repository, by each of their spellings."""

import re
from collections.abc import Iterable
from dataclasses import replace

from oomedic.config import Config
from oomedic.config.knobs import DeclaredKnob
from oomedic.engines import ENGINES, Number, Role, Spec
from oomedic.knobs._source import last_name


def _any_of(patterns: Iterable[str | None]) -> str:
    return "|".join(filter(None, patterns))


_ALL = ENGINES.values()
SECTIONS = {key: path for engine in _ALL for key, path in engine.sections.items()}
FOREIGN_SECTIONS = re.compile(_any_of(engine.foreign_sections for engine in _ALL), re.IGNORECASE)
LAUNCH_KEYWORDS = {key for engine in _ALL for key in engine.launch_keywords}
ENGINE_KEYS = {key for engine in _ALL for key in engine.config_keys}
SERVERS = {server.name: (engine.name, server) for engine in _ALL for server in engine.servers}
PROGRAMS = {engine.name: re.compile(engine.program) for engine in _ALL if engine.program}
ARCHITECTURE = {name: rule for engine in _ALL for name, rule in engine.architecture.items()}
PACKAGES = {package: engine.name for engine in _ALL for package in engine.packages}


def launched_by(*names: str) -> list[str]:
    """Returns the engines that a call of any of these names starts."""
    return [e.name for e in _ALL for name in names if re.fullmatch(e.launchers or "(?!)", name)]


def normalize(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


class Catalogue:
    """The built-in knobs and those that the repository declares."""

    def __init__(self, config: Config, engine: str | None) -> None:
        """Where engines have knobs of one name, that of `engine` is meant."""
        specs: dict[str, Spec] = {}
        for spec in (spec for each in _ALL for spec in each.knobs):
            other = specs.setdefault(spec.name, spec)
            if spec.engine == engine or (other.namesake and other.engine != engine):
                # The order of an engine's knobs is that in which they are edited and tried.
                del specs[spec.name]
                specs[spec.name] = spec
        for knob in config.knobs:
            name = knob.env or normalize(knob.name or "")
            specs[name] = _declare(knob, name, specs.get(name))
        self.specs = tuple(specs.values())
        # The spellings that a person has asked for.
        self.asked: set[str] = set()
        self._by_name = {
            spec.name if spec.name.isupper() else spec.name.lower(): spec
            for spec in self.specs
            if spec.by_name
        }
        self._by_key: dict[str, list[Spec]] = {}
        for spec in self.specs:
            for key in dict.fromkeys(map(last_name, (spec.name, spec.key, *spec.aliases))):
                self._by_key.setdefault(key, []).append(spec)
        keys = sorted(self._by_key, key=len, reverse=True)
        self.pattern = "|".join(re.escape(key).replace("_", "[-_]") for key in keys)

    def match(self, spelling: str, section: str | None) -> Spec | None:
        """The knob that a key means inside a section, or outside any."""
        key = normalize(spelling)
        specs = self._by_key.get(key, [])
        for spec in specs:
            if section and spec.section == section:
                return spec
        # In an engine's config object, that engine's other knobs are other things.
        owners = {e.name for e in _ALL if e.sections.get(section or "")}
        specs = [spec for spec in specs if spec.engine not in owners]
        return next((s for s in specs if not s.needs_section or key in s.aliases), None)

    def named(self, spelling: str) -> Spec | None:
        """The knob that a person means: `max_batch_size`, `--max-num-seqs`, `KvCacheConfig.x`."""
        parent, _, key = normalize(spelling).rpartition(".")
        exact = next((spec for spec in self.specs if spec.name == normalize(spelling)), None)
        return exact or self.match(key, section_of(parent)) or self.of_variable(key)

    def of_variable(self, name: str) -> Spec | None:
        """The knob that a variable means. One declared in capitals is that constant alone."""
        return self._by_name.get(name) or self._by_name.get(name.lower().strip("_"))


def section_of(name: str) -> str | None:
    """The section that a key or a class stands for."""
    flat = normalize(name).replace("_", "").lower()
    return next((key for key in SECTIONS if flat.endswith(key.replace("_", ""))), None)


def _declare(knob: DeclaredKnob, name: str, known: Spec | None) -> Spec:
    if isinstance(knob.default, bool):
        switch = Spec(name, "switch", knob.default, saving=not knob.default, by_name=True)
        return replace(known or switch, declared=True, insertable=True)
    role = knob.role or (known.role if known else _infer_role(name, knob.default))
    base = known or Spec(name, role, minimum=0.05 if role == "fraction" else 1)
    if not known or known.by_name:
        base = replace(base, engine=None, by_name=knob.env is None, insertable=True)
    return replace(
        base,
        role=role,
        default=base.default if knob.default is None else knob.default,
        minimum=base.minimum if knob.min is None else knob.min,
        is_env=knob.env is not None,
        declared=True,
        hint=None,
    )


def _infer_role(name: str, default: Number | None) -> Role:
    words = set(name.lower().split("_"))
    if isinstance(default, float) and 0 < default <= 1:
        return "fraction"
    if default is None and words & {"fraction", "frac", "utilization"}:
        return "fraction"
    if words & {"batch", "bs", "batchsize", "microbatch"}:
        return "graph_batch" if words & {"graph", "cudagraph"} else "batch"
    return "length" if words & {"len", "length", "seqlen"} else "limit"
