"""Split a TFRecord file into its records, checking both checksums of each."""

from collections.abc import Iterator

import numpy as np
from google_crc32c import value as crc32c

from feedrate.datasets.base import CHUNK_BYTES, Chunk
from feedrate.datasets.compression import content
from feedrate.datasets.limits import Damage, check_record_size, damaged
from feedrate.datasets.storage import DataFile
from feedrate.datasets.tfrecord.checksum import FOOTER_BYTES, HEADER_BYTES, mask, starts_with_record

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES


def chunks(file: DataFile) -> Iterator[Chunk]:
    """The records before any damage are delivered, and then it is reported."""
    pieces = content(file)
    rest, offset, good_records, wanted_bytes = b"", 0, 0, 0
    ended = False
    while not ended:
        buffer, ended, stream_damage = _fill(rest, pieces, max(wanted_bytes, CHUNK_BYTES))
        records, bounds, wanted_bytes, damage = _split(buffer)
        if records:
            numbers = range(good_records, good_records + len(records))
            yield Chunk(file, numbers, np.array(bounds[:-1]) + offset, records, bounds[-1])
        good_records += len(records)
        offset += bounds[-1]
        rest = buffer[bounds[-1] :]
        damage = damage or stream_damage
        if ended and rest and not damage:
            whole = f"a record of {wanted_bytes} bytes" if wanted_bytes else "a record's header"
            damage = Damage(f"it is cut off {len(rest)} bytes into {whole}")
        if damage:
            unpacked = "" if file.compression == "none" else " (the offset is after inflating)"
            raise damaged(file.name, offset, good_records, f"{damage}{unpacked}")


def _fill(
    start: bytes, pieces: Iterator[bytes], size_bytes: int
) -> tuple[bytes, bool, Damage | None]:
    """At least this many bytes, whether the stream ended first, and the damage that ended it."""
    held, held_bytes = [start], len(start)
    try:
        for piece in pieces:
            held.append(piece)
            held_bytes += len(piece)
            if held_bytes >= size_bytes:
                return b"".join(held), False, None
    except Damage as damage:
        return b"".join(held), True, damage
    return b"".join(held), True, None


def _split(buffer: bytes) -> tuple[list[bytes], list[int], int, Damage | None]:
    """The whole records, their bounds, the size of the unfinished one, and any damage."""
    records: list[bytes] = []
    bounds = [0]
    # Few lengths occur, so a header is checked once and then looked up.
    frame_bytes: dict[bytes, int] = {}
    start, size, wanted_bytes, damage = 0, len(buffer), 0, None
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
            except Damage as bad_header:
                damage = bad_header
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
    return records, bounds, wanted_bytes, damage


def _length(header: bytes) -> int:
    if not starts_with_record(header):
        raise Damage("a record's length has a bad checksum")
    length = int.from_bytes(header[:8], "little")
    check_record_size(length)
    return length
