"""Arrow arrays as columns of numpy values."""

from typing import Any

import numpy as np
import pyarrow as pa

from feedrate.datasets.columns import Column, objects, with_gaps
from feedrate.datasets.parquet.footers import is_list
from feedrate.datasets.ragged import Array, Ragged


def to_column(array: Any) -> Column:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return to_column(array.storage)
    if pa.types.is_dictionary(kind):
        return to_column(array.dictionary_decode())
    if is_list(kind):
        return _lists(array)
    if _has_dtype(kind):
        if not array.null_count:
            return np.asarray(array.to_numpy(zero_copy_only=False, writable=True))
        missing = _nulls(array)
        if pa.types.is_float16(kind):
            # Older versions of pyarrow cannot filter this type.
            return with_gaps(array.view(pa.uint16()).drop_null().to_numpy().view("f2"), missing)
        return with_gaps(array.drop_null().to_numpy(zero_copy_only=False), missing)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        # The conversion does not check that text is UTF-8 in every version.
        array.validate(full=True)
        return np.asarray(array.to_numpy(zero_copy_only=False))
    return objects(_without_nanoseconds(array).to_pylist())


def _has_dtype(kind: Any) -> bool:
    types = pa.types
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp)
    return any(test(kind) for test in (*tests, types.is_date, types.is_duration))


def _nulls(array: Any) -> Array:
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _lists(array: Any) -> Column:
    values = to_column(array.flatten())
    missing = _nulls(array) if array.null_count else np.zeros(len(array), bool)
    if not pa.types.is_fixed_size_list(array.type):
        return Ragged.from_lengths(values, array.value_lengths().fill_null(0).to_numpy(), missing)
    size = array.type.list_size
    if type(values) is np.ndarray and size:
        return with_gaps(values.reshape(-1, size, *values.shape[1:]), missing)
    return Ragged.from_lengths(values, np.where(missing, 0, size), missing)


def _without_nanoseconds(array: Any) -> Any:
    """Python's times stop at microseconds, so finer ones in a struct or a map become integers."""
    plain = _integer_nanoseconds(array.type)
    return array if plain == array.type else array.view(plain)


def _integer_nanoseconds(kind: Any) -> Any:
    if getattr(kind, "unit", None) == "ns":
        return pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_integer_nanoseconds(field.type)) for field in kind])
    if pa.types.is_map(kind):
        key, item = (
            f.with_type(_integer_nanoseconds(f.type)) for f in (kind.key_field, kind.item_field)
        )
        return pa.map_(key, item)
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_integer_nanoseconds(kind.value_type)))
    return kind


def describe(kind: Any) -> tuple[str, tuple[int | None, ...]]:
    """The type of the innermost values, and the shape that the lists around them make."""
    if isinstance(kind, pa.BaseExtensionType):
        return describe(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return describe(kind.value_type)
    if is_list(kind):
        name, shape = describe(kind.value_type)
        return name, (getattr(kind, "list_size", None), *shape)
    # The names that the other formats use for the same things.
    names = {"halffloat": "float16", "float": "float32", "double": "float64", "binary": "bytes"}
    name = str(kind).removeprefix("large_")
    return names.get(name, name), ()
