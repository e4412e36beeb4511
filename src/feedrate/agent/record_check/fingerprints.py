"""A number for each part of each record in an item, the same however the records are batched."""

from __future__ import annotations

import contextlib
import copyreg
import dataclasses
import sys
import types
import zlib
from array import array
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from ..items.leaves import DEEPEST, is_array, shape_of
from ..loaders.framework import framework_of
from .digest import OpaqueError, RawArray

# Further parts share the last column. It bounds a digest of records with thousands of fields.
MOST_COLUMNS = 16
# An object takes up to three levels: itself, its state and a list in that. Python's stack has room.
MOST_NESTED = 100
# The newest that hands over a buffer as its bytes.
_PICKLE_PROTOCOL = 4
_32_BITS = 0xFFFFFFFF


class Fingerprints(NamedTuple):
    columns: int
    # As `EpochDigest.rows`.
    rows: bytes


def fingerprints(item: Any, records: int, columns: int | None = None) -> Fingerprints:
    """A row for each record. `columns` keeps the width of an earlier item's rows."""
    found = [_column(part, records) for _, part in _parts(item, records, "", 0)]
    width = columns or max(1, min(len(found), MOST_COLUMNS))
    table = found[:width] + [[0] * records] * (width - len(found))
    for further in found[width:]:
        table[-1] = [(31 * so_far + own) & _32_BITS for so_far, own in zip(table[-1], further)]
    return Fingerprints(width, array("I", chain.from_iterable(zip(*table))).tobytes())


def structure(item: Any, records: int) -> str:
    described = (
        f"{name}:{getattr(part, 'dtype', '')}[{len(shape_of(part))}]"
        for name, part in _parts(item, records, "", 0)
    )
    return " ".join(sorted(set(described)))


def names(item: Any, records: int) -> tuple[str, ...]:
    """Of the columns. A part that has only a place in a tuple has none."""
    found = (name.strip(".") for name, _ in _parts(item, records, "", 0))
    return tuple("" if "#" in name else name for name in found)[: MOST_COLUMNS - 1]


def _parts(item: Any, records: int, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """The fields of a batch: those that hold a value for each record are not taken apart."""
    fields = None if depth >= DEEPEST or _lists_records(item, records) else _fields(item)
    if fields is None:
        yield name, item
        return
    for key, value in fields:
        yield from _parts(value, records, f"{name}.{key}", depth + 1)


def _fields(item: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(item, Mapping):
        return sorted(item.items(), key=lambda pair: str(pair[0]))
    if isinstance(item, (list, tuple)):
        return [("#", value) for value in item]
    if dataclasses.is_dataclass(item) and not is_array(item):
        return [(each.name, getattr(item, each.name)) for each in dataclasses.fields(item)]
    return None


def _lists_records(item: Any, records: int) -> bool:
    """Two batched fields in a list look like a batch of two, unless their own lengths are seen."""
    if not isinstance(item, (list, tuple)) or len(item) != records or records == 1:
        return False
    return not all(shape_of(part)[:1] == (records,) for part in item)


def _column(part: Any, records: int) -> list[int]:
    """A batch of one is taken apart too, since its record has to match that in a larger batch."""
    value = _plain(part)
    if isinstance(value, RawArray) and records and value.shape[:1] == (records,):
        kind, size = _kind(value.dtype, value.shape[1:]), len(value.content) // records
        return [zlib.crc32(value.content[n * size : (n + 1) * size], kind) for n in range(records)]
    if isinstance(value, (list, tuple)) and len(value) == records:
        return [_hash(record) for record in value]
    if shape_of(value)[:1] == (records,):  # an array that is not dense, such as one of SciPy's
        with contextlib.suppress(TypeError, NotImplementedError):  # some have no rows to give
            return [_hash(record) for record in value]
    return [_hash(value)] * records


def _kind(dtype: str, shape: tuple[int, ...]) -> int:
    """Where an array's checksum starts, so that equal bytes of another type or shape differ."""
    return zlib.crc32(f"{dtype}{shape}".encode())


def _plain(value: Any) -> Any:
    """An array of any library as a `RawArray`, or as lists if it holds text or objects."""
    if framework := framework_of(value):
        value = framework.as_plain(value)
    if hasattr(value, "__array__"):
        return _through_numpy(value)
    interface = getattr(value, "__array_interface__", None)
    if interface is None:
        return value
    if isinstance(interface.get("data"), bytes):  # as Pillow's images give it
        return RawArray(interface["typestr"], interface["shape"], memoryview(interface["data"]))
    return _through_numpy(value)


def _through_numpy(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy is None:  # then it is an object like any other
        return value
    is_masked = isinstance(value, numpy.ndarray) and hasattr(value, "filled")
    found = numpy.asarray(value.filled() if is_masked else value)
    # Text is padded to the longest in its batch.
    if found.dtype.hasobject or found.dtype.kind in "SU":
        return found.tolist()
    return RawArray(str(found.dtype), found.shape, found.ravel().view(numpy.uint8).data)


def _hash(value: Any, holders: tuple[int, ...] = ()) -> int:
    """`holders` are the objects that it lies within, by their identity."""
    if isinstance(value, (type, types.ModuleType)):
        value = value.__name__
    identity = id(value)
    if type(value) not in (str, bytes, int, float):  # the commonest need no conversion
        value = _plain(value)
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if isinstance(value, (bytes, bytearray, memoryview)):
        return zlib.crc32(bytes(value))
    if value is None or isinstance(value, (int, float, complex)):
        return zlib.crc32(repr(value).encode())
    if isinstance(value, RawArray):
        return zlib.crc32(value.content, _kind(value.dtype, value.shape))
    if identity in holders:
        return 0
    if len(holders) >= MOST_NESTED:
        raise OpaqueError(f"{type(value).__name__} that is nested too deeply")
    holders = (*holders, identity)
    if isinstance(value, (set, frozenset)):
        return sum(_hash(each, holders) for each in value) & _32_BITS
    fields = _fields(value)
    fields = list(enumerate(_contents(value))) if fields is None else fields
    return zlib.crc32(repr([(key, _hash(each, holders)) for key, each in fields]).encode())


def _contents(value: Any) -> list[Any]:
    """What a copy of it would be made from. Its text may leave things out, or hold an address."""
    if isinstance(value, types.FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, value.__defaults__, value.__kwdefaults__, closure]
    if isinstance(value, Iterator):  # what it will give is not made yet
        raise OpaqueError(type(value).__name__)
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:
        raise OpaqueError(type(value).__name__) from None
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]
