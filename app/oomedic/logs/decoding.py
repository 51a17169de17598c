"""Turns what CI gives into a stream of UTF-8. The form is told from the content."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator

from oomedic.errors import InputError

MAX_UNPACKED_BYTES = 16 * 2**30
_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**20
_ARCHIVES = {
    "zip": rb"PK\x03\x04",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bzip2": rb"BZh\d1AY&SY",
    "7z": rb"7z\xbc\xaf",
    "tar": rb"(?s).{257}ustar[ \x00]",
}
# Terminals have a use for the bell, the backspace and the escape, and none for these.
_NEVER_TYPED = re.compile(r"[\x00-\x06\x10-\x1a\x1c-\x1f]")


def utf8_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Invalid bytes stay as they are; they are replaced in the few lines that are decoded."""
    head, stream = peek(_bounded(chunks))
    # A stored .gz file may be compressed once more on its way.
    for _ in range(2):
        if head.startswith(b"\x1f\x8b"):
            head, stream = peek(_unpacked(stream))
    for name, magic in _ARCHIVES.items():
        if re.match(magic, head):
            raise InputError(f"the log is packed with {name}; unpack it first (only gzip is read)")
    if encoding := _wide_encoding(head):
        decoded = codecs.iterdecode(stream, encoding, errors="replace")
        head, stream = peek(text.encode() for text in decoded)
    if b"\n" not in head and b"\r" in head:
        return _with_newlines(stream)
    return stream


def is_binary(head: bytes) -> bool:
    """Whether the start of a stream is mostly what no text holds, in whatever encoding."""
    text = head.decode(errors="replace")
    controls = len(_NEVER_TYPED.findall(text))
    return controls > len(text) / 100 and controls + text.count("\ufffd") > len(text) / 4


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and the whole stream."""
    start = bytearray()
    for chunk in chunks:
        start += chunk
        if len(start) >= _HEAD_BYTES:
            break
    return bytes(start[:_HEAD_BYTES]), itertools.chain([bytes(start)], chunks)


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _CHUNK_BYTES):
            yield chunk[start : start + _CHUNK_BYTES]


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero that goes with each ASCII character.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _with_newlines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """For a log whose lines end in a lone carriage return."""
    decoder = io.IncrementalNewlineDecoder(None, translate=True)
    for chunk in chunks:
        yield decoder.decode(chunk.decode("latin-1")).encode("latin-1")


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def read(self, size: int = -1) -> bytes:
        rest = self._rest or memoryview(next(self._chunks, b""))
        self._rest = rest[size:]
        # gzip takes a short read of a header for the end of the file.
        taken = bytearray(rest[:size])
        while len(taken) < size and (more := next(self._chunks, b"")):
            missing = size - len(taken)
            taken += more[:missing]
            self._rest = memoryview(more)[missing:]
        return bytes(taken)


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    total = 0
    with gzip.GzipFile(fileobj=_ChunkFile(chunks), mode="rb") as file:
        try:
            while chunk := file.read1(_CHUNK_BYTES):
                total += len(chunk)
                if total > MAX_UNPACKED_BYTES:
                    raise InputError(f"the log unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
                yield chunk
        except EOFError:
            # A job that is killed leaves its log cut short, and what is there still counts.
            if not total:
                raise InputError("the log is a gzip file that ends before its content") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the log is a damaged gzip file: {error}") from None
