"""The engines that oomedic knows. Each public module here is one, and defines `ENGINE`."""

import importlib
import pkgutil
import re
from collections import Counter
from collections.abc import Iterable

from oomedic.engines._engine import Engine, Failure, Line, Marker, Number, Role, Share, Spec

__all__ = [
    "ENGINES",
    "Engine",
    "Failure",
    "Line",
    "Marker",
    "Number",
    "Role",
    "Share",
    "Spec",
    "detect_engine",
    "is_serving",
    "likeliest_engine",
    "trial_environment",
]


def _discover() -> dict[str, Engine]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    found = [importlib.import_module(f"{__name__}.{name}").ENGINE for name in names]
    return {engine.name: engine for engine in sorted(found, key=lambda engine: engine.layer)}


# By name: the serving engines, then the libraries that they are built on.
ENGINES = _discover()
_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)


def is_serving(name: str | None) -> bool:
    """Returns whether the name is a serving engine's, and not a library's such as PyTorch."""
    return name in ENGINES and ENGINES[name].layer == 0


def detect_engine(text: str) -> str | None:
    """Returns the engine that a Python file imports."""
    imported = set(_IMPORT.findall(text))
    return next((e.name for e in ENGINES.values() if imported.intersection(e.packages)), None)


def likeliest_engine(texts: Iterable[str]) -> str | None:
    """Returns the engine that most of these Python files use. Any engine outranks its libraries."""
    # A test that only starts a server imports no engine, and still names its fraction.
    fractions = {
        spelling: spec.engine
        for engine in ENGINES.values()
        for spec in engine.knobs
        if spec.share_of in ("free", "total")
        for spelling in (spec.key, spec.key.replace("_", "-"))
    }
    votes: Counter[str] = Counter()
    for text in texts:
        named = (engine for spelling, engine in fractions.items() if spelling in text)
        votes.update(filter(None, (detect_engine(text), *named)))
    return min(votes, key=lambda name: (ENGINES[name].layer, -votes[name]), default=None)


def trial_environment() -> dict[str, str]:
    """Returns the variables that make every engine print its memory."""
    return {name: value for e in ENGINES.values() for name, value in e.environment.items()}
