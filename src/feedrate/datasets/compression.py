"""Streaming gzip and zlib, and the other compressions that text comes in, in bounded memory."""

import importlib.util
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from feedrate.datasets.faults import Damage, check_expansion, check_record_size
from feedrate.datasets.signatures import COMPRESSIONS
from feedrate.datasets.storage import READ_BYTES, DataFile
from feedrate.model.magic import GZIP_MAGIC

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_OUTPUT_BYTES = 2 * READ_BYTES
# It has no build for some processors.
_HAS_ISAL = importlib.util.find_spec("isal") is not None


def compression_of(head: bytes) -> str:
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    # RFC 1950: method 8, a window of at most 32 KiB, and two bytes that 31 divides.
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return next(
        (name for name, (_, magic) in COMPRESSIONS.items() if re.match(magic, head)), "none"
    )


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


def inflate(pieces: Callable[[], Iterable[bytes]], compression: str) -> Iterator[tuple[bytes, int]]:
    """Each piece of output, with the count of stored bytes that it used. Reads every member.

    ISA-L is 1.4 to 3 times as fast as zlib, but cannot say where a stream is damaged. So one that
    it refuses is read again with zlib, which goes on from there.
    """
    if compression in COMPRESSIONS:
        yield from _through_a_file(pieces(), compression)
        return
    done_bytes = used_bytes = 0
    if _HAS_ISAL:
        with suppress(Damage):
            for output, used in _with_isal(pieces(), compression):
                done_bytes, used_bytes = done_bytes + len(output), used_bytes + used
                yield output, used
            return
    for output, used in _with_zlib(pieces(), compression):
        if len(output) > done_bytes or used > used_bytes:
            yield output[done_bytes:], max(used - used_bytes, 0)
        done_bytes, used_bytes = max(done_bytes - len(output), 0), max(used_bytes - used, 0)


def _with_isal(pieces: Iterable[bytes], compression: str) -> Iterator[tuple[bytes, int]]:
    igzip_lib: Any = importlib.import_module("isal.igzip_lib")
    # Unlike a `decompressobj`, it lets go of the GIL once for the whole of an output.
    flag = igzip_lib.DECOMP_GZIP if compression == "gzip" else igzip_lib.DECOMP_ZLIB
    inflater = igzip_lib.IgzipDecompressor(flag)
    packed_bytes = unpacked_bytes = 0
    for piece in pieces:
        piece_bytes = len(piece)
        packed_bytes += piece_bytes
        while piece := piece.lstrip(b"\0") if inflater.eof else piece:
            if inflater.eof:
                inflater = igzip_lib.IgzipDecompressor(flag)
            while piece or not (inflater.eof or inflater.needs_input):
                try:
                    output, piece = inflater.decompress(piece, _OUTPUT_BYTES), b""
                except igzip_lib.IsalError as error:
                    raise Damage(str(error)) from None
                unpacked_bytes += len(output)
                check_expansion(packed_bytes, unpacked_bytes)
                yield output, 0
            piece = inflater.unused_data if inflater.eof else b""
        yield b"", piece_bytes
    if not inflater.eof:
        raise Damage("it is cut off")


def _with_zlib(pieces: Iterable[bytes], compression: str) -> Iterator[tuple[bytes, int]]:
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


class _Joined(io.RawIOBase):
    """Pieces, as a file that counts what is read."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._piece = iter(pieces), io.BytesIO()
        self.read_bytes = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if not (data := self._piece.read(size)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            data = self._piece.read(size)
        self.read_bytes += len(data)
        return data


def _through_a_file(pieces: Iterable[bytes], compression: str) -> Iterator[tuple[bytes, int]]:
    import lzma

    import pyarrow as pa

    stored: Any = _Joined(pieces)
    codec = compression.replace("bzip2", "bz2")
    packed_bytes = unpacked_bytes = 0
    try:
        with (
            lzma.open(stored) if codec == "xz" else pa.CompressedInputStream(stored, codec) as file
        ):
            while output := file.read(READ_BYTES):
                unpacked_bytes += len(output)
                check_expansion(stored.read_bytes, unpacked_bytes)
                yield output, stored.read_bytes - packed_bytes
                packed_bytes = stored.read_bytes
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise Damage(f"the {compression} stream is cut off or corrupt ({error})") from None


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
    for output, _ in _with_zlib([data], "gzip"):
        size_bytes += len(output)
        check_record_size(size_bytes)
        outputs.append(output)
    return b"".join(outputs)


def content(file: DataFile, requests: int) -> Iterator[bytes]:
    """The file's bytes, with its compression undone."""
    if file.compression == "none":
        return file.pieces(requests)
    outputs = inflate(lambda: file.pieces(requests), file.compression)
    return (output for output, _ in outputs if output)
