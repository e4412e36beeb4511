import gzip
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.agent.errors import DataError
from feedrate.datasets import compression, faults
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.columns import Ragged
from feedrate.datasets.format import survey
from feedrate.datasets.formats.tfrecord import examples as plain_parser
from feedrate.datasets.formats.tfrecord import fast_parser, framing
from feedrate.datasets.reader import read
from tests.datasets.builders import (
    entries,
    example,
    feature,
    feature_lists,
    header,
    ids,
    numbered,
    plain,
    rows,
    sized,
    tfrecord,
    unbatched,
    write,
)

RECORD_BYTES = len(numbered(0, 1))


def test_plain_gzip_zlib_and_empty_shards_mix_in_one_folder(tmp_path):
    shards = [
        b"",
        numbered(0, 5),
        gzip.compress(numbered(5, 10)),
        gzip.compress(b""),
        zlib.compress(numbered(10, 15)),
        zlib.compress(b""),
    ]
    for index, data in enumerate(shards):
        write(tmp_path / f"part-{index}", data)
    assert ids(read(tmp_path)) == list(range(15))
    info = open_dataset(tmp_path).info()
    assert (info.files, info.compression) == (6, ["gzip", "none", "zlib"])


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_whose_first_length_spells_a_magic_number_is_plain(tmp_path, length):
    path = write(tmp_path / "a", tfrecord([b"\xff" * length]))
    assert rows(read(path)) == [{"record": b"\xff" * length}]


def test_every_gzip_member_is_read_even_when_a_record_straddles_two(tmp_path):
    data = numbered(0, 100)
    members = gzip.compress(b"") + gzip.compress(data[:77]) + gzip.compress(data[77:])
    assert ids(read(write(tmp_path / "a", members + bytes(9)))) == list(range(100))


def test_a_dataset_of_only_empty_shards_is_an_error(tmp_path):
    write(tmp_path / "a.tfrecord", b"")
    write(tmp_path / "b.tfrecord", gzip.compress(b""))
    with pytest.raises(DataError, match="holds no records"):
        open_dataset(tmp_path)


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize("pool", ["none", "thread"])
@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        (numbered(7, 8)[:-1], "cut off"),
        (numbered(7, 8)[:5], "cut off 5 bytes into a record's header"),
        (flipped(numbered(7, 9), 14), "a record has a bad checksum"),
        (flipped(numbered(7, 9), 6), "length has a bad checksum"),
    ],
)
def test_damage_names_the_file_the_offset_and_the_good_records(tmp_path, pool, tail, reason):
    path, seen = write(tmp_path / "bad.tfrecord", numbered(0, 7) + tail), []
    place = f"bad.tfrecord is unreadable at offset {7 * RECORD_BYTES}, after 7 good records"
    with pytest.raises(DataError, match=f"{place}: .*{reason}"):
        seen.extend(row["id"] for row in read(path, pool=pool))
    assert seen == list(range(7))


def test_no_flipped_bit_escapes_the_checksum_of_a_whole_chunk(monkeypatch):
    records = [np.random.default_rng(n).bytes(n % 7) for n in range(40)]
    data, ends = tfrecord(records), np.cumsum([len(record) + 16 for record in records])
    for position in range(len(data)):
        for bit in (1, 128):
            damaged = data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :]
            bounds, _, fault = framing._split(damaged)
            assert fault
            assert len(bounds) - 1 == np.searchsorted(ends, position, "right")
    monkeypatch.delattr(framing, "_sound_records")
    bounds, _, fault = framing._split(data)
    assert (bounds[1:].tolist(), fault) == (ends.tolist(), None)


def inflated(data, kind, piece_bytes):
    pieces = [data[start : start + piece_bytes] for start in range(0, len(data), piece_bytes)]
    outputs = []
    try:
        for output, _ in compression.inflate(lambda: pieces, kind):
            outputs.append(output)
    except faults.Damage as damage:
        return b"".join(outputs), str(damage)
    return b"".join(outputs), None


@settings(max_examples=200)
@given(
    st.sampled_from(["gzip", "zlib"]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 3)), min_size=1, max_size=3),
    st.integers(1, 700),
    st.sampled_from(["sound", "cut", "bad end"]),
)
def test_isal_gives_what_zlib_gives(kind, members, piece_bytes, state):
    compress = gzip.compress if kind == "gzip" else zlib.compress
    data = b"".join(bytes(zeros) + compress(numbered(0, count)) for count, zeros in members)
    data = data.lstrip(b"\0")
    data = {"sound": data, "cut": data[:-1], "bad end": flipped(data, len(data) - 1)}[state]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compression, "_OUTPUT_BYTES", 1000)
        output, damage = inflated(data, kind, piece_bytes)
        patch.setattr(compression, "_HAS_ISAL", False)
        assert (output, damage) == inflated(data, kind, piece_bytes)
    assert output == b"".join(numbered(0, count) for count, _ in members)
    assert (damage is None) == (state == "sound")


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_stream_that_lacks_its_end_is_damage(tmp_path, compress):
    path = write(tmp_path / "a", compress(numbered(0, 50))[:-2])
    with pytest.raises(DataError, match=r"after 50 good records: .* stream is cut off"):
        list(read(path))


@pytest.mark.parametrize("tail", ["checksum", "garbage"])
def test_the_records_before_a_corrupt_end_of_stream_are_counted(tmp_path, tail):
    data = gzip.compress(numbered(0, 50))
    path = write(
        tmp_path / "a", flipped(data, len(data) - 6) if tail == "checksum" else data + b"??"
    )
    with pytest.raises(DataError, match=r"after 50 good records: .* stream is corrupt"):
        list(read(path))


def test_a_stream_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "EXPANSION_FREE_BYTES", 1 << 20)
    path = write(tmp_path / "a", zlib.compress(header(1 << 29) + bytes(20 << 20), 9))
    with pytest.raises(DataError, match="over the limit of 1000 to 1"):
        open_dataset(path)


def test_a_record_larger_than_a_chunk_is_whole(tmp_path):
    blob = np.random.default_rng(0).bytes(1_500_000)
    path = write(tmp_path / "a", gzip.compress(tfrecord([example(blob=[blob])] * 2), 1))
    assert rows(read(path)) == [{"blob": blob}] * 2


def test_a_sequence_example_gives_context_and_steps(tmp_path):
    records = [
        example(id=[1]) + feature_lists(xy=[[1.0, 2.0], [3.0, 4.0]], word=[[b"a"], [b"b", b"c"]]),
        example(id=[2]) + feature_lists(xy=[[5.0, 6.0]]),
    ]
    path = write(tmp_path / "a", tfrecord(records))
    assert open_dataset(path).info().message == "SequenceExample"
    assert rows(read(path)) == [
        {"id": 1, "word": [[b"a"], [b"b", b"c"]], "xy": [[1, 2], [3, 4]]},
        {"id": 2, "word": None, "xy": [[5, 6]]},
    ]


@pytest.mark.parametrize("record", [b"\x08\x01\x1a\x02hi", b"plain text", sized(1, b"\x10\x05")])
def test_another_message_is_a_record_of_raw_bytes(tmp_path, record):
    path = write(tmp_path / "a", tfrecord([record] * 3))
    assert open_dataset(path).info().message == "other"
    assert rows(read(path)) == [{"record": record}] * 3


def test_a_record_that_is_no_example_among_examples_is_damage(tmp_path, small_chunks):
    before = numbered(0, 500)
    path = write(tmp_path / "a", before + tfrecord([b"plain text"]) + numbered(0, 5))
    with pytest.raises(DataError, match=f"offset {len(before)}, after 500 good records"):
        list(read(path))


@pytest.mark.parametrize("packed", [True, False])
def test_packed_and_unpacked_lists_give_the_same_values(tmp_path, packed):
    values = {"f": [0.5, -2.0], "i": [-(2**63), -1, 0, 127, 128, 2**63 - 1]}
    path = write(tmp_path / "a", tfrecord([example(packed, **values)] * 60))
    assert rows(read(path)) == [values] * 60


def test_a_batch_is_dense_ragged_or_masked_as_the_feature_is(tmp_path):
    records = [example(a=[1], b=[1.0, 2.0], c=[1], d=[5]), example(a=[2], b=[3.0, 4.0], c=[2, 3])]
    (batch,) = read(write(tmp_path / "a", tfrecord(records)), batch_size=2)
    assert (batch["a"].shape, batch["a"].dtype) == ((2,), np.int64)
    assert (batch["b"].shape, batch["b"].dtype) == ((2, 2), np.float32)
    assert isinstance(batch["c"], Ragged)
    assert (batch["c"].values.tolist(), batch["c"].offsets.tolist()) == ([1, 2, 3], [0, 1, 3])
    assert batch["d"].tolist() == [5, None]


def test_an_empty_list_differs_from_a_missing_one(tmp_path):
    empty = sized(1, entries([("x", feature([], int))]))
    path = write(tmp_path / "a", tfrecord([example(x=[1, 2]), empty, example(x=None), b""]))
    assert [row["x"] for row in rows(read(path))] == [[1, 2], [], None, None]


@pytest.mark.parametrize("options", [{}, {"batch_size": 70}, {"shuffle_buffer": 300}])
@pytest.mark.parametrize(
    ("late", "delivered"),
    [
        ({}, {}),
        ({"x": None}, {}),
        ({"x": [1, 2, 3]}, {"x": [1, 2, 3]}),
        ({"x": [0.5]}, {"x": 0.5}),
        ({"x": [b"text"]}, {"x": b"text"}),
        ({"x": [7], "new": [1.5]}, {"x": 7, "new": [1.5]}),
    ],
)
def test_a_late_change_to_a_feature_loses_nothing(tmp_path, small_chunks, options, late, delivered):
    changed = {400, *range(600, 800)}
    records = [example(id=[n], **(late if n in changed else {"x": [7]})) for n in range(900)]
    reader = read(write(tmp_path / "a", tfrecord(records)), **options)
    found = unbatched(reader) if "batch_size" in options else rows(reader)
    found = [{k: v for k, v in row.items() if v is not None} for row in found]
    assert sorted(found, key=lambda row: row["id"]) == [
        {"id": n, **(delivered if n in changed else {"x": 7})} for n in range(900)
    ]


def test_a_late_feature_can_be_selected_and_is_in_the_survey(tmp_path, small_chunks):
    path = write(tmp_path / "a", numbered(0, 500) + tfrecord([example(id=[1, 2], late=[3])]))
    assert unbatched(read(path, fields="late", batch_size=600))[-2:] == [
        {"late": None},
        {"late": [3]},
    ]
    fields = survey(open_dataset(path)).fields
    assert [(f.name, f.shape, f.optional) for f in fields] == [
        ("id", (None,), False),
        ("late", (), True),
    ]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "data.tfrecord"


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=8), st.data())
def test_damaged_framing_gives_the_records_before_it_and_then_an_error(scratch, records, data):
    records = [b"\xff" + record for record in records]
    whole = tfrecord(records)
    position = data.draw(st.integers(0, len(whole) - 1))
    bounds = np.cumsum([0, *(len(record) + 16 for record in records)]).tolist()
    cut = data.draw(st.booleans()) and position not in bounds
    scratch.write_bytes(whole[:position] if cut else flipped(whole, position))
    good, seen = sum(bound <= position for bound in bounds[1:]), []
    with pytest.raises(DataError, match=f"at offset {bounds[good]}, after {good} good record"):
        seen.extend(row["record"] for row in read(scratch, pool="none"))
    assert seen == records[:good]


@settings(max_examples=150)
@given(st.sampled_from([gzip.compress, zlib.compress]), st.data())
def test_a_damaged_stream_never_gives_a_wrong_record(scratch, compress, data):
    whole = compress(numbered(0, 20))
    position = data.draw(st.integers(1, len(whole) - 1))
    scratch.write_bytes(whole[:position] if data.draw(st.booleans()) else flipped(whole, position))
    seen = []
    try:
        seen.extend(row["id"] for row in read(scratch, pool="none"))
    except DataError:
        assert seen == list(range(len(seen)))
    else:
        assert seen == list(range(20))


VALUES = {
    int: st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    float: st.floats(width=32, allow_nan=False),
    bytes: st.binary(max_size=150),
}


@st.composite
def ordinary_examples(draw):
    kinds = draw(st.dictionaries(st.text(min_size=1, max_size=2), st.sampled_from(list(VALUES))))
    records = []
    for _ in range(draw(st.integers(1, 5))):
        keys = [key for key in draw(st.permutations(list(kinds))) if draw(st.integers(0, 4))]
        lists = {k: draw(st.none() | st.lists(VALUES[kinds[k]], max_size=20)) for k in keys}
        records.append(sized(1, entries((k, feature(v, kinds[k])) for k, v in lists.items())))
    return records


def fast(records):
    ends = np.cumsum([len(record) + 16 for record in records]) - 4
    starts = ends - [len(record) for record in records]
    return fast_parser.parse(framing.Records(tfrecord(records), starts, ends), bool)


def parsed(features):
    # By repr, since damage can make a NaN.
    return {name: (f.type, f.shape(), repr(plain(f.lists))) for name, f in features.items()}


@settings(max_examples=100)
@given(ordinary_examples())
def test_the_fast_parser_takes_ordinary_examples_and_agrees_with_the_plain_one(records):
    assert parsed(fast(records)) == parsed(plain_parser.parse(records, bool))


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=3))
def test_the_fast_parser_agrees_or_declines_on_damaged_examples(changes):
    good = example(a=[1, 300, -1], b=[0.5, 2.0], c=[b"xy", b""], d=None)
    record = bytearray(good)
    for position, byte in changes:
        record[position % len(record)] = byte
    records = [good, bytes(record), bytes(record)]
    features = fast(records)
    assert features is None or parsed(features) == parsed(plain_parser.parse(records, bool))


def test_checksums_in_pure_python_are_not_taken_for_the_speed_of_the_data(tmp_path, monkeypatch):
    dataset = open_dataset(write(tmp_path / "a", numbered(0, 3)))
    assert dataset.info().warnings == []
    monkeypatch.setattr("google_crc32c.implementation", "python")
    assert "lacks its C extension" in dataset.info().warnings[0]
