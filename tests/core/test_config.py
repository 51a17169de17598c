import pytest

from oomedic.config import parse_config
from oomedic.errors import InputError

TEXT = '# Größe\nengine = "vLLM"\n\n[tests]\nroot = "tests/gpu/"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_ordinary_file_reads_like_a_clean_one(encoding, newline):
    config = parse_config(TEXT.replace("\n", newline).encode(encoding))
    assert (config.engine, config.tests.root) == ("vllm", "tests/gpu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('engin = "vllm"', "did you mean 'engine'"),
        ('engine = "vlm"', "unknown engine .vlm. .known: .*vllm"),
        ('[tests]\nroot = "../elsewhere"', "inside the repository"),
        ("[search]\nheadroom = 2", "search.headroom"),
        ("[search]\nheadroom = nan", "search.headroom"),
        ("[tests\n", "line 1"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(text.encode())
