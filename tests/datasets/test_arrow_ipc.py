from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from feedrate.agent.errors import DamageError, DataError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import survey
from feedrate.datasets.reader import read
from tests.datasets.builders import ids, picture, pixels, rows, unbatched, write
from tests.datasets.test_parquet import COLUMNS

WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def ipc(columns, writer=pa.ipc.new_stream, batch_rows=None, compression=None):
    table, output = pa.table(columns), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with writer(output, table.schema, options=options) as opened:
        opened.write_table(table, batch_rows)
    return output.getvalue().to_pybytes()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_values_and_nulls_of_every_type_come_back_as_written(tmp_path, writer, compression):
    path = write(tmp_path / "a", ipc(COLUMNS, writer, 2, compression))
    written = pa.table(COLUMNS).to_pylist()
    assert rows(read(path)) == written
    assert unbatched(read(path, batch_size=3, pool="process", workers=1)) == written
    assert rows(read(path, fields="flag")) == [{"flag": row["flag"]} for row in written]
    info = survey(open_dataset(path), verify=True)
    assert (info.format, info.records, len(info.fields)) == ("arrow", 3, len(COLUMNS))


def test_files_are_unified_shared_out_and_given_their_folders_columns(tmp_path):
    write(tmp_path / "day=1/a.arrow", ipc({"id": [0, 1]}))
    write(tmp_path / "day=2/a.feather", ipc({"x": ["a"], "id": [2]}, pa.ipc.new_file))
    assert rows(read(tmp_path))[1:] == [
        {"id": 1, "x": None, "day": 1},
        {"id": 2, "x": "a", "day": 2},
    ]
    assert [ids(read(tmp_path, shard_index=n, shard_count=3)) for n in range(3)] == [[0], [2], [1]]
    write(tmp_path / "day=3/a.arrow", ipc({"id": ["x"]}))
    with pytest.raises(DataError, match="The column 'id' is int64 in"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_that_is_cut_off_is_damage(tmp_path, writer):
    data = ipc({"id": range(3000)}, writer, 1000)
    good = 0 if writer is pa.ipc.new_file else 2000
    with pytest.raises(DamageError, match=f"after {good} good records"):
        list(read(write(tmp_path / "a", data[:-3000])))


@pytest.mark.parametrize("writer", WRITERS)
def test_no_damaged_byte_ends_the_process(tmp_path, writer):
    data = ipc(
        {"words": [["a", "bc"], None], "kind": pa.array(["x", "y"]).dictionary_encode()}, writer
    )
    counts = Counter()
    for position in range(len(data)):
        path = write(tmp_path / "a", data[:position] + b"\x65" + data[position + 1 :])
        try:
            counts[len(list(read(path, pool="none")))] += 1
        except DataError:
            counts["refused"] += 1
    assert set(counts) == {2, "refused"}


def test_joined_streams_are_all_read_and_one_without_its_end_is_damage(tmp_path):
    data = ipc({"id": [0, 1]})
    assert ids(read(write(tmp_path / "a", data + data))) == [0, 1, 0, 1]
    with pytest.raises(DamageError, match="after 2 good records: it is cut off"):
        list(read(write(tmp_path / "a", data[:-8])))


def test_what_polars_writes(tmp_path):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(
        {
            "text": ["a" * 20, None],
            "kind": polars.Series(["u", "v"], dtype=polars.Categorical),
            "words": [["a"], []],
            "image": [picture(pixels(2, 2))] * 2,
        }
    )
    frame.write_ipc(tmp_path / "a.ipc")
    assert rows(read(tmp_path, decode=False)) == frame.to_dicts()
    assert next(iter(read(tmp_path, batch_size=2)))["image"].shape == (2, 2, 2)


def test_what_hugging_face_saves_without_its_caches_and_stale_shards(tmp_path):
    datasets = pytest.importorskip("datasets")
    images = [{"bytes": picture(pixels(2, 3, 3, seed=n)), "path": None} for n in range(6)]
    saved = datasets.Dataset.from_dict({"id": range(6), "image": images, "ids": [[1, 2]] * 6})
    saved = saved.cast_column("image", datasets.Image())
    saved.save_to_disk(tmp_path / "one", num_shards=3)
    saved.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.load_from_disk(tmp_path / "one").map(lambda row: {"id": -1}).shuffle(seed=0)
    assert list((tmp_path / "one").glob("cache-*.arrow"))
    (batch,) = read(tmp_path / "one", batch_size=10)
    assert batch["id"].tolist() == list(range(6))
    assert np.array_equal(batch["image"], [pixels(2, 3, 3, seed=n) for n in range(6)])
    info = open_dataset(tmp_path / "one").info()
    assert (info.files, info.warnings) == (2, [])

    datasets.DatasetDict(train=saved, test=saved.select([5])).save_to_disk(tmp_path / "two")
    with pytest.warns(UserWarning, match="This is test, train together"):
        assert ids(read(tmp_path / "two")) == [5, *range(6)]
    assert ids(read(tmp_path / "two/test")) == [5]
    datasets.DatasetDict(test=saved.select([4])).save_to_disk(tmp_path / "two")
    assert ids(read(tmp_path / "two")) == [4]
