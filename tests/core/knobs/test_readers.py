from oomedic.knobs import set_knobs
from support.knob_repository import at, repository

SERVER = """
    @pytest.fixture
    def server():
        return serve(["--max-num-seqs", "64"])
    def test_a(server): ...
"""


def test_a_like_named_fixture_in_another_file_makes_no_readers(tmp_path):
    tests = "".join(f"def test_it_{n}(server): ...\n" for n in range(120))
    files = {
        "tests/test_other.py": f"# See test_it.\n{tests}",
        "tests/test_borrower.py": "from test_it import server\ndef test_b(server): ...\n",
    }
    tree = repository(tmp_path, SERVER, files)
    (change,) = set_knobs(*at(tree, "test_a"), {"max_num_seqs": 8})
    assert change.readers == ("tests/test_borrower.py::test_b",)
