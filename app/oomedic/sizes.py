"""Sizes are integer bytes until they are printed."""

import re
from fractions import Fraction

from oomedic.errors import InputError

KIB = 2**10
MIB = 2**20
GIB = 2**30
TIB = 2**40
_UNITS = ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"))
_SIZE = re.compile(r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(?:([kmgt])(i?)b?|(b))?", re.ASCII)


def parse_size(text: str) -> int:
    """Reads a size that a person typed: `80GiB`, `512 MiB`, `24GB` (decimal) or `4096B`."""
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        raise InputError(f"{text!r} is not a size; write it like 80GiB or 512MiB")
    number, prefix, binary, plain = found.groups()
    if not (prefix or plain):
        raise InputError(f"{text!r} needs its unit, such as {number}GiB, or {number}B for bytes")
    power = "kmgt".index(prefix) + 1 if prefix else 0
    size = int(Fraction(number) * (1024 if binary else 1000) ** power)
    if not 0 < size < 2**63:
        raise InputError(f"{text!r} is out of range; write a size like 80GiB or 512MiB")
    return size


def format_size(size: int, *, signed: bool = False) -> str:
    sign = "-" if size < 0 else "+" if signed and size else ""
    for unit, name in _UNITS:
        if abs(size) >= unit:
            return f"{sign}{abs(size) / unit:.2f} {name}"
    return f"{sign}{abs(size)} B"


def exact_size(size: int) -> str:
    """The shortest spelling that `parse_size` reads back unchanged."""
    return next((f"{size // unit}{name}" for unit, name in _UNITS if not size % unit), f"{size}B")
