"""What bytes are, judged by their start: a picture, or content that feedrate only names."""

import codecs
import enum
import re
from dataclasses import dataclass

_IMAGE_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<bmp>BM....\0\0\0\0)|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<ppm>P[56]\s[\d#])",
    re.DOTALL,
)
ARROW_MAGIC = b"ARROW1"
JSON_LINES_SUFFIXES = ("jsonl", "ndjson", "jsonlines")
# A stream has no magic word. It starts with a marker, its schema's size, and an offset in that.
ARROW_START = re.compile(
    ARROW_MAGIC + rb"|\xff\xff\xff\xff..[\0-\x0f]\0[\x04-\x40]\0\0\0", re.DOTALL
)
IMAGE_SUFFIXES = frozenset(
    ["png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "ppm", "pgm"]
)
# What feedrate does not read, as it follows "it is". The magic numbers are from each specification.
_OTHER_PICTURES = {
    "an AVIF picture": rb"....ftypavi[fs]",
    "a HEIF picture": rb"....ftyp(hei[cmsx]|hev[cx]|m[is]f1)",
    "a JPEG 2000 picture": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL picture": rb"\0\0\0\x0cJXL |\xff\x0a",
    "an OpenEXR picture": rb"v/1\x01",
    "a Netpbm picture other than binary PGM or PPM": rb"P[1-47Ff]\s+[\d#W]",
}
# By a short name: the usual one, and the magic number.
COMPRESSIONS = {
    "bzip2": ("bzip2", rb"BZh[1-9]"),
    "xz": ("xz", rb"\xfd7zXZ"),
    "zstd": ("Zstandard", rb"\(\xb5/\xfd|[\x50-\x5f]\*M\x18"),
    "lz4": ("LZ4", rb'\x04"M\x18'),
}
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|zz|zlib|deflate|bz2|xz|zstd?|lz4)$")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_ARCHIVES = {
    "a zip archive": rb"PK\x03\x04",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
}
_STORES = {
    "a Feather file of version 1": rb"FEA1",
    "an HDF5 file": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n",
    "a NetCDF file": rb"CDF[\x01\x02\x05]",
    "a MATLAB file": rb"MATLAB \d",
    "a NumPy array (.npy)": rb"\x93NUMPY",
    "a NumPy archive (.npz)": rb"PK\x03\x04.{26}[ -~]{1,200}\.npy",
    "a PyTorch file": rb"PK\x03\x04.{26}[ -~]{1,200}/data\.pkl",
    "an Excel workbook": rb"PK\x03\x04.{26}(\[Content_Types\]|xl/|docProps/|_rels/)",
    "a Megatron indexed dataset": rb"MMIDIDX",
    "a Vortex file": rb"VTXF",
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
}


class Family(enum.Enum):
    """What the advice about a kind of content depends on."""

    OTHER = enum.auto()
    PICTURE = enum.auto()
    COMPRESSION = enum.auto()
    ARCHIVE = enum.auto()
    # A store that is a whole folder.
    FOLDER = enum.auto()
    # A folder of Parquet files, with a log that says which of them are still part of it.
    TABLE = enum.auto()
    # Nothing shows what it is.
    UNNAMED = enum.auto()


@dataclass(frozen=True, eq=False)
class Unread:
    """A kind of content that feedrate does not read."""

    name: str
    """As it follows "it is"."""
    family: Family = Family.OTHER
    plural: str = ""
    """For many such files, where `name` will not do."""


EMPTY = Unread("empty", Family.UNNAMED)
UNKNOWN = Unread("unknown", Family.UNNAMED, "files of an unknown format")
GIT_LFS = Unread("a Git LFS pointer")
WEB_PAGE = Unread("a web page")
JSON_DOCUMENT = Unread("JSON text that is not one object on each line")
# In the order that they are tried: a NumPy archive is also a zip archive.
_SIGNATURES = {
    kind: re.compile(magic, re.DOTALL)
    for kind, magic in (
        *((Unread(name), magic) for name, magic in _STORES.items()),
        (JSON_DOCUMENT, rb'\s*(\{\s*"|\[\s*[\[{"])'),
        (WEB_PAGE, rb"(?i:\s*<(!doctype html|html))"),
        *((Unread(name, Family.PICTURE), magic) for name, magic in _OTHER_PICTURES.items()),
        *(
            (
                Unread(
                    f"compressed with {name}", Family.COMPRESSION, f"files compressed with {name}"
                ),
                magic,
            )
            for name, magic in COMPRESSIONS.values()
        ),
        *((Unread(name, Family.ARCHIVE), magic) for name, magic in _ARCHIVES.items()),
        # Met only after inflating: plain ones have been recognised by then.
        (Unread("Arrow IPC inside gzip", Family.COMPRESSION), ARROW_START.pattern),
        (Unread("Parquet inside gzip", Family.COMPRESSION), rb"PAR1"),
    )
}


def image_kind(data: bytes) -> str | None:
    match = _IMAGE_MAGIC.match(data)
    return match.lastgroup if match else None


def is_named_as_image(path: str) -> bool:
    return path.rpartition(".")[2].lower() in IMAGE_SUFFIXES


def plain_suffix(path: str) -> str:
    """In lower case, and before that of any compression."""
    return _COMPRESSION_SUFFIX.sub("", path.lower()).rpartition(".")[2]


def is_text(head: bytes) -> bool:
    """Text in UTF-16 counts, so that it is refused as that."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    # One in ten bytes of compressed data is a control character, and so is one of its first two.
    is_plain = 50 * len(_CONTROL.findall(head)) < len(head) and not _CONTROL.search(head[:2])
    return is_plain and other_format(head) in (None, JSON_DOCUMENT)


def other_format(data: bytes) -> Unread | None:
    return next((kind for kind, magic in _SIGNATURES.items() if magic.match(data)), None)
