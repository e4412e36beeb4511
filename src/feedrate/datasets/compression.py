"""Streaming gzip and zlib, in bounded memory."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from feedrate.datasets.faults import Damage, check_expansion, check_record_size
from feedrate.datasets.storage import READ_BYTES, DataFile
from feedrate.model.magic import GZIP_MAGIC

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_OUTPUT_BYTES = 2 * READ_BYTES


def compression_of(head: bytes) -> str:
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    # RFC 1950: method 8, a window of at most 32 KiB, and two bytes that 31 divides.
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return "none"


def inflated_head(head: bytes, compression: str, size_bytes: int) -> bytes | None:
    """The first bytes of a compressed stream. Empty for an empty one; None if it is unreadable."""
    found = b""
    try:
        while head and len(found) < size_bytes:
            inflater = zlib.decompressobj(_WINDOW_BITS[compression])
            found += inflater.decompress(head, size_bytes - len(found))
            if not inflater.eof:
                return found or None
            head = inflater.unused_data
    except zlib.error:
        # Damage near the start must not hide what the file is.
        before = zlib.decompressobj(_WINDOW_BITS[compression])
        return found + _salvage(before, head)[0] or None
    return found


def inflate(pieces: Iterable[bytes], compression: str) -> Iterator[tuple[bytes, int]]:
    """Each piece of output, with the count of stored bytes that it used. Reads every member."""
    inflater = zlib.decompressobj(_WINDOW_BITS[compression])
    packed_bytes = unpacked_bytes = 0
    for piece in pieces:
        full = False
        while piece or (full and not inflater.eof):
            if inflater.eof:
                # Tape and block devices pad a stream with zeros, which gzip itself accepts.
                if not (piece := piece.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(_WINDOW_BITS[compression])
            before = inflater.copy()
            try:
                output = inflater.decompress(piece, _OUTPUT_BYTES)
            except zlib.error as error:
                output, used_bytes = _salvage(before, piece)
                yield output, used_bytes
                place = f"stored byte {packed_bytes + used_bytes}"
                raise Damage(f"the {compression} stream is corrupt at {place} ({error})") from None
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            used_bytes = len(piece) - len(rest)
            packed_bytes += used_bytes
            unpacked_bytes += len(output)
            check_expansion(packed_bytes, unpacked_bytes)
            yield output, used_bytes
            piece, full = rest, len(output) == _OUTPUT_BYTES
    if not inflater.eof:
        raise Damage(f"the {compression} stream is cut off at stored byte {packed_bytes}")


def _salvage(inflater: Any, piece: bytes) -> tuple[bytes, int]:
    """What comes out before the byte at fault. A call that fails drops all of its output."""
    outputs = []
    with suppress(zlib.error):
        for position in range(len(piece)):
            outputs.append(inflater.decompress(piece[position : position + 1]))
    return b"".join(outputs), len(outputs)


def gunzip(data: bytes) -> bytes:
    """One value that was compressed by itself."""
    outputs, size_bytes = [], 0
    for output, _ in inflate([data], "gzip"):
        size_bytes += len(output)
        check_record_size(size_bytes)
        outputs.append(output)
    return b"".join(outputs)


def content(file: DataFile, requests: int) -> Iterator[bytes]:
    """The file's bytes, with its compression undone."""
    if file.compression == "none":
        return file.pieces(requests)
    return (output for output, _ in inflate(file.pieces(requests), file.compression))
