"""What is taken for the dataset, and what is blamed when it cannot be read."""

import base64
import errno
import gzip
import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedrate.agent.errors import DamageError, DataError, LimitError, StorageError, UnsupportedError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import read
from tests.datasets import builders as b


def written(write):
    output = io.BytesIO()
    write(output)
    return output.getvalue()


def parquet(**columns):
    return written(lambda output: pq.write_table(pa.table(columns), output))


def arrow(open_writer):
    def write(output):
        with open_writer(output, pa.schema({"id": pa.int64()})) as writer:
            writer.write_table(pa.table({"id": [1]}))

    return written(write)


def many(pattern, data, count):
    return {pattern.format(number): data for number in range(count)}


def lay_out(folder, files):
    for name, data in files.items():
        b.write(folder / name, data)
    return folder


PNG, TAR, RECORDS = b.picture(b.pixels(4, 4, 3)), b.tar([("0.cls", b"1")]), b.numbered(0, 1)
TABLE, ABOUT = parquet(id=[1]), parquet(file_name=["0.png"], id=[1])
CSV, LINES = b"a,b\n1,2\n", b'{"a": 1}\n'
WAV, HDF5 = b"RIFF\0\0\0\0WAVEfmt ", b"\x89HDF\r\n\x1a\n" + bytes(99)
ZSTD = pa.compress(bytes(99), "zstd", asbytes=True)
LARGE = parquet(blob=[np.random.default_rng(0).bytes(2 << 20)])


@pytest.mark.parametrize(
    ("files", "format_name", "count"),
    [
        ({"metadata.parquet": ABOUT, "0.png": PNG}, "image-folder", 1),
        ({"train/metadata.parquet": ABOUT, **many("train/{}.png", PNG, 6)}, "image-folder", 6),
        ({"labels.tfrecord": RECORDS, **many("cats/{}.png", PNG, 30)}, "image-folder", 30),
        ({"annotations/0.tar": TAR, **many("images/{}.png", PNG, 3)}, "image-folder", 3),
        ({**many("{}.png", PNG, 20), **many("{}.npy", b.npy([1]), 20)}, "image-folder", 20),
        ({**many("{}.png", PNG, 20), **many("{}.txt", b"a cat", 20)}, "image-folder", 20),
        ({"index.parquet": ABOUT, **many("{}.tar", TAR, 2)}, "webdataset", 2),
        ({**many("{}.parquet", ABOUT, 2), **many("{}.tar", TAR, 2)}, "webdataset", 2),
        ({"metadata.parquet": ABOUT, **many("part-{}.parquet", TABLE, 2)}, "parquet", 2),
        ({"stats.parquet": TABLE, "physics.parquet": TABLE}, "parquet", 2),
        ({**many("metadata_{}.parquet", ABOUT, 2), "README.md": b"#"}, "parquet", 2),
        ({"label=a/0.parquet": TABLE, "plot.png": PNG}, "parquet", 1),
        ({"a.parquet": TABLE, **many("_previews/{}.png", PNG, 20)}, "parquet", 1),
        ({"train.parquet": LARGE, **many("assets/{}.png", PNG, 3)}, "parquet", 1),
        ({**many("{}.parquet", LARGE, 2), **many("assets/{}.png", PNG, 12)}, "parquet", 2),
        ({**many("captions-{}.tar", TAR, 9), "figure.png": PNG}, "webdataset", 9),
        ({**many("split_{}.parquet", TABLE, 2), "sample.csv": b"a,b"}, "parquet", 2),
        ({"train.csv": CSV, "metadata.parquet": ABOUT}, "csv", 1),
        ({"metadata.jsonl": LINES, **many("{}.png", PNG, 3)}, "image-folder", 3),
        ({"captions.jsonl": LINES, "config.json": LINES, "README.md": b"#"}, "jsonl", 1),
        ({**many("c4-{}.json.gz", gzip.compress(LINES * 2), 20), "info.json": LINES}, "jsonl", 20),
        ({"train.json": LINES * 2, "gpt2_config.json": LINES, "state.json": LINES}, "jsonl", 1),
        ({"train.json": LINES * 2, "test.jsonl": LINES, "test2.json": LINES * 2}, "jsonl", 3),
        ({"0.json": b"{}\n" + LINES, "1.json": LINES}, "jsonl", 2),
        ({"labels.parquet": TABLE, "run1.json": LINES}, "parquet", 1),
        ({"a.parquet": TABLE, "a.beton": b"\2", "b.feather": arrow(pa.ipc.new_file)}, "parquet", 1),
        ({"0.png": PNG, "instances_val2017.json": LINES}, "image-folder", 1),
        ({**many("{}.png", PNG, 3), "train.feather": arrow(pa.ipc.new_file)}, "image-folder", 3),
        ({**many("part-{}.csv", CSV, 2), "labels.csv": b"name\ncat\n", "_SUCCESS": b""}, "csv", 2),
        ({"captions.parquet": TABLE, "prepare.ipynb": b'{"cells": []}'}, "parquet", 1),
        ({**many("{}.png", PNG, 12), **many("sets/c{}.txt", b"1", 30)}, "image-folder", 12),
        ({**many("{}.png", PNG, 12), **many("{}.exr", b"v/1\1", 12)}, "image-folder", 12),
        ({**many("{}.png", PNG, 12), "logo.psd": b"8BPS"}, "image-folder", 12),
    ],
)
def test_side_files_never_stand_in_for_the_data(tmp_path, files, format_name, count):
    info = open_dataset(lay_out(tmp_path, files)).info()
    assert (info.format, info.files) == (format_name, count)
    assert info.files_passed_over == len(files) - count


@pytest.mark.parametrize(
    "files",
    [
        {"train.parquet": ABOUT, **many("cats/{}.png", PNG, 3)},
        {"annotations.parquet": LARGE, **many("{}.png", PNG, 2)},
        {"train.parquet": ABOUT, **many("clips/{}.wav", WAV, 3)},
        {"train.jsonl": b'{"a": 1}', "plot.png": PNG},
        {"train.json": LINES * 2, "test.csv": CSV},
        {"0.parquet": TABLE, "1.parquet": arrow(pa.ipc.new_file)},
        {**many("volume{}.raw", b"\1\2\3", 20), "preview.png": PNG},
        {"a.zarr/.zarray": b"{}", "a.zarr/0": ZSTD, "a.zarr/1": ZSTD, "rows.parquet": TABLE},
    ],
)
def test_an_ambiguous_folder_is_refused_with_a_name_that_works(tmp_path, files):
    with pytest.raises(DataError, match="either could be the dataset") as caught:
        open_dataset(lay_out(tmp_path, files))
    names = str(caught.value).split("'")[1::2]
    assert len({open_dataset(name).format for name in names}) == len(names) > 0


@pytest.mark.parametrize(
    "files",
    [
        {"part0.csv": CSV, "part1.csv": bytes(99)},
        {"a.csv": CSV, "b.csv": CSV.decode().encode("utf-16-le")},
        {"0.json": LINES * 2, "1.json": b"?" + LINES},
    ],
)
def test_a_ruined_shard_of_text_is_not_passed_over(tmp_path, files):
    with pytest.raises(DamageError, match=rf"{max(files)} is unreadable"):
        open_dataset(lay_out(tmp_path, files))


def test_two_tables_are_not_read_as_one(tmp_path):
    lay_out(tmp_path, {"users.parquet": parquet(user=[1]), "items.parquet": parquet(item=[1])})
    with pytest.raises(DataError, match="shares no column"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"index.json": b'{"chunks": []}', **many("chunk-0-{}.bin", b"\1", 2)}, "is a LitData"),
        ({"index.json": b'{"shards": []}', "shard.00000.mds.zstd": ZSTD}, "is a Mosaic MDS"),
        ({"train.beton": b"\2\0"}, "FFCV"),
        ({"a.h5": HDF5, "notes.csv": b"a,b\n1,2\n"}, "HDF5"),
        ({".zarray": b"{}", "0.0": ZSTD}, "is a zarr store"),
        ({"x/zarr.json": b"{}", "x/c/0": gzip.compress(bytes(9))}, "holds a zarr store"),
        ({"a.h5": HDF5, "metadata.parquet": ABOUT}, "HDF5"),
        ({**many("{}.wav", WAV, 3), "metadata.parquet": ABOUT}, "audio"),
        ({"a.npy": b.npy([1])}, r"NumPy array"),
        ({"a.npz": written(lambda output: np.savez(output, x=[1]))}, "NumPy archive"),
        ({"a.json.gz": gzip.compress(b'[{"text": "a"}]')}, "not one object on each line"),
        ({"a.bin.zst": ZSTD}, "Zstandard"),
        ({"a.parquet": TABLE, "_delta_log/0.json": b"{}"}, "Delta Lake"),
        ({"data/a.parquet": TABLE, "metadata/v1.metadata.json": b"{}"}, "Iceberg"),
        ({**many("{}.png", PNG, 3), "3.heic": b"\0\0\0\x18ftypheic"}, "HEIF"),
        ({"train-00000-of-00001.mine": b"\1\2\3"}, "no data in a known format"),
    ],
)
def test_a_store_that_is_not_read_is_named_and_not_called_corrupt(tmp_path, files, name):
    with pytest.raises(UnsupportedError, match=rf"{name}.*file\.py:name") as caught:
        open_dataset(lay_out(tmp_path, files))
    assert "Restore" not in str(caught.value)
    assert "Unpack" not in str(caught.value)


def test_a_sound_record_of_another_message_is_not_called_corrupt(tmp_path):
    lay_out(tmp_path, {"a.tfrecord": b.numbered(0, 40_000), "b.tfrecord": b.tfrecord([b"\xff"])})
    with pytest.raises(UnsupportedError, match=r"b\.tfrecord .*no readable Example.*decode=False"):
        list(read(tmp_path, batch_size=10_000))
    assert (
        sum(len(each["record"]) for each in read(tmp_path, batch_size=10_000, decode=False))
        == 40_001
    )


def test_a_glob_reaches_into_a_table_with_a_log(tmp_path):
    lay_out(tmp_path, {"a.parquet": TABLE, "_delta_log/0.checkpoint.parquet": ABOUT})
    assert open_dataset(f"{tmp_path}/**/*.parquet").records == 1


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_parquet_is_unsupported(tmp_path, plaintext_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, master):
            return base64.b64encode(key)

    properties = encryption.CryptoFactory(lambda _: Keys()).file_encryption_properties(
        encryption.KmsConnectionConfig(),
        encryption.EncryptionConfiguration(
            "footer", column_keys={"column": ["id"]}, plaintext_footer=plaintext_footer
        ),
    )
    b.write_parquet(tmp_path / "a.parquet", {"id": [1]}, encryption_properties=properties)
    with pytest.raises(UnsupportedError, match="it is encrypted Parquet"):
        list(read(tmp_path))


@pytest.mark.parametrize(
    ("limit", "data"),
    [
        ("MAX_RECORD_BYTES", RECORDS),
        ("MAX_RECORD_BYTES", b.tar([("0.bin", b"12")])),
        ("MAX_RECORD_BYTES", PNG),
        ("MAX_RECORD_BYTES", parquet(image=[PNG])),
        ("MAX_FIELDS", b.tfrecord([b.example(a=[1], c=[1])])),
        ("MAX_FIELDS", ABOUT),
        ("EXPANSION_FREE_BYTES", gzip.compress(b.tfrecord([bytes(9 << 20)]))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_not_called_corrupt(tmp_path, monkeypatch, limit, data):
    monkeypatch.setattr(f"feedrate.datasets.faults.{limit}", 1)
    monkeypatch.setattr("feedrate.datasets.faults.MAX_EXPANSION_RATIO", 100)
    with pytest.raises(LimitError, match="past a limit of feedrate's") as caught:
        list(read(b.write(tmp_path / "a", data)))
    assert "Restore" not in str(caught.value)


def test_an_absurd_length_is_refused_before_memory_is_spent(tmp_path):
    with pytest.raises(LimitError, match=r"after 1 good record: .*over the limit"):
        list(read(b.write(tmp_path / "a", RECORDS + b.header(1 << 60))))


@pytest.mark.parametrize("data", [RECORDS, TAR[:1024], TABLE, PNG], ids=lambda data: len(data))
def test_a_file_that_is_cut_off_is_damage(tmp_path, data):
    with pytest.raises(DamageError, match="Restore the file"):
        list(read(b.write(tmp_path / "a", data[: len(data) * 2 // 3])))


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.truncate(path, 20)])
@pytest.mark.parametrize("data", [RECORDS, TAR, TABLE, PNG], ids=lambda data: len(data))
def test_a_file_that_goes_or_shrinks_while_it_is_read_is_a_storage_error(tmp_path, data, change):
    reader = read(b.write(tmp_path / "a", data))
    change(tmp_path / "a")
    with pytest.raises(StorageError, match="not of the data"):
        list(reader)


@pytest.mark.skipif(pa.__version__.startswith("14."), reason="its files give no descriptor")
def test_a_failing_disk_under_pyarrow_is_a_storage_error(tmp_path, monkeypatch):
    path = b.write_parquet(tmp_path / "a", {"id": range(400_000)}, use_dictionary=False)
    dataset, files, real = open_dataset(path), [], pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda name: files.append(real(name)) or files[-1])
    chunks = dataset.all_chunks(ReadOptions())
    next(chunks)
    # From here on, the system fails each read of pyarrow's.
    folder = os.open(tmp_path, os.O_RDONLY)
    os.dup2(folder, files[-1].fileno())
    os.close(folder)
    with pytest.raises(StorageError, match=os.strerror(errno.EISDIR)):
        list(chunks)


@pytest.mark.parametrize("pattern", ["", "*/*.tar", "**/*.tar"])
def test_a_folder_that_cannot_be_listed_is_not_skipped(tmp_path, monkeypatch, pattern):
    lay_out(tmp_path, {"a/0.tar": TAR, "locked/1.tar": TAR})
    scandir = os.scandir

    def refusing(path):
        """Permissions do not bind root, whom tests often run as."""
        if os.fspath(path).rstrip("/").endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        with pytest.raises(StorageError, match=r"locked/?: Permission denied"):
            open_dataset(f"{tmp_path}/{pattern}")
