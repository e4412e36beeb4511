"""Datasets from common tools, which would otherwise be miscounted, refused or left undecoded."""

import bz2
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedrate.agent.errors import DataError, UsageError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import read
from tests.datasets.builders import picture, pixels, tar, write


def table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def warning_of(path):
    with pytest.warns(UserWarning, match=r"\w") as caught:
        read(path)
    return " ".join(str(each.message) for each in caught)


def test_hugging_face_pictures_are_decoded_also_after_nulls(tmp_path):
    stored = {"bytes": picture(pixels(2, 3)), "path": "a.png"}
    table(
        tmp_path / "a.parquet", image=[None] * 100 + [stored], raw=[None] * 100 + [stored["bytes"]]
    )
    last = list(read(tmp_path))[-1]
    assert np.array_equal(last["image"], pixels(2, 3))
    assert np.array_equal(last["raw"], pixels(2, 3))


def test_one_big_value_repeated_through_a_dictionary_is_read_in_small_chunks(tmp_path):
    blobs = pa.DictionaryArray.from_arrays([0] * 500, [b"x" * 200_000])
    pq.write_table(pa.table({"blob": blobs}), tmp_path / "a.parquet", store_schema=False)
    sizes = [chunk.items.nbytes for chunk in open_dataset(tmp_path).all_chunks(ReadOptions())]
    assert max(sizes) < 10e6
    assert sum(sizes) >= 500 * 200_000


def test_raw_masks_that_compress_very_well_are_read(tmp_path):
    masks = [bytes(index) + b"\1" + bytes(2**20 - index) for index in range(270)]
    pq.write_table(pa.table({"mask": masks}), tmp_path / "a.parquet", compression="zstd")
    assert next(iter(read(tmp_path, pool="none")))["mask"] == masks[0]


def test_a_file_of_only_empty_lists_reads_beside_one_with_values(tmp_path):
    table(tmp_path / "a.parquet", ids=[[], []])
    table(tmp_path / "b.parquet", ids=[[1, 2]])
    (batch,) = read(tmp_path, batch_size=3)
    assert batch["ids"].values.dtype == np.int64
    assert [list(row) for row in batch["ids"]] == [[], [], [1, 2]]


def test_a_damaged_shard_with_a_random_name_is_damage_and_no_stray(tmp_path):
    paths = [tmp_path / f"20240101_{uuid.UUID(int=7**n << 40)}" for n in (20, 25, 30)]
    for path in paths:
        table(path, id=[1])
    paths[1].write_bytes(bytes(8) + paths[1].read_bytes()[8:])
    with pytest.raises(DataError, match=paths[1].name):
        open_dataset(tmp_path)


def test_missing_shards_in_a_folder_are_reported(tmp_path):
    table(tmp_path / "train-00001-of-00004.parquet", id=[1])
    assert "Only 1 of the 4 shards" in warning_of(tmp_path)


def test_pictures_whose_names_start_with_an_underscore_are_read(tmp_path):
    names = ["_background_/b.png", "cats/_DSC1.png", "cats/a.png"]
    for name in (*names, "__MACOSX/cats/a.png", "cats/._a.png"):
        write(tmp_path / name, picture(pixels(2, 3)))
    assert [row["path"] for row in read(tmp_path, fields="path")] == names


def test_a_tar_whose_members_are_out_of_order_is_reported(tmp_path):
    members = [(f"{n}.cls", b"1") for n in range(100)] + [(f"{n}.txt", b"a") for n in range(100)]
    write(tmp_path / "a.tar", tar(members[index * 37 % 200] for index in range(200)))
    assert "--sort=name" in warning_of(tmp_path)


def test_a_compression_that_is_not_read_is_named(tmp_path):
    write(tmp_path / "a.tar.bz2", bz2.compress(tar([("0.cls", b"1")])))
    with pytest.raises(DataError, match="compressed with bzip2"):
        open_dataset(tmp_path)


def test_a_glob_works_below_a_folder_with_brackets(tmp_path):
    table(tmp_path / "data [v1]" / "a" / "b.parquet", id=[1, 2])
    assert open_dataset(f"{tmp_path}/data [v1]/*/b.parquet").records == 2


def test_fields_of_undecoded_tfrecords_are_refused_and_not_ignored(shared_data):
    with pytest.raises(UsageError, match="without decoding"):
        read(shared_data / "tfrecord/tfx_taxi", fields="fare", decode=False)
