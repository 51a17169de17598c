"""Opens a PyTorch memory snapshot, whether JSON, a pickle or either in gzip, as plain data."""

import gzip
import io
import json
import pickle
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from oomedic.errors import InputError
from oomedic.sizes import GIB, format_size

MAX_BYTES = GIB
MAX_CONTAINERS = 20_000_000
_TOO_MANY = f"it has more than {MAX_CONTAINERS:,} lists and dictionaries"
# How an old pickle starts that names a function.
_GLOBAL = re.compile(rb"c[\w.]+\n[\w.]+\n")
_DATA_OPCODES = """
    PROTO FRAME STOP MARK POP POP_MARK NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1
    FLOAT BINFLOAT UNICODE BINUNICODE SHORT_BINUNICODE BINBYTES SHORT_BINBYTES APPEND APPENDS
    SETITEM SETITEMS GET BINGET LONG_BINGET PUT BINPUT LONG_BINPUT MEMOIZE
"""
_CONTAINER_OPCODES = "EMPTY_LIST LIST EMPTY_DICT DICT EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3"


def _opcodes(names: str) -> list[int]:
    return [getattr(pickle, name)[0] for name in names.split()]


def _refuse(_: Any) -> None:
    raise InputError("it is a pickle that holds code or objects, which are never loaded")


def _container(opcode: int) -> Callable[[Any], None]:
    def load(unpickler: Any) -> None:
        pickle._Unpickler.dispatch[opcode](unpickler)
        # A list cannot be a key, so nothing deep or endlessly shared is ever hashed.
        if isinstance(unpickler.stack[-1], tuple):
            unpickler.stack[-1] = list(unpickler.stack[-1])
        unpickler.containers += 1
        if unpickler.containers > MAX_CONTAINERS:
            raise InputError(_TOO_MANY)

    return load


class _DataUnpickler(pickle._Unpickler):
    """Knows only the opcodes of plain data. The C unpickler cannot be narrowed so, and a few
    bytes can make it reserve gigabytes for its memo."""

    containers = 0
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = (
        dict.fromkeys(pickle._Unpickler.dispatch, _refuse)
        | {opcode: pickle._Unpickler.dispatch[opcode] for opcode in _opcodes(_DATA_OPCODES)}
        | {opcode: _container(opcode) for opcode in _opcodes(_CONTAINER_OPCODES)}
    )


def _bounded(stream: io.BufferedIOBase) -> bytes:
    # It looks past the limit first, so that a file which is refused costs no memory.
    stream.seek(MAX_BYTES)
    if stream.read(1):
        raise InputError(f"it is larger than {format_size(MAX_BYTES)}")
    stream.seek(0)
    return stream.read()


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as given:
            # A pipe can be read only once.
            file = given if given.seekable() else io.BytesIO(given.read(MAX_BYTES + 1))
            packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            return _bounded(gzip.GzipFile(fileobj=file) if packed else file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("its gzip data is damaged or cut short") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None


def _from_json(content: bytes) -> object:
    if content.count(b"{") + content.count(b"[") > MAX_CONTAINERS:
        raise InputError(_TOO_MANY)
    frames: dict[tuple[str, ...], dict[str, Any]] = {}

    def share_frames(entry: dict[str, Any]) -> dict[str, Any]:
        # JSON repeats the few frames that a pickle shares, and they are most of the file.
        if "filename" not in entry:
            return entry
        key = (str(entry["filename"]), str(entry.get("line")), str(entry.get("name")))
        return frames.setdefault(key, entry)

    try:
        text = content.decode(json.detect_encoding(content), errors="replace")
        return json.loads(text, object_hook=share_frames)
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"it is neither a pickle nor valid JSON: {error}") from None


def load_snapshot(path: Path) -> object:
    """The format is told from the content. An error's message is a clause about the file."""
    content = _content(path)
    if not content.strip():
        raise InputError("it is empty")
    if content.startswith(b"PK\x03\x04"):
        raise InputError("it is a zip archive, as torch.save writes; use _dump_snapshot instead")
    if not content.startswith((pickle.PROTO, b"(d", b"(l", b"}q", b"]q")) and not _GLOBAL.match(
        content
    ):
        return _from_json(content)
    try:
        return _DataUnpickler(io.BytesIO(content)).load()
    except (
        pickle.UnpicklingError,
        struct.error,
        AssertionError,
        AttributeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise InputError("it is a pickle that is damaged or cut short") from None
