"""A fix that trials have proved goes out as a draft, and its merge leaves no debt."""

import pytest

from oomedic.config import load_config
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Diff
from oomedic.records.result import Fix, read_result
from oomedic.remedies import apply_remedy
from oomedic.tree import Tree
from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.bugs import actions
from support.publishing import TESTS, WAIVES

LEAK = {"verdict": "leak", "pull_request": "draft"}


@pytest.fixture
def fix(recorded):
    """It changes a file, makes one and deletes one."""
    tree = Tree(recorded.sample)
    tree.write("pocketllm/engine.py", tree.read("pocketllm/engine.py") + b"# Mended.\n")
    tree.write("pocketllm/new.py", b"NEW = 1\n")
    tree.delete("pocketllm/kv_cache.py")
    diff = Diff(origin="revert", patch=tree.diff().decode(), summary="revert 4f2a9c1e07")
    remedy = read_result(recorded.result()).remedy.model_copy(update={"settings": {}, "diff": diff})
    tree = Tree(recorded.sample)
    apply_remedy(remedy, tree, load_config(tree), NodeId.parse(GREEDY_TEST))
    words = {"kind": "revert", "summary": diff.summary, "may_undo": ""}
    return Fix(**words, patch=tree.diff().decode(), trials=(2,), remedy=remedy)


def test_a_proved_fix_is_a_draft_whose_merge_closes_the_bug(watch, fix):
    watch.configure("[pull_requests]\nmitigations = false\n")
    pull = watch.repair(**LEAK, fix=fix)

    changed = watch.repo.git("diff", "--name-status", pull.base_sha, pull.head_sha).split()
    assert dict(zip(changed[1::2], changed[::2], strict=True)) == {
        "pocketllm/engine.py": "M",
        "pocketllm/kv_cache.py": "D",
        "pocketllm/new.py": "A",
        WAIVES: "M",
    }
    assert pull.draft and watch.bug().state == "in_review"
    watch.repo.merge(pull.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().mitigated, watch.bug().times_tuned) == (
        "fixed",
        False,
        0,
    )


def test_a_fix_takes_the_place_of_an_open_mitigation(watch, fix):
    pull = watch.repair(**LEAK)
    watch.act(actions.retry)
    watch.finish(**LEAK, fix=fix)
    assert watch.repo.pulls == [pull] and pull.draft and TESTS not in watch.repo.diff(pull.number)
    assert watch.bug().state == "in_review"


def test_a_fix_that_a_persons_push_kept_out_closes_nothing(watch, fix):
    pull = watch.repair(**LEAK)
    watch.repo.push({"NOTES.md": "Mine.\n"}, branch=pull.head)
    watch.act(actions.retry)
    watch.finish(**LEAK, fix=fix)
    watch.repo.merge(pull.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().mitigated) == ("needs_fix", True)
