"""A number for each part of each record in an item, the same however the records are batched."""

import copyreg
import dataclasses
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..items.leaves import DEEPEST, is_array, shape_of
from ..loaders.table import adapter_for_value

# Further parts share the last column. It bounds a digest of records with thousands of fields.
MOST_COLUMNS = 16
# An object takes up to three levels: itself, its state and a list in that. Python's stack has room.
MOST_NESTED = 100
# The newest that hands over a buffer as its bytes.
_PICKLE_PROTOCOL = 4


class OpaqueError(Exception):
    """A part's contents cannot be read. The message is its type."""


def fingerprints(item: Any, records: int, columns: int | None = None) -> NDArray[np.uint32]:
    """A row for each record. `columns` keeps the width of an earlier item's rows."""
    found = list(_columns(item, records))
    width = columns or max(1, min(len(found), MOST_COLUMNS))
    rows = np.zeros((records, width), np.uint32)
    for index, column in enumerate(found):
        place = min(index, width - 1)
        rows[:, place] = rows[:, place] * np.uint32(31) + np.array(column, np.uint32)
    return rows


def structure(item: Any, records: int) -> str:
    described = (
        f"{name}:{getattr(part, 'dtype', '')}[{len(shape_of(part))}]"
        for name, part in _parts(item, records, "", 0)
    )
    return " ".join(sorted(set(described)))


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
    if isinstance(item, list | tuple):
        return [("#", value) for value in item]
    if dataclasses.is_dataclass(item) and not is_array(item):
        return [(each.name, getattr(item, each.name)) for each in dataclasses.fields(item)]
    return None


def _lists_records(item: Any, records: int) -> bool:
    """Two batched fields in a list look like a batch of two, unless their own lengths are seen."""
    if not isinstance(item, list | tuple) or len(item) != records or records == 1:
        return False
    return not all(shape_of(part)[:1] == (records,) for part in item)


def _columns(item: Any, records: int) -> Iterator[list[int]]:
    for _, part in _parts(item, records, "", 0):
        value = _plain(part)
        length = len(value) if isinstance(value, list | tuple) else next(iter(shape_of(value)), 0)
        if records > 1 and length == records:
            yield [_hash(record) for record in value]
        else:
            # A batch of one has to match the same record in a larger batch.
            yield [_hash(value[0] if length == records == 1 else value)] * records


def _plain(value: Any) -> Any:
    if adapter := adapter_for_value(value):
        value = adapter.as_plain(value)
    if not isinstance(value, np.ndarray | np.generic) and (
        hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    ):
        return np.asarray(value)
    return value


def _hash(value: Any, holders: tuple[int, ...] = ()) -> int:
    """`holders` are the objects that it lies within, by their identity."""
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if isinstance(value, bytes | bytearray | memoryview):
        return zlib.crc32(bytes(value))
    if value is None or isinstance(value, int | float | complex):
        return zlib.crc32(repr(value).encode())
    if isinstance(value, type | types.ModuleType):
        return _hash(value.__name__)
    if id(value) in holders:
        return 0
    if len(holders) >= MOST_NESTED:
        raise OpaqueError(f"{type(value).__name__} that is nested too deeply")
    holders, value = (*holders, id(value)), _plain(value)
    if isinstance(value, np.ndarray | np.generic):
        if not value.dtype.hasobject:
            return zlib.crc32(value.tobytes(), zlib.crc32(f"{value.dtype}{value.shape}".encode()))
        return _hash(value.tolist(), holders)
    if isinstance(value, set | frozenset):
        return sum(_hash(each, holders) for each in value) & 0xFFFFFFFF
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
