import pytest

from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId


def test_parameters_may_hold_anything():
    text = "a/test_b.py::TestC::test_d[x::y [z] 'q']"
    node = NodeId.parse(text)
    assert node == NodeId("a/test_b.py", ("TestC",), "test_d", "x::y [z] 'q'")
    assert str(node) == text


def test_an_id_without_parameters_covers_them_all():
    node = NodeId.parse("./test_b.py::test_d")
    assert node.covers("test_b.py::test_d[1]")
    assert not node.covers("test_b.py::test_d2")
    assert not NodeId.parse("test_b.py::test_d[1]").covers("test_b.py::test_d[12]")


@pytest.mark.parametrize(
    "text", ["", "test_b.py", "-pevil.py::test_a", "@args.py::test_a", "/a.py::t", "a.py::t[1"]
)
def test_what_is_no_id_or_would_be_an_option_is_refused(text):
    with pytest.raises(InputError):
        NodeId.parse(text)
