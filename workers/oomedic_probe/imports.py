"""Sees to it that the checkout's code runs, and not a copy that is installed elsewhere."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oomedic_probe.session import Session

_SOURCES = (".py", ".json", ".yaml", ".yml", ".toml")
# A build writes its own version into these.
_STAMPED = ("version.py", "_version.py", "__version__.py")


def find_with_others(finder: object, name: str) -> ModuleSpec | None:
    """What the finders after this one would import."""
    finders: list[object] = list(sys.meta_path)
    for other in finders[finders.index(finder) + 1 :]:
        spec: ModuleSpec | None = getattr(other, "find_spec", lambda *_: None)(name, None)
        if spec:
            return spec
    return None


class CheckoutFinder:
    def __init__(self, checkout: str, packages: dict[str, str], session: Session) -> None:
        """`packages` maps each importable name to its folder or file in the checkout."""
        self._checkout = Path(checkout).resolve()
        self._packages = packages
        self._session = session

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name in self._packages:
            with self._session.journal.attempt(f"tell where {name} is imported from"):
                return self._find(name, self._packages[name])
        return None

    def _find(self, name: str, relative: str) -> ModuleSpec | None:
        ours, spec = self._checkout / relative, find_with_others(self, name)
        installed = _place(spec)
        if installed == ours and ours.is_dir():
            # CI tests a wheel with the sources out of the way, as they do not work unbuilt.
            elsewhere = [path for path in sys.path if Path(path).resolve() != ours.parent]
            spec = importlib.machinery.PathFinder.find_spec(name, elsewhere)
            installed = _place(spec)
            if not (installed and _compiled_files(installed)) or _compiled_files(ours):
                return None
        if not installed or installed == ours or installed.name != ours.name:
            return None
        root = str(installed)[: -len(relative)] if installed.match(relative) else None
        # Compiled code is built for its own sources, and the checkout does not have it.
        compiled = _compiled_files(installed)
        if root is not None and Path(root, ".git").exists() and not compiled:
            if ours.is_file():
                return importlib.util.spec_from_file_location(name, ours)
            # The second place supplies what a build generated, such as _version.py.
            return importlib.util.spec_from_file_location(
                name, ours / "__init__.py", submodule_search_locations=[str(ours), str(installed)]
            )
        if _differs(ours, installed):
            self._session.journal.write("foreign", package=name)
        elif compiled and not self._is_our_build(installed, compiled):
            self._session.journal.write("unbuilt", package=name, version=_version(installed))
        return spec

    def _is_our_build(self, installed: Path, compiled: list[Path]) -> bool:
        began = self._session.orders["built"]
        if began is None or self._checkout in installed.parents:
            return began is not None
        # A file's clock is coarser than the worker's.
        return bool(max(path.stat().st_ctime for path in compiled) >= began - 0.02)


def _place(spec: ModuleSpec | None) -> Path | None:
    """Returns the package's folder, or the module's file."""
    if not spec or not spec.origin or not spec.has_location:
        return None
    origin = Path(spec.origin).resolve()
    return origin.parent if spec.submodule_search_locations else origin


def _compiled_files(package: Path) -> list[Path]:
    return [path for path in package.rglob("*.so") if path.exists()]


def _version(installed: Path) -> str:
    for record in installed.parent.glob("*.dist-info"):
        name, _, version = record.stem.partition("-")
        if name.lower() == installed.name.lower():
            return version
    return ""


def _differs(ours: Path, installed: Path) -> bool:
    """Whether a file that both have is not the same. A wheel may well leave files out."""
    for source in [ours] if ours.is_file() else ours.rglob("*"):
        copy = installed / source.relative_to(ours)
        if (
            source.suffix in _SOURCES
            and source.name not in _STAMPED
            and copy.is_file()
            and copy.read_bytes() != source.read_bytes()
        ):
            return True
    return False
