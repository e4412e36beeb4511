"""Datasets that are valid but irregular, and datasets that are damaged."""

import gzip
import zlib
from datetime import datetime
from decimal import Decimal

from tests.datasets import builders as b

KINDS = [
    "sparse-tfrecord",
    "table-parquet",
    "images-parquet",
    "petastorm",
    "webdataset",
    "image-folder",
]


def mixed_compression(folder):
    b.write(folder / "a.tfrecord", b.numbered(1, 20))
    b.write(
        folder / "b.tfrecord", gzip.compress(b.numbered(20, 30)) + gzip.compress(b.numbered(30, 40))
    )
    b.write(folder / "c.tfrecord", zlib.compress(b.numbered(40, 60)))
    b.write(folder / "d.tfrecord", b"")


def late_changes(folder):
    """A feature grows, another goes missing and a third appears, all after the first file."""
    early = [b.example(id=[n], grows=[1.5], fades=[b"x"]) for n in range(1, 30)]
    b.write(folder / "a.tfrecord", b.tfrecord(early))
    late = [b.example(id=[30], grows=[1.5, 2.5], new=[7]), b.example(id=[31], grows=None)]
    b.write(folder / "b.tfrecord", b.tfrecord(late))


def sequences(folder):
    early = [b.example(id=[n]) + b.feature_lists(id=[[n], [n, 1]], word=[[b"a"]]) for n in (1, 2)]
    b.write(folder / "a.tfrecord", b.tfrecord(early))
    b.write(folder / "b.tfrecord", b.tfrecord([b.example(id=[3]) + b.feature_lists(new=[[0.5]])]))


def other_messages(folder):
    b.write(folder / "a.tfrecord", b.tfrecord(b"\xff raw %d" % n for n in range(10)))


def nulls_and_lists(folder):
    columns = {
        "id": [1, 2, 3, 4],
        "count": [5, None, 7, 8],
        "text": ["a", None, "é", "d"],
        "list": [[1, 2], [], None, [3]],
        "lists": [[[1, 2]], [[3, 4], [5, 6]], None, []],
        "words": [["a"], ["b", "c"], [], None],
        "price": [Decimal("1.50"), None, Decimal("2.25"), Decimal("3.00")],
    }
    b.write_parquet(folder / "a.parquet", columns)


def far_dates(folder):
    columns = {"id": [1, 2, 3], "time": [datetime(9999, 12, 31), None, datetime(1, 1, 1)]}
    b.write_parquet(folder / "a.parquet", columns, use_deprecated_int96_timestamps=True)


def uneven_pictures(folder):
    for index, shape in enumerate([(4, 4), (5, 3, 3), (2, 6, 4), (4, 4, 3)]):
        b.write(folder / f"class{index % 2}/{index}.png", b.picture(b.pixels(*shape, seed=index)))


IRREGULAR = [
    mixed_compression,
    late_changes,
    sequences,
    other_messages,
    nulls_and_lists,
    far_dates,
    uneven_pictures,
]


def bad_checksum(folder):
    b.write(folder / "a.tfrecord", b.numbered(0, 10))
    good, data = len(b.numbered(10, 17)), bytearray(b.numbered(10, 20))
    data[good + 14] ^= 1
    b.write(folder / "b.tfrecord", data)
    return rf"^\S+b.tfrecord is unreadable at offset {good}, after 7 good records"


def bad_picture(folder):
    whole = b.picture(b.pixels(8, 8, 3))
    b.write_parquet(folder / "a.parquet", {"image": [whole] * 3})
    b.write_parquet(folder / "b.parquet", {"image": [whole, whole, whole[:60]]})
    return r"^\S+b.parquet is unreadable at offset \d+, after 2 good records"
