import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.errors import InputError
from oomedic.sizes import GIB, exact_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("80GiB", 80 * GIB), (" 1.5 gib\n", 3 * GIB // 2), ("24GB", 24 * 10**9), ("8Gi", 8 * GIB)],
)
def test_a_size_is_read_as_people_type_it(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["80", "1,5GiB", "80GiB each", "-1GiB", "0B", "1e3MiB", "GiB", ""])
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(InputError):
        parse_size(text)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**62))
def test_an_exact_size_reads_back(size):
    assert parse_size(exact_size(size)) == size
