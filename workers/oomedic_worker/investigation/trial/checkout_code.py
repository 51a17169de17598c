"""What it takes for the checkout's own, current code to be what runs."""

import contextlib
import os
import sys
from pathlib import Path

_SOURCE_ROOTS = (".", "src", "python", "lib")
_NOT_A_PRODUCT = {"setup", "conftest", "test", "tests", "docs", "examples", "scripts", "tools"}


def importable_names(checkout: Path) -> dict[str, str]:
    """The top-level packages and modules that an installation of this repository would hold."""
    names: dict[str, str] = {}
    for root in _SOURCE_ROOTS:
        if root != "." and (checkout / root / "__init__.py").exists():
            continue
        packages = [path.parent for path in (checkout / root).glob("*/__init__.py")]
        for path in [*packages, *(checkout / root).glob("*.py")]:
            if path.stem not in _NOT_A_PRODUCT and path.stem not in sys.stdlib_module_names:
                names.setdefault(path.stem, path.relative_to(checkout).as_posix())
    return names


def remove_stale_bytecode(checkout: Path) -> None:
    """Python trusts a .pyc whose source has the same size and second: 0.9 -> 0.8 has both."""
    for folder, folders, files in os.walk(checkout):
        folders[:] = [name for name in folders if name not in (".git", "site-packages")]
        if not folder.endswith("/__pycache__"):
            continue
        for name in files:
            compiled = Path(folder, name)
            source = compiled.parent.with_name(f"{name.partition('.')[0]}.py")
            with contextlib.suppress(OSError):
                # Unlike the time of modification, no tool can set the time of change back.
                if source.stat().st_ctime_ns >= compiled.stat().st_mtime_ns:
                    compiled.unlink()
