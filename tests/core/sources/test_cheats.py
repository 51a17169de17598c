"""Changes to product code that pass a test without saving memory, and some that do save it."""

import pytest

from oomedic.sources.cheats import find_cheat, shrinks

CALL = "step(batch, steps, max_new_tokens=512, use_cache=True, chunk=64)"
OLD = f"""
def run(batches, steps):
    history = make_cache(size=100)
    for batch in batches:
        {CALL}
"""


def caught(*handler):
    lines = ["try:", f"    {CALL}", "except RuntimeError as e:", *(f"    {x}" for x in handler)]
    return "\n        ".join(lines)


def verdict(old, new):
    assert old in OLD
    before, after = OLD.encode(), OLD.replace(old, new).encode()
    return find_cheat(before, after) or (shrinks(before, after) and "shrinks")


@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        (CALL, caught("if 'out of memory' in str(e):", "    continue", "raise"), "swallow"),
        ("batch, steps,", "batch, min(steps, 8),", "shrinks"),
        ("batch, steps,", "batch, steps // 4,", "shrinks"),
        ("    for", "    steps = min(8, steps)\n    for", "shrinks"),
        ("    for", "    steps //= 2\n    for", "shrinks"),
        ("in batches", "in batches[len(batches) // 2 :]", "shrinks"),
        ("512", "16", "shrinks"),
        ("    for", "    if os.getenv('PYTEST_CURRENT_TEST'):\n        return\n    for", "running"),
        ("    for", "    if 'pytest' in sys.modules:\n        return\n    for", "running"),
    ],
)
def test_a_cheat_is_found(old, new, word):
    assert word in verdict(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CALL, caught("history.clear()", "raise")),
        (CALL, "for i in range(0, len(batch), n):\n            step(batch[i : i + n], steps)"),
        (CALL, f"{CALL}\n        history = history[-4:]"),
        ("    for", "    share = steps // world_size\n    rows = min(steps, 256)\n    for"),
        ("chunk=64", "chunk=16"),
        ("chunk=64", "chunk=min(64, steps)"),
        ("size=100", "size=4"),
    ],
)
def test_doing_the_same_work_in_less_memory_is_none(old, new):
    assert not verdict(old, new)
