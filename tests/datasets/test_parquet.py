import datetime
import struct
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.errors import DataError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import survey
from feedrate.datasets.formats.parquet import int96
from feedrate.datasets.formats.parquet.footers import HAS_PAGE_CHECKSUMS
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import read
from tests.datasets.builders import ids, picture, pixels, rows, unbatched, write, write_parquet

COLUMNS = {
    "nested": pa.array([[[1], [], None], None, [[2, None]]]),
    "words": pa.array([["a", None], [], None], pa.large_list(pa.large_string())),
    "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
    "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    "struct": pa.array([{"a": 1, "b": [1.5]}, None, {"a": None, "b": None}]),
    "a.dotted.name": pa.array([2**63 - 1, None, 0]),
    "flag": pa.array([True, None, False]),
    "number": pa.array([0.5, None, 0.0]),
    "decimal": pa.array([Decimal("1.10"), None, Decimal("-0.01")]),
    "day": pa.array([datetime.date(2020, 2, 29), None, datetime.date(1, 1, 1)]),
    "category": pa.array(["x", None, "x"]).dictionary_encode(),
    "nothing": pa.nulls(3),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_values_and_nulls_of_every_type_come_back_as_written(tmp_path, name):
    path = write_parquet(tmp_path / "a", {name: COLUMNS[name]}, row_group_size=1)
    written = [{name: value} for value in COLUMNS[name].to_pylist()]
    assert rows(read(path)) == written
    assert unbatched(read(path, batch_size=3)) == written
    mixed = unbatched(read(path, batch_size=2, shuffle_buffer=3))
    assert sorted(map(repr, mixed)) == sorted(map(repr, written))


def test_int96_and_nested_nanoseconds_keep_every_digit(tmp_path):
    times = pa.array([1_000_000_001, None], pa.timestamp("ns"))
    columns = {"time": times, "inside": pa.StructArray.from_arrays([times], ["time"])}
    path = write_parquet(tmp_path / "a", columns, use_deprecated_int96_timestamps=True)
    first, second = read(path)
    assert first == {"time": np.datetime64(1_000_000_001, "ns"), "inside": {"time": 1_000_000_001}}
    assert second["time"] is None


FAR = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), None, datetime.datetime(1, 1, 1, 5)]
NEAR = [datetime.datetime(1960, 2, 3, 4, 5, 6, 7), datetime.datetime(2024, 1, 1), None]


def since_1970(time):
    return time and (time - datetime.datetime(1970, 1, 1)) // datetime.timedelta.resolution * 1000


@pytest.mark.parametrize("pool", ["none", "process"])
def test_int96_dates_outside_the_range_of_nanoseconds_do_not_wrap(tmp_path, pool):
    times = NEAR + FAR
    columns = {
        "time": times,
        "list": [[time] for time in times],
        "struct": [{"time": time, "bytes": b"twelve bytes"} for time in times],
        "map": pa.array([[("k", t)] for t in times], pa.map_(pa.string(), pa.timestamp("us"))),
        "bytes": pa.array([b"twelve bytes"] * 6, pa.binary(12)),
    }
    write_parquet(tmp_path / "a", columns, use_deprecated_int96_timestamps=True, row_group_size=3)
    (batch,) = read(tmp_path, batch_size=6, pool=pool)
    assert batch["time"].dtype == batch["list"].values.dtype == "datetime64[us]"
    assert batch["time"].tolist() == batch["list"].values.tolist() == times
    assert list(batch["struct"]) == [
        {"time": since_1970(t), "bytes": b"twelve bytes"} for t in times
    ]
    assert list(batch["map"]) == [[("k", since_1970(time))] for time in times]
    assert list(batch["bytes"]) == [b"twelve bytes"] * 6


DAY = 86_400 * 10**9
DAYS = st.sampled_from([-106_752, -106_751, 0, 106_750, 106_751]) | st.integers(-(2**30), 2**30)
# Older versions of pyarrow wrote a time before 1970 with negative nanoseconds.
WITHIN = st.integers(-DAY + 1, DAY - 1) | st.integers(0, 86_399).map(lambda second: second * 10**9)


@given(st.lists(st.tuples(DAYS, WITHIN), min_size=1, max_size=3))
def test_any_int96_keeps_its_exact_value(pairs):
    stored = [struct.pack("<qi", within, day + 2_440_588) for day, within in pairs]
    times = int96.times(pa.array([bytes(12), *stored], pa.binary(12))[1:])
    exact = [
        t if isinstance(t, int) else int(t.astype(np.int64)) * (1 if t.dtype == "M8[ns]" else 1000)
        for t in times
    ]
    assert exact == [day * DAY + within for day, within in pairs]


def test_times_that_python_cannot_hold_are_read_inside_a_struct(tmp_path):
    far = np.datetime64("12000-01-01", "ms")
    fine = pa.array([[1_000_000_001]], pa.large_list(pa.timestamp("ns")))
    column = pa.StructArray.from_arrays([pa.array([far]), fine], ["far", "fine"])
    (row,) = read(write_parquet(tmp_path / "a", {"x": column}))
    assert row["x"] == {"far": far, "fine": [1_000_000_001]}


def test_a_footer_that_declares_no_rows_above_groups_that_hold_some_is_read(tmp_path):
    data = write_parquet(tmp_path / "a", {"id": range(6)}).read_bytes()
    # The file's count of rows is followed by the list of its row groups.
    path = write(tmp_path / "a", data.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c", 1))
    assert pq.read_metadata(path).num_rows == 0
    assert ids(read(path)) == list(range(6))
    assert open_dataset(path).records == 6


@pytest.mark.skipif(not HAS_PAGE_CHECKSUMS, reason="pyarrow 14 has no float16 in Parquet")
def test_float16_stays_float16(tmp_path):
    half = pa.array(np.array([1.5, 0], np.float16), mask=np.array([False, True]))
    (batch,) = read(write_parquet(tmp_path / "a", {"x": half}), batch_size=2)
    assert (batch["x"].dtype, batch["x"].tolist()) == (np.float16, [1.5, None])


def test_partition_folders_become_columns(tmp_path):
    write_parquet(tmp_path / "code=007/year=2020/a", {"id": [0]})
    write_parquet(tmp_path / "code=a%2Fb/year=__HIVE_DEFAULT_PARTITION__/a", {"id": [1, 2]})
    assert rows(read(tmp_path))[:2] == [
        {"id": 0, "code": "007", "year": 2020},
        {"id": 1, "code": "a/b", "year": None},
    ]
    assert rows(read(tmp_path, fields="code")) == [{"code": c} for c in ("007", "a/b", "a/b")]


def test_a_file_without_rows_is_valid_but_a_dataset_without_any_is_not(tmp_path):
    empty = write_parquet(tmp_path / "a", {"id": pa.array([], pa.int64())})
    write_parquet(tmp_path / "b", {"id": [1]})
    assert ids(read(tmp_path)) == [1]
    with pytest.raises(DataError, match="holds no records"):
        open_dataset(empty)


def test_order_nullability_and_an_added_column_are_unified(tmp_path):
    strict = pa.schema([pa.field("id", pa.int64(), nullable=False), ("text", pa.string())])
    pq.write_table(pa.table({"id": [1], "text": ["a"]}, strict), tmp_path / "a")
    write_parquet(tmp_path / "b", {"text": pa.array(["b"], pa.large_string()), "id": [2], "x": [9]})
    write_parquet(tmp_path / "c", {"id": [3], "text": pa.nulls(1)})
    assert unbatched(read(tmp_path, batch_size=3)) == [
        {"id": 1, "text": "a", "x": None},
        {"id": 2, "text": "b", "x": 9},
        {"id": 3, "text": None, "x": None},
    ]
    assert [f.optional for f in survey(open_dataset(tmp_path), True).fields] == [False, True, True]


def test_a_real_conflict_names_both_files_and_the_column(tmp_path):
    write_parquet(tmp_path / "one.parquet", {"id": [1]})
    write_parquet(tmp_path / "two.parquet", {"id": ["1"]})
    with pytest.raises(DataError, match=r"'id' is int64 in .*one.parquet but string in .*two"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("kept_bytes", [0, 4, -3])
def test_a_cut_off_file_is_named(tmp_path, kept_bytes):
    data = write_parquet(tmp_path / "part-0.parquet", {"id": [1]}).read_bytes()
    write(tmp_path / "part-1.parquet", data[:kept_bytes])
    with pytest.raises(
        DataError, match=r"part-1.parquet is unreadable at offset \d+, after 0 good"
    ):
        open_dataset(tmp_path)


@pytest.mark.parametrize("where", ["page header", "value"])
def test_a_corrupt_row_group_gives_its_offset_and_the_good_records(tmp_path, where):
    if where == "value" and not HAS_PAGE_CHECKSUMS:
        pytest.skip("pyarrow 14 has no page checksums")
    options = {"write_page_checksum": True} if where == "value" else {}
    options |= {"row_group_size": 100, "use_dictionary": False, "compression": "none"}
    path = write_parquet(tmp_path / "a", {"id": range(200)}, **options)
    offset = pq.read_metadata(path).row_group(1).column(0).data_page_offset
    data = bytearray(path.read_bytes())
    start = offset + (400 if where == "value" else 0)
    data[start : start + 8] = b"\xff" * 8
    path.write_bytes(data)
    assert survey(open_dataset(path)).records == 200
    with pytest.raises(DataError, match=f"at offset {offset}, after 100 good records"):
        survey(open_dataset(path), verify=True)


def test_small_row_groups_are_read_as_one_chunk_unless_they_are_shuffled_apart(tmp_path):
    columns = {"id": range(900), "word": [["a", None, "c"][n // 100 % 3] for n in range(900)]}
    path = write_parquet(tmp_path / "a", columns, row_group_size=100)
    sizes = [len(chunk) for chunk in open_dataset(path).all_chunks(ReadOptions())]
    assert sizes == [900]
    assert rows(read(path)) == pa.table(columns).to_pylist()
    mixed = ids(read(path, shuffle_files=True))
    assert mixed != sorted(mixed) == list(range(900))
    assert ids(read(path, shard_index=1, shard_count=4)) == [*range(100, 200), *range(500, 600)]


@pytest.mark.parametrize("pool", ["none", "thread", "process"])
def test_a_batch_can_be_written_to_without_changing_another(tmp_path, pool):
    columns = {"id": range(40), "x": [[0.5, 1.5]] * 40, "time": pa.array(range(40), "timestamp[s]")}
    reader = read(write_parquet(tmp_path / "a", columns), batch_size=10, pool=pool)
    written = unbatched(reader)
    for number, batch in enumerate(reader):
        assert unbatched([batch]) == written[10 * number : 10 * number + 10]
        batch["id"][:] = batch["x"].values[:] = batch["time"][:] = 0
    assert unbatched(reader) == written


def test_a_position_outside_its_dictionary_is_damage(tmp_path):
    words = [word for word in ["cat", "dog", "eel", "fox", "gnu", "cat"] for _ in range(500)]
    path = write_parquet(tmp_path / "a", {"word": words}, row_group_size=1500, compression="none")
    column, data = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    # The page ends with the position that its last run repeats.
    data[column.dictionary_page_offset + column.total_compressed_size - 1] = 3
    with pytest.raises(DataError, match="after 0 good records: row group 0"):
        list(read(write(path, data)))


@pytest.mark.parametrize("kind", ["required", "optional", "with nulls"])
def test_a_page_that_claims_a_value_too_many_shifts_no_later_row(tmp_path, kind):
    schema = pa.schema([("id", pa.int64(), True), ("flag", pa.bool_(), kind != "required")])
    flags = [None if kind == "with nulls" and n % 2 else n % 3 == 0 for n in range(300)]
    table = pa.table({"id": range(300), "flag": flags}, schema)
    path = write_parquet(tmp_path / "a", table, row_group_size=100, compression="none")
    data, start = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    write(path, data[:start] + data[start:].replace(b"\x15\xc8\x01", b"\x15\xca\x01", 1))
    assert path.read_bytes() != data
    try:
        found = rows(read(path))
    except DataError:
        assert kind == "optional"
    else:
        assert found == table.to_pylist()


def test_a_footer_that_claims_too_few_rows_loses_none_in_silence(tmp_path):
    path = write_parquet(tmp_path / "a", {"id": range(300)}, row_group_size=100)
    data = path.read_bytes()
    # The last count of 100 in the footer is the last row group's own.
    start, _, end = data.rpartition(b"\x16\xc8\x01")
    write(path, start + b"\x16\xc0\x01" + end)
    with pytest.raises(DataError, match="has 100 rows, and the footer says 96"):
        list(read(path))


def test_only_a_batch_with_a_gap_is_masked(tmp_path):
    values = [None if number == 45 else number for number in range(100)]
    path = write_parquet(tmp_path / "a", {"x": values, "list": [[value] for value in values]})
    for size in (7, 10, 60):
        batches = list(read(path, batch_size=size))
        wanted = [index == 45 // size for index in range(len(batches))]
        assert [np.ma.isMaskedArray(batch["x"]) for batch in batches] == wanted
        assert [np.ma.isMaskedArray(batch["list"].values) for batch in batches] == wanted


def test_lists_that_encode_to_almost_nothing_are_read_in_small_chunks(tmp_path):
    masks = pa.FixedSizeListArray.from_arrays(np.ones(4000 * 512, np.int64), 512)
    chunks = open_dataset(write_parquet(tmp_path / "a", {"mask": masks})).all_chunks(ReadOptions())
    assert max(chunk.items.nbytes for chunk in chunks) < 1e6


def test_a_long_row_group_gives_the_same_rows_from_several_threads(tmp_path):
    count = 300_000
    columns = {"id": np.arange(count), "word": pa.array(["a", "b", None] * (count // 3))}
    (batch,) = read(write_parquet(tmp_path / "a", columns), batch_size=count)
    assert np.array_equal(batch["id"], columns["id"])
    assert batch["word"].tolist() == columns["word"].to_pylist()


@pytest.mark.parametrize("group_rows", [1, 2])
@pytest.mark.parametrize("other", [[["a"], None], [0.5, None]])
def test_no_damaged_byte_of_a_footer_ends_the_process(tmp_path, monkeypatch, other, group_rows):
    monkeypatch.setattr("feedrate.datasets.formats.parquet.footers._COLUMNS_AT_OPEN", 0)
    options = {"store_schema": False, "row_group_size": group_rows}
    data = write_parquet(tmp_path / "a", {"id": [1, 2], "other": other}, **options).read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    counts = Counter()
    for position in range(start, len(data)):
        path = write(tmp_path / "b", data[:position] + b"\x25" + data[position + 1 :])
        try:
            counts[len(list(read(path, pool="none")))] += 1
        except DataError:
            counts["refused"] += 1
    assert set(counts) == {2, "refused"}


def test_shares_of_a_large_dataset_are_unknown_until_it_is_surveyed(tmp_path, monkeypatch):
    monkeypatch.setattr("feedrate.datasets.formats.parquet.footers._COLUMNS_AT_OPEN", 1)
    write_parquet(tmp_path / "a", {"x": [1]}, compression="none")
    write_parquet(tmp_path / "b", {"x": [1] * 9999, "y": range(9999)}, compression="zstd")
    dataset = open_dataset(tmp_path)
    assert [field.share for field in dataset.info().fields] == [None, None]
    info = survey(dataset)
    assert info.compression == ["none", "zstd"]
    assert info.fields[1].share > 0.9


def test_a_column_of_pictures_is_decoded_unless_decoding_is_off(tmp_path):
    image = pixels(4, 5, 3)
    path = write_parquet(tmp_path / "a", {"image": [picture(image)] * 2, "blob": [b"BM", b""]})
    (batch,) = read(path, batch_size=2)
    assert np.array_equal(batch["image"], [image, image])
    assert batch["blob"].tolist() == [b"BM", b""]
    assert next(iter(read(path, decode=False)))["image"] == picture(image)
    field = open_dataset(path).info().fields[0]
    assert (field.type, field.shape, field.encoding) == ("uint8", (4, 5, 3), "png")


def test_a_cut_off_picture_names_its_record_and_field(tmp_path):
    good = picture(pixels(9, 9, 3))
    path = write_parquet(tmp_path / "a", {"image": [good, None, good[:60]]})
    with pytest.raises(DataError, match="after 2 good records: in the field 'image'"):
        list(read(path))
