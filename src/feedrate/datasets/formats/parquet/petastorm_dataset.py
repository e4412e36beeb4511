"""Parquet whose cells are decoded as a Petastorm schema says, without Petastorm or Spark."""

from collections.abc import Callable, Collection
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedrate.agent.errors import DataError
from feedrate.datasets.arrow.conversion import to_column
from feedrate.datasets.arrow.reading import opened
from feedrate.datasets.columns import Array, Column, Ragged, objects, stacked
from feedrate.datasets.decoders.arrays import decode_npy, decode_npz
from feedrate.datasets.decoders.images import decode_alike, decode_image
from feedrate.datasets.discovery import file_size
from feedrate.datasets.faults import Damage, Fault, Unsupported
from feedrate.datasets.format import Chunk, Found
from feedrate.datasets.formats.parquet.footers import parquet_file
from feedrate.datasets.formats.parquet.parquet_dataset import ParquetDataset
from feedrate.datasets.formats.parquet.unischema import SCHEMA_KEY, Declared, read_schema
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.remote import is_url
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import Field

_DECODERS = {"npy": decode_npy, "npz": decode_npz, "image": decode_image}
_NOT_NUMBERS = ("string", "bytes", "decimal", "object", "datetime64", "timedelta64")

_METADATA = "_common_metadata"


class PetastormDataset(ParquetDataset):
    format = "petastorm"
    declares_shapes = True

    def __init__(self, found: Found, declared: list[Declared]) -> None:
        self.declared = {field.name: field for field in declared}
        super().__init__(found)

    def _declare(self, required: Collection[str] = ()) -> list[Field]:
        warnings = [
            f"The column {name!r} is not in the Petastorm schema, and is not read."
            for name in self.types
            if name not in self.declared
        ]
        fields = []
        for name, declared in self.declared.items():
            if name not in self.types:
                warnings.append(f"No file has the field {name!r}, so every value is missing.")
            if name not in self.footers.schemas.types:
                # A folder's name is text, whatever it looks like, until the schema casts it.
                self.types[name] = pa.string() if declared.codec == "scalar" else pa.binary()
            shape = tuple(None if size == -1 else size for size in declared.shape)
            type_name, encoding = declared.type, declared.image_kind or declared.codec
            if declared.codec in _DECODERS:
                self._check_binary(name)
                self.packed.add(name)
            elif declared.codec != "scalar":
                warnings.append(
                    f"The field {name!r} has the unknown codec {declared.codec}, "
                    "so it is delivered as stored."
                )
                type_name, shape = "bytes", ()
            fields.append(
                Field(
                    name=name,
                    type=type_name,
                    shape=shape,
                    optional=declared.nullable,
                    encoding=None if encoding == "scalar" else encoding,
                )
            )
        self.found = replace(self.found, warnings=(*self.found.warnings, *warnings))
        return fields

    def _check_binary(self, name: str) -> None:
        if self.types[name] not in (pa.binary(), pa.large_binary(), pa.null()):
            raise DataError(
                f"The schema of {self.found.name} says that {name!r} holds encoded arrays, but "
                f"the files store {self.types[name]}. Restore the _common_metadata of these files."
            )

    def _column(self, chunk: Chunk, name: str, array: Any, options: ReadOptions) -> Column:
        declared = self.declared[name]
        if declared.codec == "scalar":
            kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
            is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
            if is_text and declared.type not in _NOT_NUMBERS:
                array = array.cast(pa.from_numpy_dtype(np.dtype(declared.type)))
            elif is_text and not array.null_count:
                # Text is mostly categories, and making a numpy string costs more than a look-up.
                coded = array.dictionary_encode()
                distinct = _cast(to_column(coded.dictionary), declared.type)
                return np.asarray(np.asarray(distinct).take(coded.indices.to_numpy()))
            return _cast(to_column(array, self.types[name]), declared.type)
        if not options.decode or declared.codec not in _DECODERS:
            return to_column(array, self.types[name])
        cells = array.to_pylist()
        fixed = None not in declared.shape and declared.type not in _NOT_NUMBERS
        if fixed and declared.codec == "image" and (pictures := decode_alike(cells)) is not None:
            return pictures
        values = chunk.decoded(name, cells, _DECODERS[declared.codec])
        return stacked(values, options) if fixed else objects(values)


def as_petastorm(found: Found) -> PetastormDataset | None:
    """None unless a Petastorm schema lies beside the files."""
    # A link to one remote file may grant no access to its neighbours.
    if found.exact and is_url(found.root):
        return None
    # The user may have named one partition, whose schema lies above it.
    root, partitions = found.root, ""
    while (size_bytes := file_size(f"{root}/{_METADATA}")) is None:
        root, _, folder = root.rpartition("/")
        if "=" not in folder:
            return None
        partitions = f"{folder}/{partitions}"
    metadata = DataFile(f"{root}/{_METADATA}", size_bytes, _METADATA)
    with opened(metadata) as source:
        pickled = (parquet_file(metadata, source).metadata.metadata or {}).get(SCHEMA_KEY)
    if pickled is None:
        return None
    try:
        declared = read_schema(pickled)
    except Fault as fault:
        fault.remedy += " Without that file, the rest reads as plain Parquet."
        raise fault.of(f"The Petastorm schema in {metadata.name}") from None
    files = [replace(f, relative=partitions + f.relative) for f in found.files]
    return PetastormDataset(replace(found, root=root, files=tuple(files)), declared)


def _decimal(value: Any) -> Decimal:
    try:
        return Decimal(value)
    except InvalidOperation:
        raise Damage(f"{value!r} is no decimal") from None


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": np.str_,
    "bytes": lambda value: np.bytes_(value.encode() if isinstance(value, str) else value),
    "decimal": _decimal,
    "datetime64": np.datetime64,
}


def _cast(column: Column, type_name: str) -> Column:
    """Spark has no unsigned or half types, so the stored type is often not the declared one."""
    if isinstance(column, Ragged):
        return Ragged(_cast(column.values, type_name), column.offsets, column.missing)
    if type_name not in _NOT_NUMBERS and not column.dtype.hasobject:
        return _as_number(column, np.dtype(type_name))
    if type_name in ("object", "timedelta64") or column.ndim > 1 or column.dtype.kind == "M":
        return column
    if type_name == "datetime64" and any(
        isinstance(value, np.datetime64 | int) for value in column
    ):
        return column
    convert = _CONVERTERS.get(type_name) or partial(_one_number, np.dtype(type_name))
    try:
        return objects([None if value is None else convert(value) for value in column.tolist()])
    except TypeError as error:
        raise Damage(f"its values are no {type_name}: {error}") from None


def _as_number(column: Array, dtype: Any) -> Array:
    """A float is rounded to the declared width, as Petastorm does. No other value may change."""
    stored = np.ma.getdata(column)
    if stored.dtype == dtype or (
        stored.dtype.kind + dtype.kind == "iu" and (stored.itemsize == dtype.itemsize)
    ):
        # A signed type of the same width is how Spark holds the bits of a large unsigned number.
        return column.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
    values = np.ma.getdata(cast)
    changed = np.isinf(values) != np.isinf(stored) if dtype.kind in "fc" else values != stored
    if changed.any():
        raise _misfit(stored[changed][0], dtype)
    return cast


def _one_number(dtype: Any, value: Any) -> Any:
    """Spark stores the largest integers as decimals."""
    if dtype.kind in "iu" and isinstance(value, Decimal):
        bounds = np.iinfo(dtype)
        if value != int(value) or not bounds.min <= int(value) <= bounds.max:
            raise _misfit(value, dtype)
        value = int(value)
    return dtype.type(value)


def _misfit(value: Any, dtype: Any) -> Unsupported:
    return Unsupported(
        f"the value {value} does not fit the {dtype} that the Petastorm schema declares",
        "Leave the field out with --fields, or correct the schema.",
    )
