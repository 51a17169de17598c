import gzip
import os
import tracemalloc
from pathlib import Path

import pytest

from oomedic.errors import InputError
from oomedic.memory import snapshot_file
from oomedic.sizes import MIB


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_over_the_limit_is_refused_without_being_held(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(snapshot_file, "MAX_BYTES", 16 * MIB)
    (tmp_path / "snapshot").write_bytes(pack(b" " * 17 * MIB))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than"):
            snapshot_file.load_snapshot(tmp_path / "snapshot")
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()


def test_a_snapshot_may_come_through_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb") as pipe:
        pipe.write(gzip.compress(b'{"segments": []}'))
        pipe.close()
        assert snapshot_file.load_snapshot(Path(f"/dev/fd/{reading}")) == {"segments": []}
