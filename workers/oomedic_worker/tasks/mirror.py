"""One bare mirror of each repository on this machine. The token is never written into it."""

import logging
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from oomedic.errors import InputError
from oomedic_service.context import Context
from oomedic_service.queue.work import Later
from oomedic_service.settings import Settings
from oomedic_worker.investigation.checkout import MIRRORED_TAGS, GitError, git, resolve
from oomedic_worker.locks import Held, locked

log = logging.getLogger(__name__)

_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", f"+refs/tags/*:{MIRRORED_TAGS}/*")
_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(r"refs/[^\s:*^~?\[\\]+")
_OUTAGE = re.compile(
    r"returned error: (5\d\d|429)|RPC failed; HTTP (5\d\d|429)|Empty reply|Connection reset"
    r"|Operation too slow|early EOF"
)
# A stalled transfer fails instead of hanging, and no clean-up outlives the lock.
_CONFIG = {
    "http.lowSpeedLimit": "1000",
    "http.lowSpeedTime": "120",
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
}


@contextmanager
def mirror(
    context: Context, full_name: str, refs: Iterable[str] = (), commits: Iterable[str] = ()
) -> Iterator[Path]:
    """Fetches every branch and tag, and those `refs` and `commits` that the server still has."""
    access = context.github.repository(full_name).git_access()
    path = _folder(context.settings) / f"{full_name.lower().replace('/', '+')}.git"
    with locked(path.with_suffix(".use"), shared=True):
        try:
            with locked(path.with_suffix(".fetch"), wait_seconds=30):
                path.with_suffix(".use").touch()
                _update(path, access.url, access.env, refs, commits)
        except Held:
            raise Later(15, f"another worker is fetching {full_name}") from None
        except GitError as error:
            # An outage must not use up the attempts of work that hours of trials have led to.
            if _OUTAGE.search(str(error)):
                raise Later(3 * context.settings.retry_seconds, str(error)) from None
            raise
        yield path


def has_commit(path: Path, revision: str) -> bool:
    try:
        return bool(resolve(path, revision))
    except InputError:
        return False


def remove_unused_mirrors(settings: Settings) -> None:
    oldest = time.time() - settings.keep_mirrors_days * 86_400
    for path in _folder(settings).glob("*.git"):
        use = path.with_suffix(".use")
        with suppress(Held), locked(use, wait_seconds=0):
            if use.stat().st_mtime < oldest:
                shutil.rmtree(path, ignore_errors=True)


def _folder(settings: Settings) -> Path:
    return settings.home / "mirrors"


def _update(
    path: Path, url: str, env: Mapping[str, str], refs: Iterable[str], commits: Iterable[str]
) -> None:
    def fetch(*wanted: str) -> None:
        git(path, "fetch", "--quiet", "--no-tags", "--prune", "--", url, *wanted, env=env)

    _repair(path)
    try:
        fetch(*_BRANCHES_AND_TAGS)
    except GitError as error:
        if not re.search("corrupt|bad object|is empty|not a git repository", str(error)):
            raise
        log.warning("the mirror is damaged, and is made again: %s", error)
        shutil.rmtree(path)
        _repair(path)
        fetch(*_BRANCHES_AND_TAGS)
    # Submodules and files in Git LFS are found from here.
    git(path, "config", "remote.origin.url", url)
    for ref in filter(_REF.fullmatch, refs):
        with _if_still_there():
            fetch(f"+{ref}:{ref}")
    for commit in filter(_SHA.fullmatch, commits):
        if not has_commit(path, commit):
            with _if_still_there():
                fetch(f"{commit}:refs/oomedic/{commit}")


@contextmanager
def _if_still_there() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        if not re.search("couldn't find remote ref|not our ref|unadvertised object", str(error)):
            raise


def _repair(path: Path) -> None:
    """Makes the mirror, or clears what a killed git left in it."""
    path.mkdir(exist_ok=True)
    for stale in (*path.glob("*.lock"), *path.glob("refs/**/*.lock")):
        stale.unlink(missing_ok=True)
    if not (path / "ready").exists():
        git(path, "init", "--quiet", "--bare", "--template=")
        for key, value in _CONFIG.items():
            git(path, "config", key, value)
        (path / "ready").touch()
