"""A dataset that Petastorm itself can open, written without Petastorm or Spark.

The schema's pickle is put together from opcodes, since pickling it would need their classes.
"""

import json
import pickle
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from feedrate.datasets.petastorm.schema import SCHEMA_KEY
from feedrate.datasets.samples import parquet
from feedrate.datasets.samples.plan import JPEG_QUALITY, Plan

_ROW_GROUPS_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"
# For each Arrow type, numpy's class and Spark's.
_SCALARS = {
    "int32": ("int32", "IntegerType"),
    "int64": ("int64", "LongType"),
    "float": ("float32", "FloatType"),
    "double": ("float64", "DoubleType"),
    "string": ("str_", "StringType"),
}


def write(folder: Path, plan: Plan) -> None:
    if plan.rows == "images":
        schema = parquet.write_files(folder, plan, parquet.image_rows, parquet.IMAGE_GROUP_ROWS)
    else:
        schema = parquet.write_files(folder, plan, parquet.table_rows, parquet.TABLE_GROUP_ROWS)
    groups = {path.name: pq.read_metadata(path).num_row_groups for path in sorted(folder.iterdir())}
    metadata = {SCHEMA_KEY: _unischema(schema, plan), _ROW_GROUPS_KEY: json.dumps(groups)}
    with open(folder / "_common_metadata", "wb") as output:
        pq.write_metadata(schema.with_metadata(metadata), output)


def _unischema(schema: Any, plan: Plan) -> bytes:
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
