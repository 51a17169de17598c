import random

import pytest

from oomedic.sources.undoing import spliced, undoing_hunks
from oomedic.tree import split_lines


def undone(old, new, now):
    hunks = undoing_hunks(old, new, now)
    return spliced(split_lines(now), (splice for hunk in hunks for splice in hunk))


def edited(rng, blocks, chosen, mark):
    """Replaces, adds to or empties the chosen blocks."""
    changed = dict(blocks)
    for index in chosen:
        line = f"{mark} = {index}\n"
        changed[index] = rng.choice([line, blocks[index] + line, ""])
    return changed


@pytest.mark.parametrize("seed", range(40))
def test_a_change_is_undone_and_later_ones_stay(seed):
    rng = random.Random(seed)
    blocks = {index: f"first = {index}\nsecond = {index}\n" for index in range(12)}
    order = rng.sample(range(12), 8)
    guilty = edited(rng, blocks, order[:4], "guilty")
    later = edited(rng, blocks, order[4:], "later")
    both = {index: (guilty if index in order[:4] else later)[index] for index in blocks}
    old, new, now, wanted = (
        "".join(f"# {index}\n{text}" for index, text in version.items()).encode()
        for version in (blocks, guilty, both, later)
    )
    assert undone(old, new, now) == wanted


@pytest.mark.parametrize(
    ("old", "new", "now", "wanted"),
    [
        (b"sum += x.item()\n", b"sum += x\n", b"total += x\n", b"total += x.item()\n"),
        (b"a\nc\n", b"a\nkeep(x)\nc\n", b"a\nkeep(y)  # Why.\nc\n", b"a\nc\n"),
        (b"@off\ndef f():\n", b"def f():\n", b"X\ndef f(b):\n", b"X\n@off\ndef f(b):\n"),
        (b"BUILD = 2\n", b"BUILD = 3\n", b"BUILD = 7\n", b"BUILD = 7\n"),
        (b"a\r\nb\r\n", b"a\r\nx\r\nb\r\n", b"z\r\na\r\nx\r\nb\r\n", b"z\r\na\r\nb\r\n"),
    ],
)
def test_a_line_that_was_edited_since_is_merged_by_words_or_left(old, new, now, wanted):
    assert undone(old, new, now) == wanted
