import gzip

import pytest

from feedrate.agent.errors import DataError
from feedrate.api.generate import generate
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.ladder import ladder
from feedrate.datasets.options import ReadOptions
from tests.datasets.builders import numbered, tfrecord, write, write_parquet


def totals(rung):
    return tuple(map(sum, zip(*rung, strict=True)))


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
def test_every_rung_accounts_for_every_record_in_every_pass(tmp_path, kind, names):
    generate(kind, tmp_path, records=13)
    dataset = open_dataset(tmp_path)
    rungs = ladder(dataset, ReadOptions())
    assert [rung.name for rung in rungs] == names
    assert [totals(rung)[0] for rung in rungs * 2] == [13] * 2 * len(names)
    assert [rung.name for rung in ladder(dataset, ReadOptions(decode=False))] == names[:-1]


def test_bytes_are_as_stored_on_the_first_rung_and_inflated_above(tmp_path, small_chunks):
    data = numbered(0, 3000)
    path = write(tmp_path / "a", gzip.compress(data))
    sizes = [totals(rung)[1] for rung in ladder(open_dataset(path), ReadOptions(), records=3000)]
    assert sizes == [path.stat().st_size, len(data), len(data), len(data)]


def test_a_rung_does_none_of_the_work_of_those_above_it(tmp_path, small_chunks):
    path = write(tmp_path / "a", numbered(0, 500) + tfrecord([b"no example"]))
    raw, split, parse = ladder(open_dataset(path), ReadOptions())
    assert totals(raw)[0] == totals(split)[0] == 501
    with pytest.raises(DataError, match="after 500 good records"):
        totals(parse)


def test_the_raw_rung_of_parquet_reads_only_the_selected_columns(tmp_path):
    dataset = open_dataset(write_parquet(tmp_path / "a", {"big": range(9999), "small": [1] * 9999}))
    whole, part = (ladder(dataset, ReadOptions(fields=f))[0] for f in ((), ("small",)))
    assert totals(part)[0] == 9999
    assert 0 < totals(part)[1] < totals(whole)[1] / 100
