import gzip

import pytest

from feedrate.agent.errors import DataError
from feedrate.api.generate import generate
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.levels import levels_of
from feedrate.datasets.options import ReadOptions
from tests.datasets.builders import numbered, tfrecord, write, write_parquet


def totals(level):
    return tuple(map(sum, zip(*level, strict=True)))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("sparse-tfrecord", ["read", "decompress", "split", "parse"]),
        ("table-parquet", ["read", "decompress", "decode"]),
        ("petastorm", ["read", "decompress", "decode"]),
        ("webdataset", ["read", "split", "decode"]),
        ("image-folder", ["read", "decode"]),
    ],
)
def test_every_level_accounts_for_every_record_in_every_pass(tmp_path, kind, names):
    generate(kind, tmp_path, records=13)
    dataset = open_dataset(tmp_path)
    levels = levels_of(dataset, ReadOptions())
    assert [level.name for level in levels] == names
    assert [totals(level)[0] for level in levels * 2] == [13] * 2 * len(names)
    assert [level.name for level in levels_of(dataset, ReadOptions(decode=False))] == names[:-1]


def test_bytes_are_as_stored_on_the_first_level_and_inflated_above(tmp_path, small_chunks):
    data = numbered(0, 3000)
    path = write(tmp_path / "a", gzip.compress(data))
    sizes = [
        totals(level)[1] for level in levels_of(open_dataset(path), ReadOptions(), records=3000)
    ]
    assert sizes == [path.stat().st_size, len(data), len(data), len(data)]


def test_a_level_does_none_of_the_work_of_those_above_it(tmp_path, small_chunks):
    path = write(tmp_path / "a", numbered(0, 500) + tfrecord([b"no example"]))
    raw, split, parse = levels_of(open_dataset(path), ReadOptions())
    assert totals(raw)[0] == totals(split)[0] == 501
    with pytest.raises(DataError, match="after 500 good records"):
        totals(parse)


def test_the_raw_level_of_parquet_reads_only_the_selected_columns(tmp_path):
    dataset = open_dataset(write_parquet(tmp_path / "a", {"big": range(9999), "small": [1] * 9999}))
    whole, part = (levels_of(dataset, ReadOptions(fields=f))[0] for f in ((), ("small",)))
    assert totals(part)[0] == 9999
    assert 0 < totals(part)[1] < totals(whole)[1] / 100
