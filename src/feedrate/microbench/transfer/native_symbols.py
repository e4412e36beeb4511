"""Name the functions at addresses in this process, from the libraries' own symbol tables."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

# From elf.h, for 64-bit little-endian files.
_MAGIC = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("", "V3"), ("address", "<u8"), ("size", "<u8")]
)
_SYMTAB, _DYNSYM, _LOAD, _FUNCTION = 2, 11, 1, 2
# glibc picks one of many unnamed versions of each for the processor. They are where a copy's time
# goes. A version's entry point jumps into code that lies within this distance after it.
_PICKED = ("memcpy", "memset", "memcmp")
_PICKED_BYTES = 2048
LONGEST_NAME = 200


def names(addresses: Iterable[int]) -> dict[int, str]:
    """An address in no known function is named by its library, in brackets."""
    with open("/proc/self/maps", errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in file]
    spans = [([int(end, 16) for end in row[0].split("-")], row) for row in rows if "x" in row[1]]
    found: dict[int, str] = {}
    offsets: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for address in addresses:
        found[address] = "[generated code]"
        for (start, end), row in spans:
            if start <= address < end and len(row) > 5:
                found[address] = _picked(address) or f"[{os.path.basename(row[5]).strip('[]')}]"
                offsets[row[5]][address] = address - start + int(row[2], 16)
    for path, wanted in offsets.items():
        with contextlib.suppress(OSError, ValueError, struct.error):
            found |= _in_library(path, wanted)
    return found


def _in_library(path: str, offsets: dict[int, int]) -> dict[int, str]:
    """Takes the place in the file of each address."""
    with open(path, "rb") as file:
        elf = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if elf[: len(_MAGIC)] != _MAGIC:
        return {}
    segments_at, sections_at, segment_count, section_count = struct.unpack_from("<32xQQ8xH2xH", elf)
    segments = [
        _SEGMENT.unpack_from(elf, segments_at + index * _SEGMENT.size)
        for index in range(segment_count)
    ]
    sections = [
        _SECTION.unpack_from(elf, sections_at + index * _SECTION.size)
        for index in range(section_count)
    ]
    # The full table sorts first. A stripped library has only that of its exported functions.
    _, table_at, size_bytes, link = min(each for each in sections if each[0] in (_SYMTAB, _DYNSYM))
    symbols = np.frombuffer(elf, _SYMBOL, size_bytes // _SYMBOL.itemsize, table_at)
    symbols = symbols[(symbols["info"] & 0xF == _FUNCTION) & (symbols["size"] > 0)]
    order = np.argsort(symbols["address"])
    starts = symbols["address"][order].astype(np.int64)
    found = {}
    for address, offset in offsets.items():
        for kind, file_start, start, length in segments:
            if kind == _LOAD and file_start <= offset < file_start + length:
                place = offset - file_start + start
                index = int(np.searchsorted(starts, place, "right")) - 1
                if index >= 0 and place - starts[index] < (symbol := symbols[order[index]])["size"]:
                    name_at = sections[link][1] + int(symbol["name"])
                    found[address] = _readable(elf[name_at : elf.find(b"\0", name_at)])
    return found


def _picked(address: int) -> str | None:
    libc = ctypes.CDLL(None)
    starts = {name: ctypes.cast(libc[name], ctypes.c_void_p).value or 0 for name in _PICKED}
    return next((name for name, at in starts.items() if 0 <= address - at < _PICKED_BYTES), None)


@functools.cache
def _readable(symbol: bytes) -> str:
    """Without the template and function arguments, which can fill a page."""
    name = _demangled(symbol).decode(errors="replace").replace("(anonymous namespace)::", "")
    changes = 1
    while changes:
        name, changes = re.subn(r"<[^<>]*>|\([^()]*\)", "", name)
    return name.replace(" const", "").removeprefix("void ")[:LONGEST_NAME]


def _demangled(symbol: bytes) -> bytes:
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        if symbol.startswith(b"_Z"):
            return demangle(symbol, None, None, None) or symbol
    return symbol
