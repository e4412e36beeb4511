"""The formats that feedrate reads, and which of them a file is."""

import importlib
from contextlib import suppress
from dataclasses import replace

from feedrate.datasets.compression import compression_of, content, inflated_head
from feedrate.datasets.faults import Fault
from feedrate.datasets.format import Format
from feedrate.datasets.signatures import COMPRESSIONS, EMPTY, GIT_LFS, UNKNOWN, Unread, other_format
from feedrate.datasets.storage import DataFile
from feedrate.model.magic import LFS_POINTER

# The modules beside this one, each with a FORMAT, in the order that they are asked. A record's
# length or a member's name can look like any magic number, so those with a checksum come first.
_MODULES = (
    "tfrecord",
    "webdataset",
    "parquet",
    "arrow_ipc",
    "json_lines",
    "csv",
    "image_folder",
)
FORMATS: list[Format] = [
    importlib.import_module(f"{__package__}.{name}").FORMAT for name in _MODULES
]

# One disk page: room for a gzip header with a file name, and for the inflated bytes behind it.
_HEAD_BYTES = 4096
# A tar's header, which is the longest that a format needs.
_INFLATED_BYTES = 512


def sniff(file: DataFile) -> tuple[Format | Unread, str]:
    """What the file holds, by its first bytes, and its compression."""
    head = file.head(_HEAD_BYTES)
    if head.startswith(LFS_POINTER):
        return GIT_LFS, "none"
    for each in FORMATS:
        if each.recognises(head, file.relative):
            return each, "none"
    compression = compression_of(head)
    if compression in COMPRESSIONS:
        # Where the start is damaged, the name alone decides.
        start = b" "
        with suppress(Fault):
            start = next(content(replace(file, compression=compression), 1), b"")[:_HEAD_BYTES]
        for each in FORMATS:
            if each.is_text and each.recognises(start, file.relative):
                return each, compression
        compression = "none"
    if compression != "none":
        inner = inflated_head(head, compression, _INFLATED_BYTES)
        if inner is not None:
            for each in FORMATS:
                if each.may_be_compressed and each.recognises(inner, file.relative):
                    return each, compression
            head = inner
    return (other_format(head) or UNKNOWN) if head else EMPTY, compression
