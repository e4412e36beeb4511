import numpy as np
import pytest

from feedrate.agent.errors import DataError, UsageError
from tests.datasets.builders import npy, tar, write
from tests.engines import awkward

pytestmark = pytest.mark.timeout(90)
both = pytest.mark.parametrize("engine", ["tf-data", "tf-queue"])


@both
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_every_format_gives_the_native_records(worker, native, samples, engine, kind):
    assert worker.records(samples / kind, engine=engine) == native.records(samples / kind)


@both
@pytest.mark.parametrize("write", awkward.IRREGULAR)
def test_irregular_data_gives_the_native_records(worker, native, tmp_path, engine, write):
    write(tmp_path)
    assert worker.records(tmp_path, engine=engine, batch_size=3) == native.records(tmp_path)


@both
@pytest.mark.parametrize(
    "name",
    [
        "tfrecord/cancer_train.csv.tfrecords",
        "tfrecord/tfx_penguin_train.gz",
        "tfrecord/tfx_sequence_eval.gz",
        "tfrecord/test_reads.fastq.tfrecord",
        "parquet/alltypes_plain.parquet",
        "parquet/list_columns.parquet",
        "parquet/nested_maps.snappy.parquet",
        "petastorm/0.7.6",
        "webdataset/compressed.tar",
    ],
)
def test_public_files_give_the_native_records(worker, native, shared_data, engine, name):
    path = shared_data / name
    assert worker.records(path, engine=engine) == native.records(path)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("sparse-tfrecord", {"engine": "tf-data", "parse": "before", "prefetch": 0}),
        ("sparse-tfrecord", {"engine": "tf-data", "parallel_reads": 3, "workers": 2}),
        ("sparse-tfrecord", {"engine": "tf-data", "parallel_reads": "auto", "prefetch": "auto"}),
        ("sparse-tfrecord", {"engine": "tf-data", "batch_size": None}),
        ("sparse-tfrecord", {"engine": "tf-queue", "batch_size": None}),
        ("sparse-tfrecord", {"engine": "tf-queue", "read_up_to": 40, "workers": 3}),
        ("sparse-tfrecord", {"engine": "tf-queue", "capacity": 10, "min_after_dequeue": 9}),
        ("petastorm", {"engine": "tf-data", "batch_size": None}),
        ("petastorm", {"engine": "tf-queue", "batch_size": None}),
        ("petastorm", {"engine": "tf-data", "pool": "none"}),
        ("petastorm", {"engine": "tf-queue", "pool": "none"}),
        ("webdataset", {"engine": "tf-queue", "read_up_to": 7, "pool": "none"}),
    ],
    ids=str,
)
def test_no_setting_changes_the_records(worker, native, samples, kind, settings):
    assert worker.records(samples / kind, **settings) == native.records(samples / kind)


@both
@pytest.mark.parametrize("kind", ["sparse-tfrecord", "petastorm", "webdataset", "image-folder"])
def test_decoding_can_be_left_out(worker, native, samples, engine, kind):
    stored = native.records(samples / kind, decode=False)
    assert worker.records(samples / kind, engine=engine, decode=False) == stored
    assert stored != native.records(samples / kind)


@both
def test_only_sparse_fields_are_still_counted(worker, native, samples, engine):
    path = samples / "sparse-tfrecord"
    answer = worker.read(path, ["ids"], engine=engine, batch_size=100)
    assert answer["sizes"] == [100, 100, 50]
    assert {name for record in answer["epochs"][0] for name in record} == {"ids"}


@both
@pytest.mark.parametrize("kind", ["sparse-tfrecord", "table-parquet"])
def test_each_epoch_is_whole_and_shuffled(worker, native, samples, engine, kind):
    shuffle = {"shuffle_buffer": 100} if engine == "tf-data" else {}
    epochs = worker.read(samples / kind, epochs=2, engine=engine, **shuffle)["epochs"]
    in_order = native.read(samples / kind)["epochs"][0]
    for records in epochs:
        assert records != in_order
        assert len(records) == len(in_order)
        assert all(record in records for record in in_order)


def test_the_queues_report_their_depths(worker, samples):
    gauges = worker.read(samples / "sparse-tfrecord", engine="tf-queue", capacity=50)["gauges"]
    assert set(gauges) == {"filenames", "shuffle"}
    assert 40 <= gauges["shuffle"] <= 50


@both
@pytest.mark.parametrize("write", [awkward.bad_checksum, awkward.bad_picture])
def test_damage_names_the_file_the_offset_and_the_good_records(worker, tmp_path, engine, write):
    message = write(tmp_path)
    # Inferring from the first file alone leaves the damage for TensorFlow to meet.
    early = {"infer_records": 1} if write is awkward.bad_checksum else {}
    with pytest.raises(DataError, match=message):
        worker.read(tmp_path, engine=engine, **early)


@both
def test_a_record_unlike_the_inferred_ones_names_the_remedy(worker, tmp_path, engine):
    awkward.late_changes(tmp_path)
    with pytest.raises(UsageError, match="--set infer_records=31"):
        worker.read(tmp_path, engine=engine, infer_records=1)


@both
@pytest.mark.parametrize(
    ("late", "message"),
    [(("z.txt", b"hi"), "lack the field 'txt'"), (("z.npy", npy([2**53 + 1])), "the type int64")],
    ids=["field", "type"],
)
def test_what_the_tensors_would_lose_is_refused(worker, tmp_path, engine, late, message):
    write(tmp_path / "a.tar", tar([("a.npy", npy(np.zeros(1)))]))
    write(tmp_path / "b.tar", tar([late]))
    with pytest.raises(UsageError, match=message):
        worker.read(tmp_path, engine=engine)
