"""Split a TFRecord file into its records, checking both checksums of each."""

from collections.abc import Iterator

import numpy as np
from google_crc32c import value as crc32c

from feedrate.datasets.base import CHUNK_BYTES, Chunk
from feedrate.datasets.compression import content
from feedrate.datasets.faults import Damage, Fault
from feedrate.datasets.limits import check_record_size
from feedrate.datasets.storage import DataFile
from feedrate.datasets.tfrecord.checksum import FOOTER_BYTES, HEADER_BYTES, mask, starts_with_record

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES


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
                frame_bytes[header] = _length(header) + _FRAME_BYTES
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


def _length(header: bytes) -> int:
    if not starts_with_record(header):
        raise Damage("a record's length has a bad checksum")
    length = int.from_bytes(header[:8], "little")
    check_record_size(length)
    return length
