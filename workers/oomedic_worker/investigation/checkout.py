"""git: reading a repository, and private copies of its commits."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from oomedic.errors import InputError, OomedicError

# Where a mirror keeps tags, so that none is taken for the branch of the same name.
MIRRORED_TAGS = "refs/oomedic/tags"
_TIMEOUT_SECONDS = 1800
# The first to take its configuration, and so a token, from variables.
_OLDEST = (2, 31)
# Set inside a git hook, these would turn every command onto the hook's repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(OomedicError):
    pass


def git(repository: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """Returns git's output as text, without its last line break."""
    return git_bytes(repository, *arguments, env=env).decode(errors="replace").removesuffix("\n")


def git_bytes(
    repository: Path, *arguments: str, env: Mapping[str, str] | None = None, given: bytes = b""
) -> bytes:
    """Runs git in a checkout or a bare repository, with no hook and no prompt."""
    options = ["-C", str(repository), "-c", f"core.hooksPath={os.devnull}"]
    options += ["-c", "core.fsmonitor="]
    if all(os.access(repository / name, os.F_OK) for name in ("HEAD", "objects", "refs")):
        # Under safe.bareRepository=explicit, git uses a bare repository only if told so.
        options.append("--git-dir=.")
    done = _run([*options, *arguments], env or {}, given)
    if done.returncode:
        require_git()
        command = next(word for word in arguments if word[:1] != "-" and "=" not in word)
        words = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git {command} failed: {words}")
    return done.stdout


def require_git() -> str:
    """Returns git's version. Raises if git is missing, or too old."""
    version = re.search(r"(\d+)\.(\d+)\S*", _run(["--version"], {}, b"").stdout.decode())
    if version is None or (int(version[1]), int(version[2])) < _OLDEST:
        found = version[0] if version else "of no known version"
        raise OomedicError(f"git is {found}; oomedic needs {_OLDEST[0]}.{_OLDEST[1]} or later")
    return version[0]


def _run(
    arguments: list[str], env: Mapping[str, str], given: bytes
) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    try:
        return subprocess.run(
            ["git", *arguments],
            # In English, because errors are told apart by their words.
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **env},
            input=given,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise OomedicError("git is not installed, or not on PATH") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git took over {_TIMEOUT_SECONDS} s") from None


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


def git_folder(repository: Path) -> Path:
    """Returns the folder that has the repository's objects and refs."""
    return repository / git(repository, "rev-parse", "--git-common-dir")


def copy_commit(repository: Path, commit: str, target: Path) -> None:
    """Checks a commit out with no remote and no credentials, borrowing the repository's objects."""
    sha, store = resolve(repository, commit), git_folder(repository)
    if any(store.glob("objects/pack/*.promisor")):
        # A partial clone fetches, all at once, the files that a diff has to read.
        nothing = git(repository, "hash-object", "-t", "tree", os.devnull)
        git(repository, "diff-tree", "-r", "--shortstat", nothing, sha)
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
    # `git checkout` would exit with 0 though it could not read a file.
    git(target, "read-tree", "--reset", "-u", sha)
    git(target, "update-ref", "--no-deref", "HEAD", sha)
    listing = ("for-each-ref", "--format=update %(refname) %(objectname)")
    listed = git_bytes(repository, *listing, "refs/tags", MIRRORED_TAGS)
    if tags := set(listed.replace(MIRRORED_TAGS.encode(), b"refs/tags").splitlines(keepends=True)):
        # Only a build's version depends on them, so a broken tag does not cost the copy.
        with suppress(GitError):
            git_bytes(target, "update-ref", "--stdin", given=b"".join(tags))


def copy_history(copy: Path) -> None:
    """Gives a copy what `git describe` and `git status` read, since a container cannot borrow."""
    listing = ("rev-list", "--objects", "--no-object-names")
    objects = git_bytes(copy, *listing, "--filter=tree:0", "HEAD", "--tags")
    objects += git_bytes(copy, *listing, "--filter=blob:none", "--no-walk", "HEAD")
    git_bytes(
        copy, "pack-objects", "--quiet", "--window=0", ".git/objects/pack/pack", given=objects
    )


@contextmanager
def checked_out(repository: Path, commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="oomedic-", ignore_cleanup_errors=True) as folder:
        copy_commit(repository, commit, Path(folder) / "checkout")
        yield Path(folder) / "checkout"
