"""Parquet samples: rows of pictures, a table of numbers and text, and either for Petastorm."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.datasets.formats.parquet.footers import HAS_PAGE_CHECKSUMS
from feedrate.datasets.formats.parquet.unischema import SCHEMA_KEY
from feedrate.datasets.synthetic import CLASSES, JPEG_QUALITY, Plan, groups

# Row groups of a few megabytes, so that even a small sample has several to share out.
_IMAGE_GROUP_ROWS = 100
_TABLE_GROUP_ROWS = 20_000
_FEATURE_COLUMNS = 6

_ROW_GROUPS_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"
# For each Arrow type, numpy's class and Spark's.
_SCALARS = {
    "int32": ("int32", "IntegerType"),
    "int64": ("int64", "LongType"),
    "float": ("float32", "FloatType"),
    "double": ("float64", "DoubleType"),
    "string": ("str_", "StringType"),
}


def _image_rows(plan: Plan, numbers: range, random: np.random.Generator) -> Any:
    return pa.table(
        {
            "id": np.arange(numbers.start, numbers.stop, dtype=np.int64),
            "image": pa.array([plan.picture(random) for _ in numbers], pa.binary()),
            "label": random.integers(0, CLASSES, len(numbers), np.int32),
        }
    )


def _table_rows(plan: Plan, numbers: range, random: np.random.Generator) -> Any:
    count = len(numbers)
    names = pa.array([f"category-{index}" for index in range(CLASSES)])
    return pa.table(
        {
            "id": np.arange(numbers.start, numbers.stop, dtype=np.int64),
            "label": random.integers(0, CLASSES, count, np.int32),
            "category": names.take(random.integers(0, CLASSES, count)),
            "weight": random.random(count),
            **{f"x{i}": random.standard_normal(count, np.float32) for i in range(_FEATURE_COLUMNS)},
        }
    )


def _write_files(
    folder: Path, plan: Plan, rows: Callable[[Plan, range, np.random.Generator], Any], size: int
) -> Any:
    """Returns the schema."""
    schema = rows(plan, range(0), np.random.default_rng(0)).schema
    checksums = {"write_page_checksum": True} if HAS_PAGE_CHECKSUMS else {}
    for name, numbers, random in plan.shards():
        with (
            open(folder / f"part-{name}.parquet", "wb") as output,
            pq.ParquetWriter(
                output, schema, use_dictionary=["category", "label"], **checksums
            ) as writer,
        ):
            for group in groups(numbers, size):
                writer.write_table(rows(plan, group, random))
    return schema


def write_images(folder: Path, plan: Plan) -> None:
    _write_files(folder, plan, _image_rows, _IMAGE_GROUP_ROWS)


def write_table(folder: Path, plan: Plan) -> None:
    _write_files(folder, plan, _table_rows, _TABLE_GROUP_ROWS)


def write_petastorm(folder: Path, plan: Plan) -> None:
    """Petastorm itself can open it, though neither that nor Spark is needed to write it."""
    if plan.rows == "images":
        schema = _write_files(folder, plan, _image_rows, _IMAGE_GROUP_ROWS)
    else:
        schema = _write_files(folder, plan, _table_rows, _TABLE_GROUP_ROWS)
    counts = {path.name: pq.read_metadata(path).num_row_groups for path in sorted(folder.iterdir())}
    metadata = {SCHEMA_KEY: _unischema(schema, plan), _ROW_GROUPS_KEY: json.dumps(counts)}
    with open(folder / "_common_metadata", "wb") as output:
        pq.write_metadata(schema.with_metadata(metadata), output)


def _unischema(schema: Any, plan: Plan) -> bytes:
    """Put together from opcodes, since pickling it would need Petastorm's and Spark's classes."""
    fields = {column.name: _field(column.name, str(column.type), plan) for column in schema}
    ordered = _name("collections", "OrderedDict") + _tuple() + pickle.REDUCE + _set_items(fields)
    state = {"_name": _literal("Sample"), "_fields": ordered, **fields}
    return _instance("petastorm.unischema", "Unischema", state) + pickle.STOP


def _field(name: str, arrow_type: str, plan: Plan) -> bytes:
    shape: tuple[int, ...] = ()
    if arrow_type == "binary":
        dtype, shape = "uint8", (plan.image_size, plan.image_size, 3)
        suffix = _literal(f".{plan.image_format}")
        state = {"_image_codec": suffix, "_quality": _literal(JPEG_QUALITY)}
        codec = _instance("petastorm.codecs", "CompressedImageCodec", state)
    else:
        dtype, spark_type = _SCALARS[arrow_type]
        state = {"_spark_type": _instance("pyspark.sql.types", spark_type, {})}
        codec = _instance("petastorm.codecs", "ScalarCodec", state)
    sizes = _tuple(*map(_literal, shape))
    parts = _tuple(_literal(name), _name("numpy", dtype), sizes, codec, _literal(False))
    return _name("petastorm.unischema", "UnischemaField") + parts + pickle.NEWOBJ


def _literal(value: str | int) -> bytes:
    if isinstance(value, str):
        return pickle.UNICODE + value.encode("ascii") + b"\n"
    return pickle.dumps(value, protocol=0).removesuffix(pickle.STOP)


def _name(module: str, attribute: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{attribute}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _set_items(items: dict[str, bytes]) -> bytes:
    pairs = b"".join(_literal(key) + value for key, value in items.items())
    return pickle.MARK + pairs + pickle.SETITEMS


def _instance(module: str, attribute: str, state: dict[str, bytes]) -> bytes:
    created = _name(module, attribute) + _tuple() + pickle.NEWOBJ
    return created + pickle.EMPTY_DICT + _set_items(state) + pickle.BUILD
