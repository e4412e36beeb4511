"""The members of a tar stream.

`tarfile` parses each header. It does not drive the loop, because it takes a cut-off or corrupt
header for the end of the archive, and remembers every member that it has seen.
"""

import re
import tarfile
from collections.abc import Iterator

from feedrate.datasets.faults import Damage, Unsupported
from feedrate.datasets.limits import check_record_size

_BLOCK = tarfile.BLOCKSIZE
_ZEROS = bytes(_BLOCK)
_PAX_ENTRY = re.compile(rb"(\d{1,9}) ([^=]+)=")
_NOT_SPARSE = "Pack it without --sparse."
_LINKS = (tarfile.LNKTYPE, tarfile.SYMTYPE)


class Members:
    """Yields the name of each file, and its bytes or None for a link."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._buffer, self._at = b"", 0
        self._position = 0
        self.offset = 0
        """Of the first header of the member that is being read, or was last yielded."""

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        closed, long_name = False, None
        extended = False
        while True:
            if not extended:
                self.offset = self._position
            block = self._read(_BLOCK)
            if closed and not block.strip(b"\0") and len(block) < _BLOCK:
                return
            if len(block) < _BLOCK:
                raise Damage("it is cut off before the archive's end marker")
            # Reading goes on past the marker: archives get joined, and gzip's checksum comes last.
            if closed := block == _ZEROS:
                continue
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except tarfile.HeaderError as error:
                raise Damage(f"a member's header is corrupt ({error})") from None
            data = b"" if header.isdir() or header.type in _LINKS else self._data(header)
            extended = True
            if header.type == tarfile.GNUTYPE_LONGNAME:
                long_name = data.rstrip(b"\0").decode(errors="replace")
            elif header.type == tarfile.XHDTYPE:
                long_name = _pax_path(data) or long_name
            elif header.type == tarfile.GNUTYPE_SPARSE:
                raise Unsupported(f"the member {header.name!r} is a sparse file", _NOT_SPARSE)
            elif header.type != tarfile.GNUTYPE_LONGLINK:
                if header.isreg() or header.type in _LINKS:
                    yield long_name or header.name, data if header.isreg() else None
                long_name, extended = None, False

    def _data(self, header: tarfile.TarInfo) -> bytes:
        if header.size < 0:
            raise Damage(f"the member {header.name!r} has a negative size")
        check_record_size(header.size)
        data = self._read(header.size)
        if len(data) < header.size:
            raise Damage(
                f"it is cut off {len(data)} bytes into the {header.size} of {header.name!r}"
            )
        self._read(-header.size % _BLOCK)
        return data

    def _read(self, size_bytes: int) -> bytes:
        """Fewer bytes only at the end of the stream."""
        data = self._buffer[self._at : self._at + size_bytes]
        self._at += len(data)
        if wanted_bytes := size_bytes - len(data):
            held = [data]
            for piece in self._pieces:
                held.append(piece[:wanted_bytes])
                self._buffer, self._at = piece, len(held[-1])
                if not (wanted_bytes := wanted_bytes - self._at):
                    break
            data = b"".join(held)
        self._position += len(data)
        return data


def _pax_path(data: bytes) -> str | None:
    """Each entry is "<its own length> key=value" and a newline."""
    path, at = None, 0
    while entry := _PAX_ENTRY.match(data, at):
        at += int(entry[1])
        if not entry.end() < at <= len(data):
            raise Damage("an extended header is corrupt")
        if entry[2] == b"path":
            path = data[entry.end() : at - 1].decode(errors="replace")
        elif entry[2] == b"size" and (size := data[entry.end() : at - 1]).isdigit():
            # Only a size that the plain header cannot hold differs from it, and that is 8 GiB.
            check_record_size(int(size[:20]))
        elif entry[2].startswith(b"GNU.sparse"):
            raise Unsupported("a member is a sparse file", _NOT_SPARSE)
    return path
