"""Which of the repository's packages a trial imported from a copy of other code."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oomedic_worker.investigation.checkout import GitError, git
from oomedic_worker.investigation.meters.journals import Journal

_COMPILED = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|hip|ptx|cubin|s|rs|go|f|f90|pyx|pxd|pxi|proto|cmake|so|a)$"
    r"|(^|/)(CMakeLists\.txt|meson\.build|Cargo\.(toml|lock))$",
    re.IGNORECASE,
)


def foreign_packages(
    journals: Sequence[Journal], checkout: Path, *, prebuilt: bool
) -> tuple[str, ...]:
    """`prebuilt`: the wrapper gives each commit an environment that was built from it."""
    found = {entry["package"] for journal in journals for entry in journal.all("foreign")}
    # Equal Python sources say nothing of the kernels.
    unbuilt = {(e["package"], e["version"]) for journal in journals for e in journal.all("unbuilt")}
    for package, version in unbuilt:
        origins = ["HEAD"] if prebuilt else _commits_of(version, checkout)
        if not any(_same_kernels(origin, checkout) for origin in origins):
            found.add(package)
    return tuple(sorted(found))


def _commits_of(version: str, checkout: Path) -> Iterator[str]:
    """Yields what an installed version may name: a commit, a tag, or a source release."""
    release, _, local = version.partition("+")
    if not re.fullmatch(r"\d[\w.!-]*", release):
        return
    yield from re.findall(r"(?:^|\.)g?([0-9a-f]{7,40})(?:\.|$)", local)
    yield from (f"refs/tags/v{release}", f"refs/tags/{release}")
    with suppress(GitError):
        if f"\nVersion: {release}\n" in git(checkout, "show", "HEAD:PKG-INFO"):
            yield git(checkout, "log", "-1", "--format=%H", "--", "PKG-INFO")


def _same_kernels(commit: str, checkout: Path) -> bool:
    try:
        changed = git(checkout, "diff", "--raw", "--no-renames", commit, "--").splitlines()
    except GitError:
        return False
    # A submodule's mode is 160000, and kernels are built from such as CUTLASS.
    return not any(
        line.startswith(":160000") or _COMPILED.search(line.replace("\t", "/")) for line in changed
    )
