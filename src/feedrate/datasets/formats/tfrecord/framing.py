"""Split a TFRecord file into its records, checking both checksums of each.

A record is its length (8 bytes), that length's checksum (4), the data, and its checksum (4).
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from google_crc32c import extend
from google_crc32c import value as crc32c

from feedrate.datasets.columns import Array
from feedrate.datasets.compression import content
from feedrate.datasets.faults import Damage, Fault, check_record_size
from feedrate.datasets.format import CHUNK_BYTES, Chunk
from feedrate.datasets.storage import DataFile

HEADER_BYTES = 12
FOOTER_BYTES = 4
# Part of the format: TensorFlow rotates each CRC-32C and adds this.
_MASK_DELTA = 0xA282EAD8

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_LENGTH = struct.Struct("<Q")
_ONES = 0xFFFFFFFF
# Measured: below this count, checking each record by itself is the quicker.
_MANY_RECORDS = 32
# Small records take hundreds of numpy calls a chunk, and threads pass the GIL at each. Measured:
# chunks this many times the usual size make two threads twice as fast.
_SMALL_RECORD_BYTES = 4096
_SMALL_RECORDS_FACTOR = 4


@dataclass(frozen=True)
class Records:
    """A sequence of bytes, left where they lie in one buffer."""

    buffer: bytes
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.buffer.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def __getitem__(self, kept: slice) -> "Records":
        return Records(self.buffer, self.starts[kept], self.ends[kept])


def checksum(data: bytes) -> bytes:
    crc: int = crc32c(data)
    return ((((crc >> 15) | (crc << 17)) + _MASK_DELTA) & _ONES).to_bytes(4, "little")


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and checksum(head[:8]) == head[8:HEADER_BYTES]


def framed(data: bytes) -> bytes:
    length = len(data).to_bytes(8, "little")
    return length + checksum(length) + data + checksum(data)


def chunks(file: DataFile, requests: int) -> Iterator[Chunk]:
    """The records before any fault are delivered, and then it is reported."""
    pieces = content(file, requests)
    rest, offset, good_records, wanted_bytes = b"", 0, 0, 0
    ended, chunk_bytes = False, CHUNK_BYTES
    while not ended:
        buffer, ended, stream_fault = _fill(rest, pieces, max(wanted_bytes, chunk_bytes))
        bounds, wanted_bytes, fault = _split(buffer)
        count, used_bytes = len(bounds) - 1, int(bounds[-1])
        if count:
            records = Records(buffer, bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES)
            numbers, offsets = range(good_records, good_records + count), bounds[:-1] + offset
            yield Chunk(file, numbers, offsets, records, used_bytes)  # type: ignore[arg-type]
        are_small = 0 < used_bytes <= count * _SMALL_RECORD_BYTES
        chunk_bytes = CHUNK_BYTES * (_SMALL_RECORDS_FACTOR if are_small else 1)
        good_records += count
        offset += used_bytes
        rest = buffer[used_bytes:]
        fault = fault or stream_fault
        if ended and rest and not fault:
            whole = f"a record of {wanted_bytes} bytes" if wanted_bytes else "a record's header"
            fault = Damage(f"it is cut off {len(rest)} bytes into {whole}")
        if fault:
            raise fault.at(file.name, offset, good_records, file.compression != "none")


def _fill(
    start: bytes, pieces: Iterator[bytes], size_bytes: int
) -> tuple[bytes, bool, Fault | None]:
    """At least this many bytes, whether the stream ended first, and the fault that ended it."""
    held, held_bytes = [start], len(start)
    try:
        for piece in pieces:
            held.append(piece)
            held_bytes += len(piece)
            if held_bytes >= size_bytes:
                return b"".join(held), False, None
    except Fault as fault:
        return b"".join(held), True, fault
    return b"".join(held), True, None


def _split(buffer: bytes) -> tuple[Array, int, Fault | None]:
    """The bounds of the whole and sound records, the size of the unfinished one, and any fault."""
    bounds = _follow_lengths(buffer)
    records, fault = len(bounds) - 1, None
    if records < _MANY_RECORDS or not _all_sound(buffer, bounds):
        records, fault = _sound_records(buffer, bounds.tolist())
    header = buffer[bounds[-1] : bounds[-1] + HEADER_BYTES]
    if fault or len(header) < HEADER_BYTES:
        return bounds[: records + 1], 0, fault
    try:
        return bounds, _declared_length(header) + _FRAME_BYTES, None
    except Fault as bad_header:
        return bounds, 0, bad_header


def _follow_lengths(buffer: bytes) -> Array:
    """Where records would start if every length were true, up to the first that is not whole."""
    bounds, at, length_at = [], 0, _LENGTH.unpack_from
    # The only loop over single records, so it does nothing else, and ends by running off the end.
    with suppress(struct.error, OverflowError):
        while True:
            bounds.append(at)
            at += length_at(buffer, at)[0] + _FRAME_BYTES
    if at > len(buffer):
        bounds.pop()
    return np.array(bounds, np.int64)


def _sound_records(buffer: bytes, bounds: list[int]) -> tuple[int, Fault | None]:
    """How many come before the first fault."""
    for index, (start, end) in enumerate(pairwise(bounds)):
        data = start + HEADER_BYTES
        try:
            _declared_length(buffer[start:data])
        except Fault as fault:
            return index, fault
        if checksum(buffer[data : end - FOOTER_BYTES]) != buffer[end - FOOTER_BYTES : end]:
            return index, Damage("a record has a bad checksum")
    return len(bounds) - 1, None


def _all_sound(buffer: bytes, bounds: Array) -> bool:
    """Check all the checksums in one call, since a call costs as much as 5 KB of data.

    A CRC starts with its register at all ones and ends by inverting it. Four bytes equal to the
    register clear it, and four of ones before any data have the same effect as that start. So in a
    copy, each checksum is unmasked and inverted, and the four bytes after it are inverted: a run of
    sound records then leaves a register that starts at zero at zero.
    """
    copy = np.frombuffer(buffer, np.uint8, bounds[-1]).copy()
    words = np.ndarray(len(copy) - FOOTER_BYTES + 1, "<u4", copy, strides=(1,))
    starts, footers = bounds[:-1], bounds[1:] - FOOTER_BYTES
    for sums in (starts + _LENGTH.size, footers):
        rotated = words[sums] - np.uint32(_MASK_DELTA)
        words[sums] = ~((rotated << 15) | (rotated >> 17))
    # For data of under four bytes this reaches into its checksum, which is as it should be.
    for firsts in (starts, starts + HEADER_BYTES):
        words[firsts] ^= _ONES
    return bool(extend(_ONES, copy) == _ONES)


def _declared_length(header: bytes) -> int:
    if not starts_with_record(header):
        raise Damage("a record's length has a bad checksum")
    length: int = _LENGTH.unpack_from(header)[0]
    check_record_size(length)
    return length
