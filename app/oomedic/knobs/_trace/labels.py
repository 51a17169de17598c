"""The text of a parameter's id, which may have holes."""

import re

from oomedic.knobs._trace.values import HOLE, Const, Mapping, Text, Value, render

# In an id such as "tp8", the number belongs to these and not to a knob.
_OTHER_NUMBERS = r"(?<!tp)(?<!pp)(?<!ep)(?<!dp)(?<!cp)(?<!fp)(?<!bf)(?<!int)(?<!sm)(?<!mtp)"


def escape(text: str) -> str:
    return HOLE.join(part.encode("unicode_escape").decode() for part in text.split(HOLE))


def flagged(value: Value, label: str, depth: int = 0) -> Value:
    """Marks the numbers that a label spells out. One with a hole may spell any."""
    if isinstance(value, Const):
        shown = re.escape(render(value))
        spelt = re.search(rf"(?i)(?<![\d.]){_OTHER_NUMBERS}{shown}(?!\d|\.\d|_?gpu|b\b)", label)
        return value.with_changes(in_id=True) if spelt or label.endswith(HOLE) else value
    if isinstance(value, Text):
        return value.with_changes(parts=tuple(flagged(part, label) for part in value.parts))
    if isinstance(value, Mapping) and depth < 3:
        return value.with_changes(
            items={k: flagged(v, label, depth + 1) for k, v in value.items.items()}
        )
    return value


def could_be(pattern: str, text: str) -> bool:
    if HOLE not in pattern:
        return pattern == text
    first, *middle, last = pattern.split(HOLE)
    position = len(first)
    for piece in middle:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)
