"""INT96, the timestamps of Spark, Hive and Impala: nanoseconds of the day, and a Julian day.

pyarrow turns one into 64 bits, in a unit chosen beforehand. Nanoseconds wrap outside the years 1677
to 2262. A coarser unit drops digits, and misreads the times before 1970 that older versions of
pyarrow wrote. So it is told that such a column holds 12 plain bytes, which are converted here.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.datasets.columns import Array, objects
from feedrate.datasets.faults import Unsupported

_LAYOUT = np.dtype([("nanoseconds", "<i8"), ("day", "<i4")])
STORED_TYPE = pa.binary(_LAYOUT.itemsize)
_JULIAN_1970 = 2_440_588
_DAY_NANOSECONDS = 86_400 * 10**9
# The smallest 64-bit number is numpy's "not a time".
_MOST = 2**63 - 1
# The start of a SchemaElement in Thrift's compact encoding: the type INT96, perhaps a length, the
# repetition, and the mark of the name. It becomes FIXED_LEN_BYTE_ARRAY, of length 12.
_ELEMENT = re.compile(rb"\x15\x06(?:\x15[\0-\x7f]\x15|\x25)([\0\2\4]\x18)")
_AS_BYTES = b"\x15\x0e\x15\x18\x15\\1"
_MAGIC = b"PAR1"


def as_bytes(metadata: Any) -> Any:
    """The same footer, but that its INT96 columns are of `STORED_TYPE`."""
    before = _columns(metadata)
    count = sum(kind == "INT96" for _, kind in before)
    if not count:
        return metadata
    written = pa.BufferOutputStream()
    metadata.write_metadata_file(written)
    # The schema comes first in a footer, which lies between the magic word and its own length.
    footer = _ELEMENT.sub(_AS_BYTES, written.getvalue().to_pybytes()[4:-8], count)
    changed = pq.read_metadata(
        pa.BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
    )
    wanted = [(path, kind.replace("INT96", "FIXED_LEN_BYTE_ARRAY")) for path, kind in before]
    if _columns(changed) != wanted:
        raise Unsupported("its INT96 timestamps are declared in an unknown way")
    return changed


def _columns(metadata: Any) -> list[tuple[str, str]]:
    return [(column.path, column.physical_type) for column in metadata.schema]


def nanoseconds(stored: bytes) -> int:
    """Since 1970."""
    day = int.from_bytes(stored[8:], "little", signed=True) - _JULIAN_1970
    return day * _DAY_NANOSECONDS + int.from_bytes(stored[:8], "little", signed=True)


def times(array: Any) -> Array:
    """Of an array without nulls: in nanoseconds if all fit, else in the form that loses nothing."""
    if not len(array):
        return np.empty(0, "M8[ns]")
    stored = np.frombuffer(array.buffers()[1], _LAYOUT, len(array), array.offset * _LAYOUT.itemsize)
    carried, within = np.divmod(stored["nanoseconds"], _DAY_NANOSECONDS)
    days = stored["day"].astype(np.int64) + carried - _JULIAN_1970
    for unit, step in (("M8[ns]", 1), ("M8[us]", 1000)):
        day_steps = _DAY_NANOSECONDS // step
        if np.abs(days).max() < _MOST // day_steps and not (within % step).any():
            return np.asarray((days * day_steps + within // step).view(unit))
    return objects([_time(nanoseconds(value)) for value in array.to_pylist()])


def _time(nanoseconds: int) -> Any:
    if abs(nanoseconds) <= _MOST:
        return np.datetime64(nanoseconds, "ns")
    microseconds, rest = divmod(nanoseconds, 1000)
    return nanoseconds if rest or abs(microseconds) > _MOST else np.datetime64(microseconds, "us")
