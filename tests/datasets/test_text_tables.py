"""JSON Lines and CSV."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.agent.errors import DamageError, DataError, UnsupportedError
from feedrate.datasets.arrow import text_table
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import survey
from feedrate.datasets.reader import read
from tests.datasets.builders import ids, rows, unbatched, write

RECORDS = [
    {"id": 1, "zip": "007", "score": 0.5, "ok": True, "note": 'a, "b"\nc', "day": "2024-01-02"},
    {"id": 2, "zip": "120", "score": None, "ok": False, "note": "NA", "day": "2024-01-03"},
    {"id": 3, "zip": "345", "score": 2.0, "ok": None, "note": "é", "day": "2024-01-04"},
]
COMPRESSIONS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def as_csv(records, **options):
    output = io.StringIO()
    writer = csv.DictWriter(output, list(records[0]), **{"lineterminator": "\n", **options})
    writer.writeheader()
    writer.writerows(records)
    return output.getvalue().encode()


WRITERS = {"jsonl": as_jsonl, "csv": as_csv}


def shrink(patch):
    patch.setattr(text_table, "_CHUNK_BYTES", 200)
    patch.setattr("feedrate.datasets.storage.READ_BYTES", 101)


@pytest.fixture
def short_chunks(monkeypatch):
    shrink(monkeypatch)


def types(path):
    return {field.name: field.type for field in survey(open_dataset(path)).fields}


@pytest.mark.parametrize("suffix", COMPRESSIONS)
@pytest.mark.parametrize("kind", WRITERS)
def test_records_come_back_as_written_from_any_compression(tmp_path, kind, suffix):
    data = COMPRESSIONS[suffix](WRITERS[kind](RECORDS))
    path = write(tmp_path / f"a.{kind}{suffix}".upper(), data)
    assert rows(read(path)) == unbatched(read(tmp_path, batch_size=2)) == RECORDS
    assert rows(read(path, fields="zip")) == [{"zip": record["zip"]} for record in RECORDS]
    assert list(types(path).values()) == ["int64", "string", "float64", "bool", "string", "string"]
    if suffix:
        path.write_bytes(data[:-3])
        with pytest.raises(DamageError, match="cut off"):
            list(read(path))


CLEAN = as_csv(RECORDS)


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + as_csv(RECORDS, quoting=csv.QUOTE_ALL),
        as_csv(RECORDS, lineterminator="\r\n"),
        as_csv(RECORDS, delimiter="\t"),
        as_csv(RECORDS, delimiter="|"),
        b"sep=;\r\n" + as_csv(RECORDS, delimiter=";").replace(b"0.5", b"0,5").replace(b"2.0", b"2"),
        as_csv(RECORDS, lineterminator="@\n").replace(b"@", b",,"),
        as_csv(RECORDS, lineterminator="@\n").replace(b"@", b"\n\n,,,,,"),
        as_csv(RECORDS, lineterminator="@\n").replace(b"@", b"\n  "),
        b"\n,,,,,\n" + CLEAN.rstrip(),
    ],
)
def test_a_csv_as_it_is_really_saved_gives_the_same_records(tmp_path, data):
    assert rows(read(write(tmp_path / "a.csv", data))) == RECORDS


@pytest.mark.parametrize(
    ("data", "wanted"),
    [
        (
            b"a, b, c\n1, x, NA\n2, y, 3\n",
            [{"a": 1, "b": "x", "c": None}, {"a": 2, "b": "y", "c": 3}],
        ),
        (b'a,b\n5" disk,"x\ny"\n', [{"a": '5" disk', "b": "x\ny"}]),
        (b's\tn\n"Great" film\t1\n', [{"s": '"Great" film', "n": 1}]),
        (b'n\ts\n1\t"Hi\n2\tbye"\n', [{"n": 1, "s": '"Hi'}, {"n": 2, "s": 'bye"'}]),
        (b"n\tids\n1\t8,20\n", [{"n": 1, "ids": "8,20"}]),
        (b"x,y\n1,2\nNA,NA\n", [{"x": 1, "y": 2}, {"x": None, "y": None}]),
        (b"2000,2010\n1,2\n", [{"2000": 1, "2010": 2}]),
        (b",a\n0,1\n", [{"column_0": 0, "a": 1}]),
        (b"land,2019,2020\nx,1,2\n", [{"land": "x", "2019": 1, "2020": 2}]),
        (b"text\nhello there\n", [{"text": "hello there"}]),
        (b"hash\n18446744073709551615\n", [{"hash": "18446744073709551615"}]),
    ],
)
@pytest.mark.filterwarnings("ignore:The column")
def test_an_unusual_csv_keeps_its_values(tmp_path, data, wanted):
    assert rows(read(write(tmp_path / "a.csv", data))) == wanted


@pytest.mark.parametrize("odd", ["1,200", "(3)", "#DIV/0!"])
def test_a_value_that_makes_numbers_text_is_named(tmp_path, odd):
    path = write(tmp_path / "a.csv", as_csv([{"n": 1}, {"n": 2}, {"n": odd}]))
    assert repr(odd) in open_dataset(path).info().warnings[0]
    assert types(path) == {"n": "string"}
    assert open_dataset(write(path, CLEAN)).info().warnings == []


def test_a_csv_without_a_header_loses_no_record(tmp_path):
    with pytest.warns(UserWarning, match="looks like data"):
        found = rows(read(write(tmp_path / "a.csv", b"5.1,setosa\n4.9,setosa\n")))
    assert [row["column_0"] for row in found] == [5.1, 4.9]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"Sales 2024\n\n" + CLEAN, "line 1, there are 1 name.*Delete any title"),
        ("a.csv", b"Sales 2024,,,,,\n" + CLEAN, "line 1, there are 1 name.*Delete any title"),
        ("a.csv", CLEAN + b"Total: 3\n", "3 good records: in line 6, a record has 1 value"),
        (
            "a.csv",
            b'a,b\n1,x\n2,"y\n3,z\n',
            "1 good record: in line 3, a value starts with a quote",
        ),
        ("a.csv", b'a,b\n1,"x\n2,"y\n', "in line 2, a value starts with a quote"),
        ("a.csv", b'a,b\n1,"say \\" hi"\n', "in line 2, a value starts with a quote"),
        ("a.csv", b'a,b\n1,"oops\n' + b"2,x\n" * 10**6, "in line 2, a value starts with a quote"),
        ("a.json", json.dumps(RECORDS[0]).encode(), "not one object on each line"),
        ("a.csv", b"a,a\n1,2\n", "two columns are named 'a'"),
        ("a.csv", b"a,b\n", "holds no records"),
        ("a.csv", CLEAN.decode().encode("cp1252"), "2 good records: in line 5.*Save it as UTF-8"),
        ("a.csv", CLEAN.decode().encode("utf-16"), "Save it as UTF-8"),
        ("a.csv", b"<!DOCTYPE html>", "web page"),
        ("a.jsonl", as_jsonl(RECORDS).decode().encode("utf-16"), "Save it as UTF-8"),
        ("a.jsonl", as_jsonl(RECORDS)[:-9], "2 good records: in line 3, the JSON is malformed"),
        ("a.jsonl", b'{"a": 1}\n[1]\n', "in line 2, the JSON is no object"),
        ("a.jsonl", b'null\n{"a": 1}\n', "in line 1, the JSON is no object"),
        ("a.jsonl", b'{"a": ' + b"[" * 900 + b"]" * 900 + b"}\n", "nests deeper"),
        ("a.jsonl", b'{"a": 1}\nnull\n', "in line 2, the JSON is no object"),
        ("a.jsonl", b'{"a": ' + b"[" * 99_999 + b"]" * 99_999 + b"}\n", "nests deeper"),
        ("a.json", json.dumps(RECORDS).encode(), "not one object on each line"),
        ("a.json", json.dumps(RECORDS[0], indent=1).encode(), "not one object on each line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, data, message):
    with pytest.raises(DataError, match=message):
        list(read(write(tmp_path / name, data)))


@pytest.mark.parametrize(("kind", "header"), [("jsonl", 0), ("csv", 1)])
def test_late_damage_gives_its_line_offset_and_the_records_before(
    tmp_path, short_chunks, kind, header
):
    good, seen = WRITERS[kind]([{"id": n, "x": "y"} for n in range(300)]), []
    path = write(tmp_path / f"a.{kind}", good + b"oops\n" + good)
    place = f"at offset {len(good)}, after 300 good records: in line {301 + header},"
    with pytest.raises(DamageError, match=place):
        seen.extend(row["id"] for row in read(path))
    assert seen == list(range(300))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_column_is_widened_for_late_values(tmp_path, short_chunks, kind):
    records = [{"id": n, "x": n, "late": None} for n in range(100)]
    records.append({"id": 100, "x": 0.5, "late": 7})
    path = write(tmp_path / f"a.{kind}", WRITERS[kind](records))
    assert rows(read(path)) == unbatched(read(path, batch_size=64)) == records
    assert types(path) == {"id": "int64", "x": "float64", "late": "int64"}
    assert [ids(read(path, shard_index=n, shard_count=2))[:2] for n in (0, 1)] == [[0, 2], [1, 3]]


@pytest.mark.parametrize("code", ["00501", "0x1F"])
def test_a_code_in_a_later_file_is_not_made_a_number(tmp_path, code):
    write(tmp_path / "a.csv", b"id,zip\n1,10001\n")
    write(tmp_path / "b.csv", f"id,zip\n2,{code}\n".encode())
    assert [row["zip"] for row in read(tmp_path)] == [10001, code]


def test_long_lines_lose_neither_the_header_nor_a_record(tmp_path):
    long = [{"id": 1, "text": "x" * 3_000_000}, {"id": 2, "text": "b"}]
    wide = [{f"gene_name_{index}": index for index in range(9000)}]
    for records in (long, wide):
        assert rows(read(write(tmp_path / "a.csv", as_csv(records)))) == records


@pytest.mark.filterwarnings("ignore:The first line")
def test_shards_without_a_header_keep_every_record(tmp_path):
    write(tmp_path / "0.csv", b"a,0.95\na,\nb,0.5\n")
    write(tmp_path / "1.csv", b"c,0.25\n")
    assert [row["column_0"] for row in read(tmp_path)] == list("aabc")
    wide = write(tmp_path / "x.csv", (b",".join([b"0.1234567890123456789"] * 4000) + b"\n") * 3)
    assert len(list(read(wide))) == 3


@pytest.mark.parametrize(
    ("data", "warning"), [(b"0,1\n0,2\n", "counts from 0"), (b"x\n1\n\n3\n", "empty lines")]
)
def test_a_reading_that_may_lose_a_record_is_warned_of(tmp_path, data, warning):
    assert warning in open_dataset(write(tmp_path / "a.csv", data)).info().warnings[0]


def test_objects_whose_keys_are_data_keep_only_their_own(tmp_path):
    records = [{"counts": {f"w{n}": 1, f"v{n}": 2}} for n in range(1000)]
    assert rows(read(write(tmp_path / "a.jsonl", as_jsonl(records)))) == records


def test_a_late_key_can_be_selected(tmp_path, short_chunks):
    path = write(tmp_path / "a.jsonl", as_jsonl([{"id": 1}] * 100 + [{"id": 1, "late": [1.5]}]))
    assert unbatched(read(path, fields="late", batch_size=101))[-2:] == [
        {"late": None},
        {"late": [1.5]},
    ]


def test_json_values_that_share_no_type_are_kept_exactly(tmp_path):
    values = {
        "hash": [2**64 - 1, 1],
        "any": ["a", 1],
        "near": [2**53 + 1, 0.5],
        "flag": [0.5, True],
    }
    records = [{name: pair[index] for name, pair in values.items()} for index in (0, 1)]
    for name in values:
        wanted = [{name: record[name]} for record in records]
        path = write(tmp_path / "a.jsonl", as_jsonl(wanted))
        assert repr(rows(read(path))) == repr(wanted)
        assert types(path) == {name: "mixed"}


def test_two_text_tables_are_not_read_as_one(tmp_path):
    write(tmp_path / "users.csv", b"user\n1\n")
    write(tmp_path / "items.csv", b"item\n1\n")
    with pytest.raises(DataError, match="shares no column"):
        list(read(tmp_path))


def test_a_workbook_is_named_as_one(tmp_path):
    with pytest.raises(UnsupportedError, match="an Excel workbook"):
        read(write(tmp_path / "a.csv", b"PK\3\4" + bytes(26) + b"[Content_Types].xml"))


TEXT = st.text('ab ,;"\n\ré', max_size=30).map("x{}".format)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(TEXT, st.integers(-(2**63), 2**63 - 1), TEXT), min_size=1, max_size=40),
    st.sampled_from(",;\t"),
)
def test_any_csv_is_cut_between_its_records(tmp_path_factory, values, delimiter):
    records = [dict(zip("abc", each, strict=True)) for each in values]
    data = as_csv(records, delimiter=delimiter, lineterminator="\r\n")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        assert rows(read(write(tmp_path_factory.getbasetemp() / "any.csv", data))) == records


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"k": inner}),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.lists(st.fixed_dictionaries({"a": VALUES, "b": SCALARS}), min_size=1, max_size=20))
def test_any_json_lines_give_what_python_reads(tmp_path_factory, records):
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        path = write(tmp_path_factory.getbasetemp() / "any.jsonl", as_jsonl(records))
        assert rows(read(path, pool="none")) == records
