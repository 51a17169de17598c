import pytest

from oomedic.errors import InputError
from oomedic.knobs import set_knobs
from support.knob_repository import at, repository

SOURCE = "def test_a():\n    serve('trtllm-serve --config a.yaml')\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("max_batch_size:\nport: 1\n", "max_batch_size: 8\nport: 1\n"),
        ("max_batch_size: null\n", "max_batch_size: 8\n"),
        ("max_batch_size: '64'\n", "max_batch_size: '8'\n"),
        ("{max_seq_len: 64}\n", "{max_batch_size: 8, max_seq_len: 64}\n"),
        ("kv_cache_config:\n  a: 1\n", "max_batch_size: 8\nkv_cache_config:\n  a: 1\n"),
    ],
)
def test_a_value_is_set_in_each_of_yamls_forms(tmp_path, before, after):
    tree = repository(tmp_path, SOURCE, {"tests/a.yaml": before})
    set_knobs(*at(tree, "test_a"), {"max_batch_size": 8})
    assert tree.edits == {"tests/a.yaml": after.encode()}


def test_no_flag_is_inserted_beside_a_file_that_cannot_be_read(tmp_path):
    tree = repository(tmp_path, SOURCE, {"tests/a.yaml": b"a:\n\tmax_batch_size: 64\n"})
    with pytest.raises(InputError, match=r"test_it.py:9: .* tests/a.yaml cannot be read as YAML"):
        set_knobs(*at(tree, "test_a"), {"max_batch_size": 8})
