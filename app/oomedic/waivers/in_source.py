"""Waivers in a test's source: skips and expected failures that name an OOM or a bug."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial

from oomedic.config import Config
from oomedic.knobs.skips import Skip, remove_skip, replace_skip, skips_of, skips_under
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers.hardware import backends_in, gpus_in
from oomedic.waivers.reason import bug_link, may_name_one, names_any_bug, names_bug, names_oom
from oomedic.waivers.scope import Scope, kept_for
from oomedic.waivers.waiver import KeptWaiver, Lifted, Waiver

# A condition on these is a hardware floor, even if its reason speaks of an OOM.
_FLOOR = re.compile(r"(?i)mem|vram|device_count|gpu_count|num_gpus|world_size")
_PROBE = '__import__("oomedic_probe.skips").skips'
_MAX_SKIPS = 100


def list_skips(tree: Tree, config: Config, warn: Callable[[str], None]) -> list[Waiver]:
    def wanted(skip: Skip) -> bool:
        return names_any_bug(skip.reason) or _is_for_oom(skip)

    # TensorRT-LLM's unit tests lie beside the root of its integration tests.
    top = config.tests.root.removesuffix("/integration/defs")
    skips = skips_under(tree, config, top, wanted, may_name_one, warn)
    found = (_waiver(skip, test) for skip in skips for test in skip.tests or [skip.owner])
    return sorted(dict.fromkeys(found), key=lambda waiver: (waiver.path, waiver.line))


def lift_skips(tree: Tree, config: Config, test: NodeId, scope: Scope) -> Lifted:
    def going() -> list[Skip]:
        skips = _concerned(tree, config, test, scope.bugs)
        return [skip for skip in skips if not _why_kept(skip, test, scope)]

    kept = [_why_kept(skip, test, scope) for skip in _concerned(tree, config, test, scope.bugs)]
    removed = _edit_each(going, partial(remove_skip, tree)) if not all(kept) else []
    freed = (other for skip in removed for other in skip.tests if not test.covers(other))
    return Lifted(
        removed=tuple(_own_waiver(skip, test) for skip in removed),
        kept=tuple(filter(None, kept)),
        also_unwaived=tuple(dict.fromkeys(freed)),
    )


def disarm_skips(tree: Tree, config: Config, test: NodeId, bugs: Sequence[str]) -> None:
    """For a trial: no skip stops the test, and a conditional one reports whether it would have."""

    def disarm(skip: Skip) -> None:
        if skip.form == "handler":
            replace_skip(tree, skip, "raise")
        elif not _is_conditional(skip):
            remove_skip(tree, skip)
        elif skip.form == "call":
            replace_skip(tree, skip, f'{_PROBE}.held("{_key(skip)}")')
        else:
            replace_skip(tree, skip, f'{_PROBE}.watch("{_key(skip)}", {skip.site.code})')

    _edit_each(lambda: _concerned(tree, config, test, bugs), disarm)


def _edit_each(find: Callable[[], list[Skip]], edit: Callable[[Skip], None]) -> list[Skip]:
    """Edits one at a time, since each edit moves the others. Returns them as they first were."""
    first = remaining = find()
    for _ in range(_MAX_SKIPS):
        if not remaining:
            break
        edit(remaining[0])
        remaining = find()
    return first


def _concerned(tree: Tree, config: Config, test: NodeId, bugs: Sequence[str]) -> list[Skip]:
    return skips_of(tree, config, test, lambda it: names_bug(it.reason, bugs) or _is_for_oom(it))


def _is_for_oom(skip: Skip) -> bool:
    is_floor = _is_conditional(skip) and _FLOOR.search(skip.condition)
    return (names_oom(skip.reason) or "MemoryError" in skip.raises) and not is_floor


def _is_conditional(skip: Skip) -> bool:
    """Whether the test's own process decides if the skip holds."""
    return bool(skip.condition) and skip.form in ("marker", "call")


def _key(skip: Skip) -> str:
    """Names a conditional skip in a trial's record, at any commit and line."""
    return hashlib.sha256(ascii((skip.condition, skip.text)).encode()).hexdigest()[:12]


def _why_kept(skip: Skip, test: NodeId, scope: Scope) -> KeptWaiver | None:
    waiver = _own_waiver(skip, test)
    was_watched = _is_conditional(skip) and scope.held is not None
    held = was_watched and _key(skip) in (scope.held or ())
    if skip.form == "handler":
        return KeptWaiver(
            waiver=waiver, why="it only catches the error, and stops no run that fits"
        )
    if was_watched and not held:
        return KeptWaiver(waiver=waiver, why="its condition was false in every trial")
    if others := _unverified_hardware(skip, scope.platforms, held):
        why = f"{' and '.join(others)} was not verified"
        return KeptWaiver(waiver=waiver, why=why, still_applies=held)
    if skip.extent:
        return KeptWaiver(waiver=waiver, why=f"it covers {skip.extent}", still_applies=True)
    return kept_for(scope.unverified, waiver)


def _unverified_hardware(skip: Skip, platforms: Sequence[str], held: bool) -> list[str]:
    """A condition that names its hardware scopes a skip to it, as `full:` does a listed waiver."""
    if not skip.condition:
        return []
    verified = " ".join(platforms).upper()
    gpus = gpus_in(f"{skip.condition.upper()} {skip.reason}") if gpus_in(verified) else []
    backends = backends_in(skip.condition)
    if skip.form == "registration":
        backends = [_backend(skip)]
    elif held and " or " not in skip.condition:
        # It held here, so the backend that it names is this one, whatever the platform is called.
        backends = []
    here = {*gpus_in(verified), *(backends_in(verified) or ["cuda"])}
    return [name for name in (*backends, *gpus) if name not in here]


def _backend(registration: Skip) -> str:
    return registration.condition.split("_")[1]


def _own_waiver(skip: Skip, test: NodeId) -> Waiver:
    if skip.tests and test.parameters is not None:
        return _waiver(skip, str(test))
    return _waiver(skip, skip.tests[0] if len(skip.tests) == 1 else skip.owner)


def _waiver(skip: Skip, test: str) -> Waiver:
    backends = [_backend(skip)] if skip.form == "registration" else backends_in(skip.condition)
    is_scoped = len(backends) == 1 and backends != ["cuda"] and " or " not in skip.condition
    return Waiver(
        test=test,
        path=skip.site.path,
        line=skip.site.line,
        text=skip.text,
        marker=skip.marker,
        platform=backends[0] if is_scoped else None,
        reason=skip.reason or None,
        bug_url=bug_link(skip.reason),
    )
