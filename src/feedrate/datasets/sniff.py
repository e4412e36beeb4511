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
    rb"|(?P<webp>RIFF....WEBP)|(?P<bmp>BM....\0\0\0\0)|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<ppm>P[56]\s[\d#])",
    re.DOTALL,
)
IMAGE_SUFFIXES = frozenset(
    ["png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "ppm", "pgm"]
)
WEB_PAGE = "a web page"
# What feedrate does not read, as it follows "it is". The magic numbers are from each specification.
_OTHER_PICTURES = {
    "an AVIF picture": rb"....ftypavi[fs]",
    "a HEIF picture": rb"....ftyp(hei[cmsx]|hev[cx]|m[is]f1)",
    "a JPEG 2000 picture": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL picture": rb"\0\0\0\x0cJXL |\xff\x0a",
    "an OpenEXR picture": rb"v/1\x01",
    "a Netpbm picture other than binary PGM or PPM": rb"P[1-47Ff]\s+[\d#W]",
}
_PACKINGS = {
    "compressed with bzip2": rb"BZh[1-9]",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with Zstandard": rb"\(\xb5/\xfd",
    "compressed with LZ4": rb'\x04"M\x18',
    "a zip archive": rb"PK\x03\x04",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    # Met only after inflating: plain Parquet has been recognised by then.
    "Parquet inside gzip": rb"PAR1",
}
_STORES = {
    "an Arrow IPC (Feather) file": rb"ARROW1|FEA1",
    "an Arrow IPC stream": rb"\xff\xff\xff\xff..[\0-\x0f]\0[\x04-\x40]\0\0\0",
    "an HDF5 file": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n",
    "a NetCDF file": rb"CDF[\x01\x02\x05]",
    "a MATLAB file": rb"MATLAB \d",
    "a NumPy array (.npy)": rb"\x93NUMPY",
    "a NumPy archive (.npz)": rb"PK\x03\x04.{26}[ -~]{1,200}\.npy",
    "a PyTorch file": rb"PK\x03\x04.{26}[ -~]{1,200}/data\.pkl",
    "a safetensors file": rb'....\0\0\0\0\{"',
    "a pickle": rb"\x80([\x04\x05]\x95|[\x02-\x05][]}(c])",
    "an ORC file": rb"ORC[\0-\x1f]",
    "an Avro file": rb"Obj\x01",
    "an SQLite database": rb"SQLite format 3",
    "an LMDB database": rb".{16}\xde\xc0\xef\xbe",
    "an ArrayRecord (Riegeli) file": rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
    "an MXNet RecordIO file": rb"\x0a\x23\xd7\xce",
    "a DICOM file": rb".{128}DICM",
    "a NIfTI file": rb".{344}n\+1\0",
    "a FITS file": rb"SIMPLE  =",
    "an audio file": rb"RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]|....ftypM4A",
    "a video file": rb"....ftyp(?!avi[fs]|hei|hev|m[is]f1)|RIFF....AVI |\x1a\x45\xdf\xa3",
    "a PDF file": rb"%PDF-",
    "a Photoshop document": rb"8BPS",
    WEB_PAGE: rb"(?i:\s*<(!doctype html|html))",
    "JSON text": rb'\s*(\{\s*"|\[\s*[\[{"])',
}
_OTHER_MAGIC = {
    name: re.compile(magic, re.DOTALL)
    for name, magic in (_STORES | _OTHER_PICTURES | _PACKINGS).items()
}
OTHER_FORMATS = frozenset(_OTHER_MAGIC)
OTHER_PICTURES = frozenset(_OTHER_PICTURES)
PACKINGS = frozenset(_PACKINGS)


def image_kind(data: bytes) -> str | None:
    match = _IMAGE_MAGIC.match(data)
    return match.lastgroup if match else None


def other_format(data: bytes) -> str | None:
    return next((name for name, magic in _OTHER_MAGIC.items() if magic.match(data)), None)


def _is_tar(head: bytes) -> bool:
    # The oldest tar format has no magic word, but all have the checksum, taken with itself blank.
    stored = head[148:156].strip(b"\0 ")
    total = sum(head[:148]) + sum(b" " * 8) + sum(head[156:_TAR_HEADER_BYTES])
    return head[257:262] == b"ustar" or stored.lstrip(b"0") == b"%o" % total


def sniff(file: DataFile) -> tuple[str, str]:
    """The kind of content and the compression.

    The kind is a format that is read, one of `OTHER_FORMATS`, "empty", "lfs" or "unknown".
    """
    head = file.head(_HEAD_BYTES)
    # A record's length can look like any magic number, so its checksum is tried first.
    if starts_with_record(head):
        return "tfrecord", "none"
    if _is_tar(head):
        return "webdataset", "none"
    if head.startswith((b"PAR1", b"PARE")):
        return "parquet", "none"
    if head.startswith(LFS_POINTER):
        return "lfs", "none"
    if image_kind(head):
        return "image-folder", "none"
    compression = compression_of(head)
    inner = head if compression == "none" else inflated_head(head, compression, _TAR_HEADER_BYTES)
    if inner is None:
        return other_format(head) or "unknown", compression
    if starts_with_record(inner):
        return "tfrecord", compression
    if _is_tar(inner):
        return "webdataset", compression
    if inner[:_TAR_HEADER_BYTES] == bytes(_TAR_HEADER_BYTES) and file.relative.endswith(
        (".tar", ".tgz", ".tar.gz")
    ):
        # A tar without members is only zeros, which say nothing by themselves.
        return "webdataset", compression
    return (other_format(inner) or "unknown" if inner else "empty"), compression
