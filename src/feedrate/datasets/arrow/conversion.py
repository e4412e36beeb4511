"""Arrow arrays as columns of numpy values."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from feedrate.datasets.arrow.schemas import is_list
from feedrate.datasets.columns import Array, Column, Ragged, objects, with_gaps
from feedrate.datasets.formats.parquet import int96

_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
# By name, since older versions of pyarrow lack these types.
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def to_column(array: Any, declared: Any = None) -> Column:
    """`declared` is the type in the file's schema, which tells INT96 times from other bytes."""
    kind = array.type
    if (dtype := _NUMBERS.get(kind.id)) is not None and len(array) and not array.null_count:
        return _numbers(array, dtype)
    declared = _plain(kind if declared is None else declared)
    if isinstance(kind, pa.BaseExtensionType):
        return to_column(array.storage, declared)
    if pa.types.is_dictionary(kind):
        return _looked_up(array, declared)
    if is_list(kind):
        return _lists(array, declared)
    if _is_int96(kind, declared):
        return with_gaps(int96.times(array.drop_null()), _nulls(array))
    if _has_dtype(kind):
        if not array.null_count:
            return np.asarray(array.to_numpy(zero_copy_only=False, writable=True))
        missing = _nulls(array)
        if pa.types.is_float16(kind):
            # Older versions of pyarrow cannot filter this type.
            return with_gaps(array.view(pa.uint16()).drop_null().to_numpy().view("f2"), missing)
        return with_gaps(array.drop_null().to_numpy(zero_copy_only=False), missing)
    if str(kind) in _VIEWS:
        return to_column(array.cast(_VIEWS[str(kind)]))
    if kind in _TEXTS:
        # The conversion does not check that text is UTF-8 in every version.
        array.validate(full=True)
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if not _holds_nanoseconds(declared):
        with suppress(OverflowError):
            return objects(array.to_pylist())
    return objects([_python(scalar, declared) for scalar in array])


def _numbers(array: Any, dtype: Any) -> Array:
    """Writable, which pyarrow offers only as a copy, though a reader's buffer is ours to give."""
    buffer = array.buffers()[1]
    values = np.frombuffer(buffer, dtype, len(array), array.offset * dtype.itemsize)
    return values if buffer.is_mutable else values.copy()


def _looked_up(array: Any, declared: Any) -> Column:
    """Equal texts share one object: making each anew costs far more, in time and in memory."""
    if str(kind := array.type.value_type) in _VIEWS:
        array = pa.DictionaryArray.from_arrays(
            array.indices, array.dictionary.cast(_VIEWS[str(kind)])
        )
    if array.type.value_type not in _TEXTS or array.null_count == len(array):
        return to_column(array.dictionary_decode(), declared)
    dictionary, indices = array.dictionary, array.indices
    positions = (indices.drop_null() if indices.null_count else indices).to_numpy()
    if len(dictionary) > len(positions):
        used, positions = np.unique(positions, return_inverse=True)
        dictionary = dictionary.take(used)
    values = np.asarray(to_column(dictionary)).take(positions)
    return with_gaps(values, _nulls(indices)) if indices.null_count else values


def _plain(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    return _plain(kind.value_type) if pa.types.is_dictionary(kind) else kind


def _is_int96(kind: Any, declared: Any) -> bool:
    return bool(kind == int96.STORED_TYPE and pa.types.is_timestamp(declared))


def _has_dtype(kind: Any) -> bool:
    types = pa.types
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp)
    return any(test(kind) for test in (*tests, types.is_date, types.is_duration))


def _nulls(array: Any) -> Array:
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _lists(array: Any, declared: Any) -> Column:
    values = to_column(array.flatten(), declared.value_type)
    missing = _nulls(array) if array.null_count else np.zeros(len(array), bool)
    if not pa.types.is_fixed_size_list(array.type):
        return Ragged.from_lengths(values, array.value_lengths().fill_null(0).to_numpy(), missing)
    size = array.type.list_size
    if type(values) is np.ndarray and size:
        return with_gaps(values.reshape(-1, size, *values.shape[1:]), missing)
    return Ragged.from_lengths(values, np.where(missing, 0, size), missing)


def _holds_nanoseconds(kind: Any) -> bool:
    kind = _plain(kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return getattr(kind, "unit", None) == "ns" or any(map(_holds_nanoseconds, children))


def _python(scalar: Any, declared: Any) -> Any:
    """Python's times stop at microseconds and at the year 9999, so others take another form."""
    kind, declared = scalar.type, _plain(declared)
    if not scalar.is_valid:
        return None
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind):
        return _python(scalar.value, declared)
    if pa.types.is_struct(kind):
        return {name: _python(value, declared.field(name).type) for name, value in scalar.items()}
    if pa.types.is_map(kind):
        return [
            (_python(pair[0], declared.key_type), _python(pair[1], declared.item_type))
            for pair in scalar.values
        ]
    if kind.num_fields:
        return [_python(value, declared.value_type) for value in scalar.values]
    if _is_int96(kind, declared):
        return int96.nanoseconds(scalar.as_py())
    if getattr(kind, "unit", None) == "ns":
        return scalar.value
    try:
        return scalar.as_py()
    except OverflowError:
        return pa.repeat(scalar, 1).to_numpy(zero_copy_only=False)[0]


def describe(kind: Any) -> tuple[str, tuple[int | None, ...]]:
    """The type of the innermost values, and the shape that the lists around them make."""
    kind = _plain(kind)
    if is_list(kind):
        name, shape = describe(kind.value_type)
        return name, (getattr(kind, "list_size", None), *shape)
    # The names that the other formats use for the same things.
    names = {"halffloat": "float16", "float": "float32", "double": "float64", "binary": "bytes"}
    name = str(kind).removeprefix("large_").removesuffix("_view")
    return names.get(name, name), ()
