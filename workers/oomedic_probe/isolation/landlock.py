"""Isolation by Landlock, which works where namespaces are forbidden, as in a default container.

Landlock can only allow. So everything beside the way to a secret is allowed, entry by entry, and no
new entry can be made in a folder on that way.
"""

from __future__ import annotations

import contextlib
import os
import struct
import tempfile
from pathlib import Path

from oomedic_probe.isolation.kernel import call, give_up_prying
from oomedic_probe.isolation.plan import Plan

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE, _READ, _TRUNCATE = 1 << 1, 1 << 2, 1 << 14
# Removing, making and moving entries of every kind.
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))
# A home in which a test can make its caches, when the real one holds a secret.
_STAND_IN = ".cache/oomedic-home"


def enter(plan: Plan) -> None:
    version = call("use it", "syscall", _CREATE_RULESET, None, 0, 1)
    if version < 2:
        raise OSError("before Linux 5.19 it forbids moving a file to another folder")
    on_files = _WRITE | _READ | (_TRUNCATE if version >= 3 else 0)
    everything = on_files | _CHANGE_FOLDER
    rules = call("use it", "syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)

    def allow(path: Path, rights: int) -> None:
        # What cannot be opened now could not be used anyway. A link has its target's rights.
        with contextlib.suppress(OSError):
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                rule = struct.pack("=Qi", rights if path.is_dir() else rights & on_files, opened)
                call("add a rule", "syscall", _ADD_RULE, rules, 1, rule, 0)
            finally:
                os.close(opened)

    protected = plan.environments if plan.installing else []
    closed = {*plan.hidden, *protected}
    way = {folder for path in closed for folder in path.parents}
    room = _make_room(plan)
    open_way = (folder for folder in way if not closed.intersection([folder, *folder.parents]))
    beside = [entry for folder in open_way for entry in folder.iterdir()] if way else [Path("/")]
    for path in {*beside, *plan.shown, *room} - way - closed:
        allow(path, everything)
    for path in (*plan.read_only, *protected):
        allow(path, _READ)
    give_up_prying()
    call("apply it", "syscall", _RESTRICT_SELF, rules, 0)


def _make_room(plan: Plan) -> list[Path]:
    """Gives the command another home or temporary folder, where its own can take no new entry.

    Returns the new home, if there is one.
    """
    # With the environments even in a trial, which must have the home that its set-up had.
    way = {folder for path in (*plan.hidden, *plan.environments) for folder in path.parents}
    if Path(tempfile.gettempdir()).resolve() in way:
        os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="t", dir=plan.scratch)
    home = Path.home().resolve()
    if home not in (*way, *plan.hidden):
        return []
    _link_entries(home, home / _STAND_IN, way, set(plan.hidden))
    os.environ["HOME"] = str(home / _STAND_IN)
    return [home / _STAND_IN]


def _link_entries(real: Path, stand_in: Path, way: set[Path], hidden: set[Path]) -> None:
    stand_in.mkdir(parents=True, exist_ok=True)
    for entry in set(real.iterdir()) - hidden:
        if entry in way and not (stand_in / entry.name).is_symlink():
            _link_entries(entry, stand_in / entry.name, way, hidden)
        else:
            with contextlib.suppress(FileExistsError):
                (stand_in / entry.name).symlink_to(entry)
