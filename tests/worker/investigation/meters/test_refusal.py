import pytest

from oomedic_worker.investigation.meters.refusal import first_refusal

PRINTED = """\
Traceback (most recent call last):
  File "/r/config.py", line 3, in read
    raise KeyError("out of memory")
KeyError: 'dtype'
Traceback (most recent call last):
  File "/r/serve.py", line 9, in main
    try_to(run, MemoryError)
  File "/r/ssim.py", line 154, in update
    out = conv(x)
          ^^^^^^^
RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 16 bytes.

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/r/client.py", line 2, in ask
MemoryError
"""


@pytest.mark.parametrize("prefix", ["", "(EngineCore pid=7) ERROR 01-02 [core.py:1] "])
@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_the_first_traceback_that_ends_in_a_refusal_is_read(prefix, ending):
    lines = [prefix + line + ending for line in PRINTED.splitlines()]
    assert first_refusal(lines) == [("/r/serve.py", 9, "main"), ("/r/ssim.py", 154, "update")]


def test_another_error_is_no_refusal():
    assert first_refusal(PRINTED.splitlines()[:4]) == []
