"""A mount namespace that covers each secret, and puts a layer over each environment."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from oomedic_probe import installs
from oomedic_probe.isolation.kernel import call, give_up_prying
from oomedic_probe.isolation.plan import Plan

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 0x1000, 0x4000, 0x80000
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def enter(plan: Plan) -> None:
    user, group = os.getuid(), os.getgid()
    # Root stays out of a user namespace, in which other users' files would be closed to it.
    call("make the namespace", "unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # As a slave it still gets what the machine mounts later, such as a network share of models.
    _mount("none", Path("/"), _RECURSIVE | _SLAVE)
    layered = [str(folder) for folder in plan.environments if _protect(folder, plan, user)]
    os.environ[installs.LAYERED] = os.pathsep.join(layered)
    kept = {path: os.open(path, os.O_PATH) for path in (*plan.shown, *plan.read_only)}
    for path in plan.hidden:
        if path.is_dir():
            _cover(path)
        else:
            _mount(os.devnull, path, _BIND)
    for path, descriptor in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        _bind(f"/proc/self/fd/{descriptor}", path, read_only=path in plan.read_only)
    # The folder in which this process stands would lead back under the mounts.
    os.chdir("/")
    give_up_prying()


def _cover(folder: Path) -> None:
    """Leaves only the folder's links to other folders, such as a model cache on a larger disk."""
    entries = (entry for entry in folder.iterdir() if entry.is_symlink())
    links = {link: link.resolve() for link in entries if os.path.isdir(link)}  # noqa: PTH112
    _mount("tmpfs", folder, kind="tmpfs", options="mode=700")
    for link, target in links.items():
        link.symlink_to(target)


def _protect(environment: Path, plan: Plan, user: int) -> bool:
    """Returns whether what is written to the environment now goes to a layer over it."""
    assert plan.installs
    built = plan.installs / "layers" / hashlib.sha256(bytes(environment)).hexdigest()[:12]
    built.mkdir(parents=True, exist_ok=True)
    own = Path(tempfile.mkdtemp(dir=plan.scratch))
    top, below = (built, [environment]) if plan.installing else (own / "top", [built, environment])
    for folder in (top, own / "work"):
        folder.mkdir(exist_ok=True)
    # By descriptor, because the options have no room for a comma or a colon in a path.
    upper, work, *lower = (
        f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (top, own / "work", *below)
    )
    options = f"upperdir={upper},workdir={work},lowerdir={':'.join(lower)}"
    with contextlib.suppress(OSError):
        _mount("overlay", environment, kind="overlay", options=options + ",userxattr" * bool(user))
        return True
    if plan.installing:
        _bind(str(environment), environment, read_only=True)
    return False


def _bind(source: str, target: Path, *, read_only: bool) -> None:
    _mount(source, target, _BIND | _RECURSIVE)
    if read_only:
        _mount(
            "none", target, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(target).f_flag & _KEPT_FLAGS
        )


def _mount(source: str, target: Path, flags: int = 0, kind: str = "", options: str = "") -> None:
    words = (os.fsencode(source), bytes(target), kind.encode(), flags, options.encode())
    call(f"mount on {target}", "mount", *words)
