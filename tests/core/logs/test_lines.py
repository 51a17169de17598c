import pytest

from oomedic.logs import lines


@pytest.mark.parametrize(
    ("prefix", "ranks"),
    [
        ("[2031-01-02 03:04:05 TP3] ", (3,)),
        ("[2031-01-02 03:04:05 DP1] ", (1,)),
        ("[2031-01-02 03:04:05.678 PP1] ", (1,)),
        ("[2031-01-02 03:04:05 DP1 PP2 ATTN_CP0 TP3 EP3] ", (1, 2, 3)),
        ("(Worker_PP1_TP0 pid=7) ", (1, 0)),
        ("[rank5]: ", (5,)),
        ("", ()),
    ],
)
def test_a_prefix_tells_the_process(prefix, ranks):
    line = f"{prefix}KV Cache is allocated."
    assert (lines.ranks(line), lines.rank(line)) == (ranks, ranks[-1] if ranks else None)
    assert lines.body(line) == "KV Cache is allocated."
