import pytest

from feedrate.agent.errors import DataError
from tests.engines import awkward

pytestmark = pytest.mark.timeout(90)


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_every_format_gives_the_native_records(worker, native, samples, kind):
    assert worker.records(samples / kind, engine="torch") == native.records(samples / kind)


@pytest.mark.parametrize("write", awkward.IRREGULAR)
def test_irregular_data_gives_the_native_records(worker, native, tmp_path, write):
    write(tmp_path)
    assert worker.records(tmp_path, engine="torch", batch_size=3) == native.records(tmp_path)


@pytest.mark.parametrize("workers", [0, 1, 3, 6])
def test_any_number_of_workers_reads_each_record_once(worker, native, samples, workers):
    path = samples / "sparse-tfrecord"
    assert worker.records(path, engine="torch", workers=workers) == native.records(path)


def test_single_records_can_be_read(worker, native, samples):
    path = samples / "petastorm"
    assert worker.records(path, engine="torch", batch_size=None) == native.records(path)


def test_shards_with_several_workers_each_cover_the_dataset_once(worker, native, samples):
    path, settings = samples / "table-parquet", {"engine": "torch", "workers": 3, "shard_count": 2}
    shards = [worker.records(path, shard_index=index, **settings) for index in (0, 1)]
    assert len(shards[0]) + len(shards[1]) == 250
    assert all(record in shards[0] + shards[1] for record in native.records(path))


def test_epochs_shuffle_anew_and_alike_with_persistent_workers(worker, samples):
    path, settings = samples / "table-parquet", {"engine": "torch", "shuffle_buffer": 50}
    fresh = worker.read(path, epochs=2, **settings)
    persistent = worker.read(path, epochs=2, persistent_workers=True, **settings)
    assert fresh["epochs"][0] != fresh["epochs"][1]
    assert persistent["epochs"] == fresh["epochs"]
    assert set(fresh["gauges"]) == {"ready"}


@pytest.mark.parametrize("write", [awkward.bad_checksum, awkward.bad_picture])
def test_damage_names_the_file_the_offset_and_the_good_records(worker, tmp_path, write):
    message = write(tmp_path)
    with pytest.raises(DataError, match=message):
        worker.read(tmp_path, engine="torch")
