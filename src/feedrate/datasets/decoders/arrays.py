"""Values stored as whole .npy and .npz files. An array of objects is a pickle, and is refused."""

import functools
import io
import math
import warnings
import zipfile
from typing import Any

import numpy as np

from feedrate.datasets.columns import Array
from feedrate.datasets.faults import (
    Damage,
    Fault,
    OverLimit,
    Unsupported,
    check_expansion,
    check_record_size,
)

_MAGIC = b"\x93NUMPY"
# After the magic word come two version bytes, and then the header's length.
_LENGTH_AT = len(_MAGIC) + 2
# numpy's own limit for a header that it does not trust.
_MAX_HEADER_BYTES = 10_000


def decode_npy(data: bytes) -> Array:
    """`np.load` spends 100 us parsing each header, and a column repeats only a few."""
    if not data.startswith(_MAGIC) or len(data) <= _LENGTH_AT:
        raise Damage("the bytes are no .npy file")
    header_at = _LENGTH_AT + (2 if data[len(_MAGIC)] == 1 else 4)
    start = header_at + int.from_bytes(data[_LENGTH_AT:header_at], "little")
    if start > len(data):
        raise Damage("the .npy file is cut off within its header")
    if start > _MAX_HEADER_BYTES:
        raise OverLimit(f"a .npy header of {start} bytes is over the limit of {_MAX_HEADER_BYTES}")
    shape, fortran, dtype = _header(data[:start])
    if (size_bytes := math.prod(shape) * dtype.itemsize) != len(data) - start:
        raise Damage(f"an array of {size_bytes} bytes is stored in {len(data) - start}")
    try:
        stored: Array = np.ndarray(shape, dtype, data, start, order="F" if fortran else "C")
    except (ValueError, OverflowError) as error:
        raise Damage(f"the .npy header is corrupt ({error})") from None
    # The view is read-only and may be unaligned.
    return stored.copy("K")


@functools.lru_cache(maxsize=1024)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, Any]:
    stream = io.BytesIO(header)
    formats: Any = np.lib.format
    try:
        major, _ = formats.read_magic(stream)
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        with warnings.catch_warnings():
            # numpy advises saving again a file that Python 2 wrote.
            warnings.simplefilter("ignore")
            shape, fortran, dtype = read(stream)
    except Exception as error:
        # The header is a Python literal, and its parser raises many types.
        raise Damage(f"the .npy header is corrupt ({str(error)[:100]})") from None
    if dtype.hasobject:
        raise Unsupported("an array of Python objects would have to be unpickled, which is unsafe")
    if min(shape, default=0) < 0:
        raise Damage(f"an array has the shape {shape}")
    # Elements of no size take no room in the file, but do once they are copied.
    check_record_size(math.prod(shape))
    return shape, fortran, dtype


def decode_npz(data: bytes) -> Array:
    """The one array of an archive, which Petastorm names `arr`."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = archive.getinfo("arr.npy")
            check_record_size(member.file_size)
            check_expansion(len(data), member.file_size)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Unsupported("the .npz file uses a compression that numpy never writes")
            with archive.open(member) as stream:
                return decode_npy(stream.read(member.file_size))
    except (Fault, MemoryError):
        raise
    except Exception as error:
        # zipfile passes on the errors of zlib, struct and others as they are.
        raise Damage(f"the .npz file is corrupt ({error})") from None
