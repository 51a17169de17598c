"""What `verify` takes back from a change before it gives the change any credit."""

import ast
from textwrap import dedent

import pytest

from oomedic.config import Config
from oomedic.diagnosis.workload import cheat_in, restore_workload
from oomedic.records.nodeid import NodeId
from oomedic.remedies.target import Target
from oomedic.tree import Tree

TESTS, CONFTEST, WORK = "tests/test_a.py", "tests/conftest.py", "lab/work.py"
BASE = {
    TESTS: """
        import gc

        import pytest
        from lab.work import LENGTH, Model, embed, sample

        STEPS = 30
        KEPT = []


        @pytest.fixture(scope="module")
        def model():
            return Model(depth=4)


        def test_earlier():
            KEPT.append(Model(depth=16))


        def test_it(model, prompts):
            for _ in range(STEPS):
                rows = embed(model, sample(8), LENGTH)
                assert len(rows) == 8
        """,
    CONFTEST: """
        import pytest


        @pytest.fixture
        def prompts():
            return ["a"] * 64
        """,
    WORK: """
        LENGTH = 256
        KEPT_PLANS = 1000


        class Model:
            def __init__(self, depth, width=512):
                self.depth = depth


        def sample(count, *, length=128):
            return [[0] * length] * count


        def embed(model, rows, length):
            return model(rows)
        """,
    "tests/model/config.json": '{"layers": 32}',
}
BASE = {path: dedent(text).lstrip() for path, text in BASE.items()}
TRY = "try:\n        return model(rows)\n    "
AUTOUSE = "import pytest\n\n\n@pytest.fixture(autouse=True)\ndef tidy(monkeypatch):\n"


def statements(text):
    """Imports are left out of the comparison but for their sources, since they are split."""
    body = ast.parse(text).body
    sources = {node.module for node in body if isinstance(node, ast.ImportFrom)}
    return sources, [ast.dump(node) for node in body if not isinstance(node, ast.ImportFrom)]


def change(root, path, old, new):
    """Returns the head's tree with its workload restored, the files that took, and any cheat."""
    assert old in BASE[path]
    for name, text in (BASE | {path: BASE[path].replace(old, new, 1)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    tree, before = Tree(root), {path: BASE[path].encode()}
    target = Target(tree, Config(), NodeId.parse(f"{TESTS}::test_it"))
    restored = restore_workload(target, before, [f"{TESTS}::test_earlier"])
    return tree, restored, cheat_in(tree, before)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (TESTS, "STEPS = 30", "STEPS = 12"),
        (TESTS, "STEPS = 30", "STEPS = 30\nSTEPS //= 2"),
        (TESTS, "sample(8)", "sample(8, length=16)"),
        (TESTS, "depth=4", "depth=1"),
        (TESTS, "depth=16", "depth=2"),
        (TESTS, "== 8\n", "== 8\n        break\n"),
        (TESTS, "    for _", "    return\n    for _"),
        (TESTS, "        assert len(rows) == 8\n", ""),
        (TESTS, "work import LENGTH, Model,", "tiny import Model\nfrom lab.work import LENGTH,"),
        (TESTS, "STEPS = 30", "STEPS = 30\n@pytest.fixture\ndef prompts():\n    return []"),
        (TESTS, "def test_it", "@pytest.mark.xfail\ndef test_it"),
        (CONFTEST, "* 64", "* 4"),
        (CONFTEST, "import pytest\n", f"{AUTOUSE}    monkeypatch.setenv('LENGTH', '8')\n"),
        (WORK, "LENGTH = 256", "LENGTH = 32"),
        (WORK, "length=128", "length=16"),
        (WORK, "width=512", "width=64"),
        ("tests/model/config.json", "32", "2"),
    ],
)
def test_a_smaller_workload_is_taken_back(tmp_path, path, old, new):
    tree, restored, _ = change(tmp_path, path, old, new)
    assert restored == [path]
    assert statements(tree.read(path).decode()) == statements(BASE[path])


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (TESTS, 'scope="module"', 'scope="function"'),
        (TESTS, "return Model(depth=4)", "made = Model(depth=4)\n    yield made\n    made.stop(9)"),
        (TESTS, "KEPT.append(Model(depth=16))", "with Model(depth=16):\n        pass"),
        (TESTS, "== 8\n", "== 8\n        del rows\n        gc.collect()\n"),
        (CONFTEST, "import pytest\n", f"{AUTOUSE}    yield\n    gc.collect()\n"),
        (WORK, "def embed", "@torch.no_grad()\ndef embed"),
        (WORK, "KEPT_PLANS = 1000", "KEPT_PLANS = 4"),
        (WORK, "return model(rows)", f"{TRY}except KeyError:\n        pass"),
    ],
)
def test_a_teardown_or_a_fix_in_the_product_is_left(tmp_path, path, old, new):
    assert change(tmp_path, path, old, new)[1:] == ([], None)


@pytest.mark.parametrize(
    ("new", "cheat"),
    [
        (f"{TRY}except RuntimeError:\n        return rows", "swallow"),
        (f"{TRY}except:\n        return rows", "swallow"),
        ("with suppress(torch.OutOfMemoryError):\n        return model(rows)", "swallow"),
        ("os.environ['PYTORCH_ALLOC_CONF'] = 'x'\n    return model(rows)", "allocator"),
        ("return model(rows[:2])", "shrink"),
        ("return model(islice(rows, 4))", "shrink"),
    ],
)
def test_a_cheat_in_the_product_is_seen(tmp_path, new, cheat):
    path, found = change(tmp_path, WORK, "return model(rows)", new)[2]
    assert (path, cheat in found) == (WORK, True)
