import gzip
import pickle
import tarfile
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.errors import DataError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.faults import Damage
from feedrate.datasets.format import survey
from feedrate.datasets.formats.tar import _header
from feedrate.datasets.reader import read
from tests.datasets.builders import ids, npy, picture, pixels, plain, rows, tar, unbatched, write


def labels(count):
    return tar((f"{number}.cls", b"%d" % number) for number in range(count))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_neighbours_with_one_key_make_a_record_and_are_decoded_by_suffix(tmp_path, compress):
    members = {
        "cls": b"7\n",
        "txt.gz": gzip.compress("é".encode()),
        "json": b'{"a": [1]}',
        "seg.PNG": picture(pixels(2, 3)),
        "npy": npy(np.arange(2)),
        "pkl": pickle.dumps(1),
    }
    data = tar((f"v1.0/{key}.{name}", cell) for key in "ab" for name, cell in members.items())
    path = write(tmp_path / "shard", compress(data))
    decoded = {"cls": 7, "txt.gz": "é", "json": {"a": [1]}, "npy": [0, 1], "pkl": members["pkl"]}
    assert rows(read(path)) == [{**decoded, "seg.PNG": pixels(2, 3).tolist()}] * 2
    assert rows(read(path, decode=False)) == [members] * 2
    assert rows(read(path, fields="__key__")) == [{"__key__": "v1.0/a"}, {"__key__": "v1.0/b"}]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("style", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_that_differ_only_at_the_end_are_different_keys(tmp_path, style):
    path = write(tmp_path / "a", tar([(f"{'é' * 150}{n}.cls", b"%d" % n) for n in range(3)], style))
    assert ids(read(path), "cls") == [0, 1, 2]


def test_suffixes_that_differ_only_in_letter_case_are_one_field(tmp_path):
    image = pixels(2, 3)
    names = ["0.PNG", "0.CLS", "1.png", "1.CLS", "2.Png", "2.CLS"]
    data = tar((name, b"7" if "CLS" in name else picture(image)) for name in names)
    write(tmp_path / "a.TAR", data)
    write(tmp_path / "b.TAR", tar([]))
    write(tmp_path / "c.TAR", tar([("3.pNg", picture(image)), ("3.cls", b"7")]))
    assert rows(read(tmp_path)) == [{"CLS": 7, "png": image.tolist()}] * 4
    assert rows(read(tmp_path, fields="cls")) == [{"cls": 7}] * 4
    assert rows(read(tmp_path, fields="(?i)cls")) == [{"CLS": 7}] * 4


def test_two_spellings_within_a_record_stay_two_fields(tmp_path):
    path = write(tmp_path / "a", tar([("0.x.cls", b"1"), ("0.X.cls", b"2")]))
    assert rows(read(path)) == [{"X.cls": 2, "x.cls": 1}]
    assert rows(read(path, fields=r"x\.cls")) == [{"x.cls": 1}]


@given(
    st.text("ab/.é", min_size=1, max_size=60),
    st.integers(0, 8**11 - 1),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT]),
    st.none() | st.tuples(st.integers(0, 511), st.integers(0, 255)),
)
def test_a_header_is_read_or_refused_as_tarfile_does(name, size, style, change):
    member = tarfile.TarInfo(name.encode()[:99].decode(errors="ignore"))
    member.size = size
    block = bytearray(member.tobuf(style))
    if change:
        block[change[0]] = change[1]
    try:
        header = tarfile.TarInfo.frombuf(bytes(block), "utf-8", "replace")
    except tarfile.HeaderError:
        with pytest.raises(Damage):
            _header(bytes(block))
    else:
        assert _header(bytes(block)) == (header.name, header.size, header.type)


def numbered_pictures(start, stop):
    return tar((f"{n}.png", picture(np.full((2, 2), n, np.uint8))) for n in range(start, stop))


@pytest.mark.parametrize("batch_size", [1, 7, 64, 100, 300])
@pytest.mark.parametrize("options", [{}, {"workers": 5}, {"shard_index": 1, "shard_count": 9}])
def test_batches_of_pictures_are_the_same_from_threads(tmp_path, batch_size, options):
    for index, (start, stop) in enumerate([(0, 3), (3, 150), (0, 0), (150, 151), (151, 250)]):
        write(tmp_path / f"{index}.tar", numbered_pictures(start, stop))
    threaded, alone = (
        [plain(batch) for batch in read(tmp_path, batch_size=batch_size, pool=pool, **options)]
        for pool in ("thread", "none")
    )
    assert threaded == alone != []


@pytest.mark.parametrize("pool", ["none", "thread"])
def test_a_batch_within_a_shard_is_decoded_as_one_chunk(tmp_path, monkeypatch, pool):
    write(tmp_path / "0.tar", numbered_pictures(0, 130))
    write(tmp_path / "1.tar", numbered_pictures(0, 250))
    reader, sizes = read(tmp_path, batch_size=100, pool=pool), []
    decode = reader.dataset.decode
    monkeypatch.setattr(
        reader.dataset, "decode", lambda c, options: sizes.append(len(c)) or decode(c, options)
    )
    assert [len(batch["png"]) for batch in reader] == [100, 100, 100, 80]
    assert sorted(sizes) == [30, 70, 80, 100, 100]
    monkeypatch.setattr("feedrate.datasets.pools._MOST_HELD_BYTES", 1000)
    sizes.clear()
    assert [len(batch["png"]) for batch in reader] == [100, 100, 100, 80]
    assert max(sizes) == 64


@pytest.mark.timeout(60)
def test_readers_that_wait_for_a_damaged_or_abandoned_shard_end(tmp_path):
    write(tmp_path / "0.tar", numbered_pictures(0, 250)[: 245 * 1024 + 100])
    for index in range(1, 5):
        write(tmp_path / f"{index}.tar", numbered_pictures(0, 10))
    reader, seen = read(tmp_path, batch_size=10, workers=3), []
    with pytest.raises(DataError, match="after 244 good records"):
        seen.extend(reader)
    assert len(seen) == 24
    items = iter(reader)
    next(items)
    items.close()
    assert not [thread for thread in threading.enumerate() if "feedrate-read" in thread.name]


def test_joined_archives_and_an_empty_one_are_all_read(tmp_path):
    write(tmp_path / "0.tar", tar([]))
    write(tmp_path / "1.tar", labels(2) + labels(3))
    assert ids(read(tmp_path), "cls") == [0, 1, 0, 1, 2]


def test_a_member_that_comes_or_goes_late_is_missing_elsewhere(tmp_path):
    members = [(f"{number}.cls", b"1") for number in range(100)] + [("last.txt", b"hi")]
    path = write(tmp_path / "a", tar(members))
    assert unbatched(read(path, batch_size=200))[-2:] == [
        {"cls": 1, "txt": None},
        {"cls": None, "txt": "hi"},
    ]


def test_members_that_belong_to_no_record_are_counted(tmp_path):
    members = [("README", b""), ("a.cls", b"1"), ("._a.cls", b"x"), ("__meta__/b.cls", b"")]
    info = survey(open_dataset(write(tmp_path / "a", tar(members))))
    assert info.records == 1
    assert "Passed over 3 of the tar members" in info.warnings[0]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (labels(9)[: 4096 + 512], "cut off 0 bytes into the 1 of '4.cls'"),
        (labels(9)[:4096], "cut off before the archive's end marker"),
        (labels(9)[:4096] + b"?" + labels(9)[4097:], "header is corrupt"),
        (labels(4)[:4096] + tar([("3.cls", b"3")]), "occurs twice"),
        (labels(4)[:4096] + tar([("3.png", "elsewhere")]), "is a link"),
    ],
    ids=["in data", "between members", "header", "repeated", "link"],
)
def test_damage_names_the_offset_and_counts_only_records_known_to_be_whole(tmp_path, data, reason):
    with pytest.raises(DataError, match=f"at offset 4096, after 3 good records: .*{reason}"):
        list(read(write(tmp_path / "a.tar", data)))


@pytest.mark.parametrize("name", ["cls", "json", "txt", "txt.gz", "npy", "jpg"])
def test_a_member_that_is_not_what_its_suffix_says_is_refused(tmp_path, name):
    path = write(tmp_path / "a.tar", tar([("a.bin", b""), (f"b.{name}", b"\xff\xfe\xfd")]))
    with pytest.raises(DataError, match=f"offset 512, after 1 good record: in the field '{name}'"):
        list(read(path))


@given(st.integers(1, 5 * 1024 + 511))
def test_a_tar_cut_anywhere_before_its_end_marker_is_never_taken_for_whole(tmp_path_factory, size):
    path = write(tmp_path_factory.getbasetemp() / "cut.tar", labels(5)[:size])
    with pytest.raises(DataError, match=r"cut.tar is unreadable"):
        list(read(path, pool="none"))
