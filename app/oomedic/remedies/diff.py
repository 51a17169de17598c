"""The remedy that changes code: a fix, said as a diff."""

import posixpath
import re
from collections.abc import Sequence

from oomedic.errors import InputError
from oomedic.knobs.knob import Change
from oomedic.patches import apply_patch, parse_patch
from oomedic.records.remedy import Remedy
from oomedic.remedies.target import Allowance, Target
from oomedic.tree import Tree

MAX_BYTES = 64 * 1024
MAX_FILES = 20
# CI's definitions, and what tells git or oomedic how to treat the repository.
_PROTECTED = re.compile(
    r"(^|/)(\.github|\.buildkite|\.circleci|\.gitlab|\.ci|ci|jenkins|\.azure-pipelines)/"
    r"|(^|/)(jenkinsfile[^/]*|[^/]*\.(groovy|jenkinsfile)|\.gitlab-ci\.yml|azure-pipelines\.ya?ml"
    r"|buildkite\.ya?ml|\.oomedic\.toml|\.git[a-z]*|codeowners|\.pre-commit-config\.yaml)$",
    re.IGNORECASE,
)
_ONLY_PYTEST_READS = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")


def apply(remedy: Remedy, target: Target) -> Sequence[Change]:
    if remedy.diff:
        apply_patch(target.tree, remedy.diff.patch.encode())
    return ()


def merge(remedies: Sequence[Remedy]) -> dict[str, object]:
    return {"diff": next((remedy.diff for remedy in remedies if remedy.diff), None)}


def vet(remedy: Remedy, target: Target, allowance: Allowance) -> None:
    if remedy.diff is None:
        return
    patch = remedy.diff.patch.encode()
    if len(patch) > MAX_BYTES:
        raise InputError(f"its diff is over the limit of {MAX_BYTES >> 10} KiB")
    # A scratch tree follows links, so it names the files that would really change.
    changed = Tree(target.tree.root)
    apply_patch(changed, patch)
    paths = [*changed.edits, *changed.deleted]
    if len(paths) > MAX_FILES:
        raise InputError(f"its diff changes more than {MAX_FILES} files")
    for path in paths:
        if _PROTECTED.search(path):
            raise InputError(f"its diff changes {path}, which defines how CI or oomedic runs")


def describe(remedy: Remedy) -> str | None:
    return (remedy.diff.summary or remedy.diff.origin) if remedy.diff else None


def needs_rebuild(remedy: Remedy) -> bool:
    """Even Python needs one, where the set-up command installs a copy."""
    files = parse_patch(remedy.diff.patch.encode()) if remedy.diff else []
    return not all(_ONLY_PYTEST_READS.fullmatch(posixpath.basename(file.path)) for file in files)
