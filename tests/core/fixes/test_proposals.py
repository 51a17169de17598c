"""What `teardown` and `edit` propose, and that the rules let it through."""

from textwrap import dedent

import pytest

from oomedic.config import Config
from oomedic.fixes.defect import Defect
from oomedic.fixes.edit import propose_edits
from oomedic.fixes.rules import why_refused
from oomedic.fixes.teardown import propose_teardowns
from oomedic.memory.record import Frame, Holder
from oomedic.patches import apply_patch
from oomedic.records.nodeid import NodeId
from oomedic.records.trial import Trial
from oomedic.remedies.target import Target
from oomedic.tree import Tree

TESTS, WORK = "tests/test_a.py", "lab/work.py"
EARLIER, TEST = f"{TESTS}::test_earlier", f"{TESTS}::test_it"
FAILING = Trial(
    number=1, purpose="replay", commit="c", tests=(EARLIER, TEST), outcome="oom", seconds=1
)


def first_proposal(root, propose, path, text, kind, holder, newline="\n"):
    """Returns the file with the first proposal applied. `# !` marks the line on the stack."""
    lines = dedent(text).lstrip().splitlines()
    files = {TESTS: "def test_it():\n    pass\n", path: "\n".join([*lines, ""])}
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content.replace("\n", newline).encode())
    marked = [number for number, line in enumerate(lines, 1) if "# !" in line]
    stack = tuple(Frame(path=path, line=number, in_repository=True) for number in marked)
    held = holder and Holder(path=(), held_bytes=1, kind=holder)
    target = Target(Tree(root), Config(), NodeId.parse(TEST))
    diff = propose(Defect(kind, FAILING, (stack,), held, EARLIER), target)[0]
    assert why_refused(diff, target, (EARLIER,)) is None
    apply_patch(target.tree, diff.patch.encode())
    compile(target.tree.read(path), path, "exec")
    return target.tree.read(path).decode()


LOOP = """
    import torch


    def run(model, data):
        total, count, kept = 0, 0, []
        for batch in data:
            out = model(batch)  # !
            count += 1
            %s
    """


@pytest.mark.parametrize(
    ("text", "kind", "holder", "wanted"),
    [
        (LOOP % "total += out", "leak", "graph", "total += out.detach()\n"),
        (LOOP % "total += out * 2", "leak", None, "total += (out * 2).detach()\n"),
        (
            LOOP % 'kept.append({"é": out.item(), "b": out.std()})',
            "leak",
            "graph",
            '{"é": out.item(), "b": out.std().detach()}',
        ),
        (LOOP % "kept.append(out[:, 0])", "leak", "view", "kept.append(out[:, 0].clone())"),
        (LOOP % "kept.append(out[:, 0])", "leak", None, "kept.append(out[:, 0].clone())"),
        (LOOP % "pass", "regression", "graph", "@torch.no_grad()\ndef run"),
        (
            "from functools import cache\n@cache\ndef mask(n):\n    return make(n)  # !",
            "leak",
            "cache",
            "@functools.lru_cache(maxsize=4)\ndef mask",
        ),
        (
            "def plan(key):\n    if key not in PLANS:\n        PLANS[key] = make()  # !",
            "leak",
            None,
            "        if len(PLANS) >= 4:\n            del PLANS[next(iter(PLANS))]\n",
        ),
        (
            "class E:\n    @lru_cache(maxsize=None)\n    def width(self):  # !\n        return 1",
            "residue",
            "cache",
            "class E:\n    def width",
        ),
    ],
)
def test_an_edit_follows_the_evidence(tmp_path, text, kind, holder, wanted):
    assert wanted in first_proposal(tmp_path, propose_edits, WORK, text, kind, holder)


EARLIER_TEST = '''
    """Tests."""

    import subprocess

    import pytest


    @pytest.fixture(scope="module")
    def weights():
        return load()


    @pytest.fixture
    def model(weights):
        return weights


    def test_earlier(%s):
        server = subprocess.Popen(["serve"])
        %s


    def test_it():
        pass
    '''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("arguments", "ending", "holder", "wanted"),
    [
        ("model", "pass", "fixture", '(scope="function")\ndef weights'),
        ("", "server.kill()", None, "    server.kill()\n    server.wait()\n"),
        ("", "os.killpg(server.pid, 9)", None, "9)\n    server.wait()\n"),
        ("model", "pass", "cycle", "def release_memory():\n    yield\n    gc.collect()\n\n\n"),
    ],
)
def test_a_teardown_follows_the_evidence(tmp_path, arguments, ending, holder, wanted, newline):
    text = EARLIER_TEST % (arguments, ending)
    fixed = first_proposal(tmp_path, propose_teardowns, TESTS, text, "residue", holder, newline)
    assert wanted.replace("\n", newline) in fixed
    assert fixed.startswith('"""Tests."""')
