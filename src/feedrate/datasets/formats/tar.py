"""The members of a tar file, read as a stream and never extracted."""

import re
import tarfile
import zlib
from collections.abc import Iterator

from feedrate.datasets.faults import Damage, Unsupported, check_record_size

_BLOCK = tarfile.BLOCKSIZE
_ZEROS = bytes(_BLOCK)
_PAX_ENTRY = re.compile(rb"(\d{1,9}) ([^=]+)=")
_NOT_SPARSE = "Pack it without --sparse."
_LINKS = (tarfile.LNKTYPE, tarfile.SYMTYPE)
# A header is summed with spaces in place of its checksum, whose last byte is one already.
_BLANKED = 7 * ord(" ")
# From the ustar format: a file or an extended header, without a prefix to its name. The groups are
# the name, the size, the checksum and the type.
_USUAL_HEADER = re.compile(
    rb"(.{100}).{24}([0-7]{11})[\0 ].{12}([0-7]{6})\0 ([0x]).{188}\0", re.DOTALL
)


def is_tar(head: bytes, path: str) -> bool:
    if head.startswith(_ZEROS):
        # A tar without members is only zeros, which say nothing by themselves.
        return path.lower().endswith((".tar", ".tgz", ".tar.gz"))
    # The oldest tar format has no magic word, but all have the checksum, taken with itself blank.
    stored = head[148:156].strip(b"\0 ")
    total = sum(head[:148]) + sum(b" " * 8) + sum(head[156:_BLOCK])
    return head[257:262] == b"ustar" or stored.lstrip(b"0") == b"%o" % total


class Members:
    """Yields the name of each file in a tar stream, and its bytes or None for a link.

    `tarfile` does not drive the loop, because it takes a cut-off or corrupt header for the end of
    the archive, and remembers every member that it has seen.
    """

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
            name, size_bytes, kind = _header(block)
            is_empty = kind == tarfile.DIRTYPE or kind in _LINKS
            data = b"" if is_empty else self._data(name, size_bytes)
            extended = True
            if kind == tarfile.GNUTYPE_LONGNAME:
                long_name = data.rstrip(b"\0").decode(errors="replace")
            elif kind == tarfile.XHDTYPE:
                long_name = _pax_path(data) or long_name
            elif kind == tarfile.GNUTYPE_SPARSE:
                raise Unsupported(f"the member {name!r} is a sparse file", _NOT_SPARSE)
            elif kind != tarfile.GNUTYPE_LONGLINK:
                if kind in tarfile.REGULAR_TYPES or kind in _LINKS:
                    yield long_name or name, None if is_empty else data
                long_name, extended = None, False

    def _data(self, name: str, size_bytes: int) -> bytes:
        if size_bytes < 0:
            raise Damage(f"the member {name!r} has a negative size")
        check_record_size(size_bytes)
        data = self._read(size_bytes, -size_bytes % _BLOCK)
        if len(data) < size_bytes:
            raise Damage(f"it is cut off {len(data)} bytes into the {size_bytes} of {name!r}")
        return data

    def _read(self, size_bytes: int, padding_bytes: int = 0) -> bytes:
        """Fewer bytes only at the end of the stream. The padding after them is passed over."""
        at, whole_bytes = self._at, size_bytes + padding_bytes
        if at + whole_bytes <= len(self._buffer):
            self._at += whole_bytes
            self._position += whole_bytes
            return self._buffer[at : at + size_bytes]
        held = [self._buffer[at : at + size_bytes]]
        self._at += len(held[0])
        wanted_bytes = size_bytes - len(held[0])
        while wanted_bytes and (piece := next(self._pieces, b"")):
            held.append(piece[:wanted_bytes])
            self._buffer, self._at = piece, len(held[-1])
            wanted_bytes -= self._at
        self._position += size_bytes - wanted_bytes
        self._read(padding_bytes)
        return b"".join(held)


def _header(block: bytes) -> tuple[str, int, bytes]:
    """A member's name, size and type. `tarfile` takes as long over one as a small JPEG does."""
    usual = _USUAL_HEADER.match(block)
    if usual and block.isascii():
        name, size, checksum, kind = usual.groups()
        # The low half of an Adler-32 is one more than the sum of so few and so small bytes.
        total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(checksum) + _BLANKED
        if total == int(checksum, 8):
            return name.partition(b"\0")[0].decode(), int(size, 8), kind
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError as error:
        raise Damage(f"a member's header is corrupt ({error})") from None
    return header.name, header.size, header.type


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
