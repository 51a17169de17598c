"""What an engine's file can say. Only a name and its packages are required."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Number = int | float
# fraction: sizes the KV pool.  batch, length: the workload, which is cut last.
# graph_batch: follows the batch.  limit: any other cap, which costs no coverage.
# switch: gives up a feature for its memory.  related: only read or moved for a constraint.
Role = Literal["fraction", "batch", "length", "graph_batch", "limit", "switch", "related"]
# What a fraction is a share of. "cap" limits the process and sizes no pool.
Share = Literal["free", "total", "cap"]
# Takes the values that a test will run with, by name, and returns those that must go down.
Constraint = Callable[[Mapping[str, Number]], Mapping[str, Number]]


@dataclass(frozen=True)
class Older:
    """How a knob differed before a release."""

    release: str
    # A word that the engine's `argument_files` have had since that release.
    word: str
    keyword: str | None = None
    flag: str | None = None
    default: Number | None = None


@dataclass(frozen=True)
class Spec:
    """A knob that an engine has."""

    # The keyword. `section.keyword` if it means this knob only inside that section.
    name: str
    role: Role
    # True or False for a setting that is on or off, whose flag takes no value.
    default: Number | None = None
    minimum: Number | None = 1
    share_of: Share | None = None
    # Other spellings, as keywords or flags.
    aliases: tuple[str, ...] = ()
    # The engine's argument that holds this knob's config object.
    section: str | None = None
    # The keyword to insert, if it is not the name's, and the flag for a server's command line.
    keyword: str | None = None
    flag: str | None = None
    is_env: bool = False
    # Whether any variable or parameter of this name is the knob.
    by_name: bool = False
    # Whether the name is common outside its engine, and so says nothing about the engine.
    generic: bool = False
    # Whether a search may insert it where the test does not set it.
    insertable: bool = True
    # A regular expression. While absent, the knob is worth a trial only if the OOM matches it.
    hint: str | None = None
    # The knob that this one must never exceed.
    at_most: str | None = None
    # For a switch: the value that saves memory.
    saving: Number | None = None
    # A regular expression for the config classes that take it, as do their subclasses.
    taken_by: str | None = None
    older: Older | None = None
    # Whether another engine has a knob of this name, which is meant where nothing tells.
    namesake: bool = False
    # `Engine` fills in its own name. A knob that only the repository declares has none.
    engine: str | None = None
    declared: bool = False

    @property
    def key(self) -> str:
        return self.keyword or self.name.rpartition(".")[2]

    @property
    def is_boolean(self) -> bool:
        return isinstance(self.default, bool)

    @property
    def takes_zero(self) -> bool:
        """Elsewhere, zero means that the engine decides."""
        return self.is_boolean or self.role == "switch"

    @property
    def needs_section(self) -> bool:
        return "." in self.name


@dataclass(frozen=True)
class Server:
    """A test helper that starts a server, with the keyword and position of the server's flags."""

    name: str
    keyword: str
    position: int
    # Whether other projects have a helper of this name too.
    generic: bool = False


@dataclass(frozen=True)
class Marker:
    """A mark that skips a test on a device with too little memory."""

    name: str
    unit: Literal["MiB", "GiB", "GB"]
    # For a function of the test code, and no `pytest.mark`: the keyword that takes the size.
    keyword: str | None = None
    # Decorators that do the same.
    aliases: tuple[str, ...] = ()
    # How a test learns its device's size in bytes: the module to import from, and the call.
    device_size: tuple[str, str] | None = None


@dataclass(frozen=True)
class Line:
    """A line that an engine prints about its memory as it starts.

    `<<name>>` in the pattern stands for a number: a knob's value, or a figure that
    `oomedic.memory.engine_lines` lists. Sizes are in GiB unless a group `unit` takes another.
    """

    # Words of the line, by which nearly all other lines are passed over.
    cue: str
    pattern: str = ""
    # The engine prints it before it loads a model.
    opens: bool = False
    # The line lists settings as `name=value` or as a dict.
    lists_settings: bool = False
    # From this line on, the pool is only planned until the engine has printed its tokens.
    awaits_tokens: bool = False

    def read(self, text: str) -> dict[str, str] | None:
        if self.cue not in text:
            return None
        pattern = re.sub(r"<<(\w+)>>", r"(?P<\1>-?\\d[\\d,]{0,18}(?:\\.\\d+)?)", self.pattern)
        found = re.search(pattern, text)
        return found.groupdict() if found else None


@dataclass(frozen=True)
class Failure:
    """An engine's own wordings of an OOM, written as in `oomedic/logs/rules.toml`."""

    name: str
    kind: Literal["device", "host", "starved"]
    says: tuple[str, ...]
    # Something else that the line must hold.
    also: str = ""


@dataclass(frozen=True)
class Engine:
    name: str
    # What a test imports, and the folders of the engine's own frames.
    packages: tuple[str, ...]
    # 0 for a serving engine, more for the libraries that engines are built on. Of several that a
    # test imports, the lowest is its engine.
    layer: int = 0

    knobs: tuple[Spec, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    # The files of its package that define its arguments, as globs.
    argument_files: tuple[str, ...] = ()
    # For each argument that takes a config object, the class as an import spells it; "" for a dict.
    sections: Mapping[str, str] = field(default_factory=dict)
    # A regular expression for arguments and classes whose like-named keys are no knobs.
    foreign_sections: str | None = None
    # A regular expression for the calls that start the engine from keywords.
    launchers: str | None = None
    # Keywords that show any other call to start it too.
    launch_keywords: tuple[str, ...] = ()
    servers: tuple[Server, ...] = ()
    # A regular expression for the command lines that start it.
    program: str | None = None
    # Keys that show a dict or a YAML file to be its config, though they are no knobs.
    config_keys: tuple[str, ...] = ()
    # What its tests call to learn the GPU's architecture. Each takes major * 10 + minor, then the
    # call's own arguments.
    architecture: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    marker: Marker | None = None

    lines: tuple[Line, ...] = ()
    # Figures that one process prints for each of its models, pools or kinds of graph.
    adds_up: tuple[str, ...] = ()
    # Whether it builds a small pool to profile with, and its real one after the `peak` figure.
    profiles_with_pool: bool = False
    failures: tuple[Failure, ...] = ()

    # `file:function`, with `*` for any text. What is allocated under such a frame is the pool,
    # or a cache that grows by design.
    pool_frames: tuple[str, ...] = ()
    cache_frames: tuple[str, ...] = ()
    # How the names of its variables start, before the first underscore.
    variable_prefixes: tuple[str, ...] = ()
    # Variables that make it print its memory in a trial.
    environment: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        owned = tuple(replace(spec, engine=self.name) for spec in self.knobs)
        object.__setattr__(self, "knobs", owned)
