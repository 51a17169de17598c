import pytest

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs import set_knobs
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

SOURCE = """\
import subprocess

def test_serve():
    share = 0.9
    subprocess.run(f"vllm serve m --gpu-memory-utilization {share:.1f}".split())
"""


def test_a_value_that_its_format_would_round_is_refused(tmp_path):
    (tmp_path / "test_a.py").write_text(SOURCE)
    tree, test = Tree(tmp_path), NodeId.parse("test_a.py::test_serve")
    with pytest.raises(InputError, match=r"test_a\.py:4"):
        set_knobs(tree, Config(), test, {"gpu_memory_utilization": 0.85})
    assert not tree.edits
    set_knobs(tree, Config(), test, {"gpu_memory_utilization": 0.8})
    assert tree.read("test_a.py").decode() == SOURCE.replace("0.9", "0.8")
