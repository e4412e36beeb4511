"""What a file holds, judged by its first bytes."""

import re

from feedrate.datasets.compression import compression_of, inflated_head
from feedrate.datasets.storage import DataFile
from feedrate.datasets.tfrecord.checksum import starts_with_record

# One disk page: room for a gzip header with a file name, and a tar header behind it.
_HEAD_BYTES = 4096
_TAR_HEADER_BYTES = 512
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_IMAGE_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<bmp>BM....\0\0\0\0)|(?P<tiff>II\*\0|MM\0\*)|(?P<ppm>P[56]\s[\d#])",
    re.DOTALL,
)
_UNREAD_MAGIC = {b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"(\xb5/\xfd": "Zstandard", b"PK\3\4": "zip"}
IMAGE_SUFFIXES = frozenset(
    ["png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "ppm", "pgm"]
)


def image_kind(data: bytes) -> str | None:
    match = _IMAGE_MAGIC.match(data)
    return match.lastgroup if match else None


def unread_compression(file: DataFile) -> str | None:
    head = file.head(8)
    return next((name for magic, name in _UNREAD_MAGIC.items() if head.startswith(magic)), None)


def _is_tar(head: bytes) -> bool:
    # The oldest tar format has no magic word, but all have the checksum, taken with itself blank.
    stored = head[148:156].strip(b"\0 ")
    total = sum(head[:148]) + sum(b" " * 8) + sum(head[156:_TAR_HEADER_BYTES])
    return head[257:262] == b"ustar" or stored.lstrip(b"0") == b"%o" % total


def sniff(file: DataFile) -> tuple[str, str]:
    """The kind of content (a format, "empty", "lfs" or "unknown") and the compression."""
    head = file.head(_HEAD_BYTES)
    # A record's length can look like any magic number, so its checksum is tried first.
    if starts_with_record(head):
        return "tfrecord", "none"
    if _is_tar(head):
        return "webdataset", "none"
    if head.startswith(b"PAR1"):
        return "parquet", "none"
    if head.startswith(LFS_POINTER):
        return "lfs", "none"
    if image_kind(head):
        return "image-folder", "none"
    compression = compression_of(head)
    inner = head if compression == "none" else inflated_head(head, compression, _TAR_HEADER_BYTES)
    if inner is None:
        return "unknown", compression
    if starts_with_record(inner):
        return "tfrecord", compression
    if _is_tar(inner):
        return "webdataset", compression
    if inner[:_TAR_HEADER_BYTES] == bytes(_TAR_HEADER_BYTES) and file.relative.endswith(
        (".tar", ".tgz", ".tar.gz")
    ):
        # A tar without members is only zeros, which say nothing by themselves.
        return "webdataset", compression
    return ("unknown" if inner else "empty"), compression
