"""Tells GPUs' architectures from the names of CI platforms."""

import re
from collections.abc import Iterable

_GPUS = {
    "a100|a30": 80,
    "a10g?": 86,
    "l4|l40s?": 89,
    "g?h[12]00|h20": 90,
    "g?b200": 100,
    "g?b300": 103,
}


def architectures(platforms: Iterable[str]) -> list[int | None]:
    """Returns major * 10 + minor for names such as `sm90`, or else `DGX_H100`; [None] for none."""
    words = [word for name in platforms for word in re.split(r"[\W_]+", name.lower())]
    named = {int(word[2:]) for word in words if re.fullmatch(r"sm[0-9]{2,3}", word)}
    found = named or {sm for gpu, sm in _GPUS.items() for w in words if re.fullmatch(gpu, w)}
    return [*sorted(found)] or [None]
