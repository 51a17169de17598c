"""Only a trial can tell whether a skip's condition holds on the runner."""

from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers import lift_for_trial, lift_waivers
from support.pocket_project import LONG, TESTS
from support.trials import Project

SKIPS = {
    "marker": '@pytest.mark.skipif({}, reason="OOM")\n',
    "string": '@pytest.mark.xfail("{}", reason="OOM", strict=True)\n',
    "unittest": '@unittest.skipUnless(not {}, "OOM")\n',
    "guard": '    if {}:\n        pytest.skip("OOM")\n',
}


def source(*conditions):
    *decorators, guards = ("".join(map(skip.format, conditions)) for skip in SKIPS.values())
    head = "import unittest\nHERE, ELSEWHERE = os.getpid() > 0, os.getpid() < 0\n"
    return f"{head}{''.join(decorators)}def test_it():\n{guards}    take(1)\n"


def trial(project):
    tree, scope = Tree(project.path), {"platforms": ["H100"], "bugs": []}
    test, original = NodeId.parse("test_it.py::test_it"), project.read("test_it.py")
    patched = lift_waivers(tree, project.config(), test, **scope, held=())
    assert not tree.edits
    lift_for_trial(tree, project.config(), test, patched, **scope)
    project.write("test_it.py", tree.read("test_it.py").decode())
    seen = project.run()
    project.write("test_it.py", original)
    tree = Tree(project.path)
    return seen, tree, lift_waivers(tree, project.config(), test, **scope, held=seen.held_skips)


def test_only_the_skips_whose_condition_held_go(tmp_path):
    seen, tree, lifted = trial(Project(tmp_path, source("HERE", "ELSEWHERE")))
    assert seen.outcome == "passed"
    assert tree.read("test_it.py").decode().endswith(source("ELSEWHERE"))
    assert [(kept.why, kept.still_applies) for kept in lifted.kept] == [
        ("its condition was false in every trial", False)
    ] * len(SKIPS)


def test_a_handler_that_skips_hides_no_oom_from_a_trial(tmp_path):
    swallowing = """
        def test_it():
            try:
                take(2**20)
            except MemoryError:
                pytest.skip("too big")
        """
    seen, tree, lifted = trial(Project(tmp_path, swallowing))
    assert (seen.outcome, tree.edits, len(lifted.kept)) == ("oom", {}, 1)


def test_a_repair_leaves_the_skip_of_a_machine_that_it_did_not_run_on(project):
    skips = """import pytest


@pytest.mark.skipif(is_rocm(), reason="OOM on ROCm")
@pytest.mark.skipif(not is_rocm(), reason="OOM in CI")
def test_long_context"""
    project.make_greedy()
    project.change(
        TESTS, "def test_long_context", f"is_rocm = lambda: hasattr(LLM, 'hip')\n{skips}"
    )
    result = project.investigate(LONG)
    assert (result.verdict, result.pull_request) == ("tuning", "ready")
    assert '-@pytest.mark.skipif(not is_rocm(), reason="OOM in CI")' in result.patch
    assert ' @pytest.mark.skipif(is_rocm(), reason="OOM on ROCm")' in result.patch
    assert [kept.why for kept in result.waivers.kept] == ["its condition was false in every trial"]
