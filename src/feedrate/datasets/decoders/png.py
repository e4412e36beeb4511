"""A short cut for PNGs as OpenCV writes them, which is every PNG in a Petastorm dataset.

Each of their lines uses the Sub filter, whose inverse is a running sum. That leaves inflating as
the main cost, and ISA-L does it twice as fast as the zlib inside the image libraries. Any other
PNG, valid or not, is left to those libraries.
"""

import importlib
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedrate.datasets.columns import Array

try:
    _zlib: Any = importlib.import_module("isal.isal_zlib")
except ImportError:
    _zlib = zlib
BEATS_OPENCV = _zlib is not zlib
"""Measured: on plain zlib the short cut beats Pillow, and only ties with OpenCV."""

# The IHDR chunk always comes first, which fixes these positions.
_HEADER = struct.Struct(">16xIIBBxxB")
_CHUNK = struct.Struct(">I4s")
# From the PNG specification.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHANNELS = {0: 1, 2: 3, 6: 4}
_DEEP_GREY_WITH_ALPHA = (16, 4)
_SUB_FILTER = 1
# Other writers choose a filter for each line, and show it within the first few.
_LINES_TRIED = 4
# A larger picture makes long calls by itself, and several would fall out of the cache.
_ALIKE_BYTES = 256 << 10


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    bits: int
    interlaced: bool


def png_header(data: bytes) -> Header | None:
    """None unless the samples are whole bytes of grey, RGB or RGBA, or Pillow would cut them."""
    if len(data) < _HEADER.size:
        return None
    width, height, bits, colour, interlace = _HEADER.unpack_from(data)
    if (bits, colour) == _DEEP_GREY_WITH_ALPHA:
        return Header(height, width, 4, bits, bool(interlace))
    if bits not in (8, 16) or colour not in _CHANNELS:
        return None
    return Header(height, width, _CHANNELS[colour], bits, bool(interlace))


def decode_simple(data: bytes, header: Header) -> Array | None:
    lines = _lines(data, header)
    return None if lines is None else np.asarray(_pixels(bytearray(lines), header)[0])


def decode_alike(cells: Sequence[bytes | None]) -> Array | None:
    """Pictures of one size as one array, or None unless all of them take the short cut.

    Each numpy call hands the GIL to another thread, so threads gain from fewer and longer calls.
    """
    first = cells[0]
    if not BEATS_OPENCV or not first or not first.startswith(_SIGNATURE):
        return None
    header = png_header(first)
    size_bytes = header.height * (1 + header.width * header.channels) if header else 0
    if header is None or size_bytes > _ALIKE_BYTES:
        return None
    inflated = np.empty(len(cells) * size_bytes, np.uint8).data
    for index, cell in enumerate(cells):
        lines = _lines(cell, header) if cell and cell.startswith(first[: _HEADER.size]) else None
        if lines is None:
            return None
        inflated[index * size_bytes : (index + 1) * size_bytes] = lines
    return _pixels(inflated, header)


def _lines(data: bytes, header: Header) -> bytes | None:
    """The inflated lines, each after its filter's byte, if all use the Sub filter."""
    height, width, channels, bits, interlaced = header
    if bits != 8 or interlaced or not height * width or not (stream := _stream(data)):
        return None
    line_bytes = 1 + width * channels
    inflater = _zlib.decompressobj()
    try:
        lines: bytes = inflater.decompress(stream, _LINES_TRIED * line_bytes)
        if set(lines[::line_bytes]) != {_SUB_FILTER}:
            return None
        if not inflater.eof:
            lines += inflater.decompress(inflater.unconsumed_tail, height * line_bytes)
    except _zlib.error:
        return None
    if not inflater.eof or len(lines) != height * line_bytes:
        return None
    return lines if lines[::line_bytes].count(_SUB_FILTER) == height else None


def _pixels(inflated: bytearray | memoryview, header: Header) -> Array:
    """Uses up `inflated` as working space: fresh memory costs a page fault every 4 KiB."""
    height, width, channels = header[:3]
    stored = np.frombuffer(inflated, np.uint8)
    steps = stored.reshape(-1, 1 + width * channels)[:, 1:].copy()
    sums = _running_sum(steps, stored[: steps.size].reshape(steps.shape), channels)
    return sums.reshape((-1, height, width, channels) if channels > 1 else (-1, height, width))


def _running_sum(sums: Array, spare: Array, distance: int) -> Array:
    """Along each line, by adding at doubling distances. `np.cumsum` takes a byte at a time."""
    while distance < sums.shape[1]:
        # One long addition is the fastest. It runs over the ends of lines, which are then reset.
        flat = sums.reshape(-1)
        np.add(flat[distance:], flat[:-distance], out=spare.reshape(-1)[distance:])
        spare[:, :distance] = sums[:, :distance]
        sums, spare, distance = spare, sums, 2 * distance
    return sums


def _stream(data: bytes) -> bytes | None:
    """The compressed pixels, if the file is whole, passes its checksums and holds nothing else."""
    view, at = memoryview(data), len(_SIGNATURE)
    pieces: list[memoryview] = []
    while at + _CHUNK.size <= len(data):
        size_bytes, kind = _CHUNK.unpack_from(data, at)
        end = at + _CHUNK.size + size_bytes
        if _zlib.crc32(view[at + 4 : end]).to_bytes(4, "big") != data[end : end + 4]:
            return None
        if kind == b"IEND":
            return b"".join(pieces)
        if kind == b"IDAT":
            pieces.append(view[at + _CHUNK.size : end])
        elif kind != b"IHDR":
            return None
        at = end + 4
    return None
