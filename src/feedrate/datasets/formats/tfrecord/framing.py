"""Split a TFRecord file into its records, checking both checksums of each.

A record is its length (8 bytes), that length's checksum (4), the data, and its checksum (4).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from feedrate.datasets.compression import content
from feedrate.datasets.faults import Damage, Fault, check_record_size
from feedrate.datasets.format import CHUNK_BYTES, Chunk
from feedrate.datasets.storage import DataFile

HEADER_BYTES = 12
FOOTER_BYTES = 4
# Part of the format: TensorFlow rotates each CRC-32C and adds this.
_MASK_DELTA = 0xA282EAD8

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES


def mask(crc: Any) -> Any:
    """Of one number, or of an array of 64-bit ones."""
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def checksum(data: bytes) -> bytes:
    return int(mask(crc32c(data))).to_bytes(4, "little")


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and checksum(head[:8]) == head[8:HEADER_BYTES]


def framed(data: bytes) -> bytes:
    length = len(data).to_bytes(8, "little")
    return length + checksum(length) + data + checksum(data)


def chunks(file: DataFile, requests: int) -> Iterator[Chunk]:
    """The records before any fault are delivered, and then it is reported."""
    pieces = content(file, requests)
    rest, offset, good_records, wanted_bytes = b"", 0, 0, 0
    ended = False
    while not ended:
        buffer, ended, stream_fault = _fill(rest, pieces, max(wanted_bytes, CHUNK_BYTES))
        records, bounds, wanted_bytes, fault = _split(buffer)
        if records:
            numbers = range(good_records, good_records + len(records))
            yield Chunk(file, numbers, np.array(bounds[:-1]) + offset, records, bounds[-1])
        good_records += len(records)
        offset += bounds[-1]
        rest = buffer[bounds[-1] :]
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


def _split(buffer: bytes) -> tuple[list[bytes], list[int], int, Fault | None]:
    """The whole records, their bounds, the size of the unfinished one, and any fault."""
    records: list[bytes] = []
    bounds = [0]
    # Few lengths occur, so a header is checked once and then looked up.
    frame_bytes: dict[bytes, int] = {}
    start, size, wanted_bytes, fault = 0, len(buffer), 0, None
    while True:
        data = start + HEADER_BYTES
        header = buffer[start:data]
        try:
            end = start + frame_bytes[header]
        except KeyError:
            if data > size:
                break
            try:
                frame_bytes[header] = _declared_length(header) + _FRAME_BYTES
            except Fault as bad_header:
                fault = bad_header
                break
            continue
        if end > size:
            wanted_bytes = end - start
            break
        records.append(buffer[data : end - FOOTER_BYTES])
        bounds.append(end)
        start = end
    if records:
        words = np.ndarray(size - FOOTER_BYTES + 1, "<u4", buffer, strides=(1,))
        stored = words[np.array(bounds[1:]) - FOOTER_BYTES]
        wrong = mask(np.fromiter(map(crc32c, records), np.int64, len(records))) != stored
        if wrong.any():
            good = int(wrong.argmax())
            return records[:good], bounds[: good + 1], 0, Damage("a record has a bad checksum")
    return records, bounds, wanted_bytes, fault


def _declared_length(header: bytes) -> int:
    if not starts_with_record(header):
        raise Damage("a record's length has a bad checksum")
    length = int.from_bytes(header[:8], "little")
    check_record_size(length)
    return length
