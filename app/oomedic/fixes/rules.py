"""What no fix may do, whoever wrote it. These rules need no trial."""

import ast

from oomedic.diagnosis.workload import cheat_in, content_of, restore_workload
from oomedic.errors import InputError
from oomedic.knobs import find_knobs
from oomedic.records.remedy import Diff, Remedy
from oomedic.remedies import diff as diff_remedy
from oomedic.remedies.target import Allowance, Target
from oomedic.sources.definitions import find_function, parse
from oomedic.tree import Tree
from oomedic.waivers import waiver_files


def why_refused(diff: Diff, target: Target, earlier: tuple[str, ...]) -> str | None:
    """Returns a clause that starts with "it", or None. The target's tree is not edited."""
    remedy, clean = Remedy(diff=diff), Tree(target.tree.root)
    fixed = Target(Tree(clean.root), target.config, target.test)
    try:
        diff_remedy.vet(remedy, target, Allowance(frozenset(), frozenset()))
        diff_remedy.apply(remedy, fixed)
    except InputError as error:
        return str(error)
    before = {path: content_of(clean, path) for path in (*fixed.tree.edits, *fixed.tree.deleted)}
    if not before:
        return "it changes nothing"
    if listed := set(before) & set(waiver_files(clean, target.config)):
        return f"it changes the waivers in {min(listed)}"
    if touches_the_test(fixed):
        return "it changes the test's own function"
    if _values(fixed) != _values(Target(clean, target.config, target.test)):
        return "it changes the test's settings"
    # What a revert brings back was there when the test passed.
    reverts = diff.origin == "revert"
    if cheat := cheat_in(fixed.tree, before, sizes=not reverts):
        return f"its change to {cheat[0]} {cheat[1]}"
    lenient = reverts or diff.origin == "edit"
    if restored := restore_workload(fixed, before, earlier, only_sizes=lenient):
        return f"its change to {restored[0]} alters what the test does"
    return None


def touches_the_test(fixed: Target) -> bool:
    path = fixed.config.test_path(fixed.test)
    old, new = content_of(Tree(fixed.tree.root), path), content_of(fixed.tree, path)
    if old == new:
        return False
    modules = parse(old), parse(new)
    if not all(modules):
        return True
    was, now = (find_function(module, fixed.test) for module in filter(None, modules))
    return (was and ast.dump(was)) != (now and ast.dump(now))


def _values(target: Target) -> dict[str, object]:
    try:
        knobs = find_knobs(target.tree, target.config, target.test).knobs
    except InputError:
        return {}
    return {knob.name: knob.value for knob in knobs}
