"""git: reading a repository, and private copies of its commits."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from oomedic.errors import InputError, OomedicError

_TIMEOUT_SECONDS = 1800
# Set inside a git hook, these would turn every command onto the hook's repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(OomedicError):
    pass


def git(repository: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    try:
        done = subprocess.run(
            ["git", "-C", str(repository), "-c", f"core.hooksPath={os.devnull}", *arguments],
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise OomedicError("git is not installed, or not on PATH") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took over {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        words = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git {arguments[0]} failed: {words}")
    return done.stdout.decode(errors="replace").removesuffix("\n")


def top_level(folder: Path) -> Path:
    """The root of the checkout that holds this folder."""
    if not folder.is_dir():
        raise InputError(f"no such repository: {folder}")
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        raise InputError(f"{folder} is not a git checkout ({error})") from None


def resolve(repository: Path, revision: str) -> str:
    """The full SHA of a commit."""
    try:
        return git(
            repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    except (GitError, ValueError):
        raise InputError(f"{revision!r} is no commit in {repository}") from None


def is_ancestor(repository: Path, older: str, newer: str) -> bool:
    try:
        return git(repository, "merge-base", older, newer) == older
    except GitError:
        return False


def copy_commit(repository: Path, commit: str, target: Path) -> None:
    """Checks a commit out with no remote and no credentials, borrowing the repository's objects."""
    sha = resolve(repository, commit)
    store = repository / git(repository, "rev-parse", "--git-common-dir")
    target.mkdir(parents=True, exist_ok=True)
    hashing = git(repository, "rev-parse", "--show-object-format")
    git(target, "init", "--quiet", "--template=", f"--object-format={hashing}")
    (target / ".git/objects/info").mkdir(exist_ok=True)
    (target / ".git/objects/info/alternates").write_bytes(
        bytes(store.resolve() / "objects") + b"\n"
    )
    if (store / "shallow").exists():
        shutil.copyfile(store / "shallow", target / ".git/shallow")
    # A patch must hold the committed bytes, so nothing may convert them on the way out.
    (target / ".git/info").mkdir(exist_ok=True)
    (target / ".git/info/attributes").write_text("* -text -ident -filter -working-tree-encoding\n")
    git(target, "checkout", "--quiet", "--detach", sha)


@contextmanager
def checked_out(repository: Path, commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="oomedic-", ignore_cleanup_errors=True) as folder:
        copy_commit(repository, commit, Path(folder) / "checkout")
        yield Path(folder) / "checkout"
