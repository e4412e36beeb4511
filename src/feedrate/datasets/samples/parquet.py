"""Parquet samples: rows of pictures, and a table of numbers and text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.datasets.parquet.footers import HAS_PAGE_CHECKSUMS
from feedrate.datasets.samples.plan import CLASSES, Plan, groups

# Row groups of a few megabytes, so that even a small sample has several to share out.
IMAGE_GROUP_ROWS = 100
TABLE_GROUP_ROWS = 20_000
_FEATURE_COLUMNS = 6


def image_rows(plan: Plan, numbers: range, random: np.random.Generator) -> Any:
    return pa.table(
        {
            "id": np.arange(numbers.start, numbers.stop, dtype=np.int64),
            "image": pa.array([plan.picture(random) for _ in numbers], pa.binary()),
            "label": random.integers(0, CLASSES, len(numbers), np.int32),
        }
    )


def table_rows(plan: Plan, numbers: range, random: np.random.Generator) -> Any:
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


def write_files(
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
    write_files(folder, plan, image_rows, IMAGE_GROUP_ROWS)


def write_table(folder: Path, plan: Plan) -> None:
    write_files(folder, plan, table_rows, TABLE_GROUP_ROWS)
