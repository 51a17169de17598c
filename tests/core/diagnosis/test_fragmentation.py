import pytest

from oomedic.diagnosis.fragmentation import check_stranded
from oomedic.memory.record import MemoryRecord
from oomedic.records.trial import Trial


@pytest.mark.parametrize(
    ("stranded", "free", "state"),
    [
        (30, None, "found"),
        (20, 10, "found"),
        (20, 9, "excluded"),
        (0, 40, "excluded"),
        (None, 40, "not_checked"),
    ],
)
def test_stranded_and_free_bytes_must_cover_the_request(stranded, free, state):
    figures = {"requested_bytes": 30, "stranded_bytes": stranded, "free_bytes": free}
    memory = MemoryRecord(meter="gpu", capacity_bytes=80, peak_bytes=70, **figures)
    failing = Trial(
        number=1, purpose="reproduce", commit="c", tests=(), outcome="oom", seconds=1, memory=memory
    )
    assert check_stranded(failing).state == state
