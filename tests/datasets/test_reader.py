import gc
import gzip
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc

import msgspec
import numpy as np
import psutil
import pyarrow as pa
import pytest

from feedrate.agent.errors import DataError, UsageError
from feedrate.api.generate import generate
from feedrate.datasets.columns import Ragged, payload_bytes
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import read
from feedrate.datasets.sample_kinds import KINDS
from tests.datasets.builders import (
    example,
    ids,
    numbered,
    plain,
    rows,
    tar,
    tfrecord,
    unbatched,
    write,
    write_parquet,
)

pytestmark = pytest.mark.timeout(90)


@pytest.fixture
def data(tmp_path, small_chunks):
    for index in range(5):
        write(tmp_path / f"part-{index}", numbered(400 * index, 400 * index + 400))
    return tmp_path


@pytest.fixture(scope="module", params=KINDS)
def sample(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    small = {"image_size": 4} if "image_size" in KINDS[request.param].options else {}
    generate(request.param, folder, records=50, **small)
    return folder


def test_every_pool_gives_the_same_records_in_the_same_order(sample):
    options = {"shuffle_buffer": 8, "shuffle_files": True}
    serial = rows(read(sample, pool="none", **options))
    assert len(serial) == 50
    assert rows(read(sample, pool="thread", workers=3, **options)) == serial
    assert rows(read(sample, pool="process", workers=1, **options)) == serial


def test_batches_cross_files_and_only_the_last_is_short(sample):
    batches = list(read(sample, batch_size=16))
    assert [{len(value) for value in batch.values()} for batch in batches] == [{16}] * 3 + [{2}]
    assert unbatched(batches) == rows(read(sample))


@pytest.mark.parametrize("count", [2, 3, 7, 53])
def test_shards_are_disjoint_and_complete_however_few_the_files(sample, count):
    options = {"shard_count": count, "shuffle_files": True, "pool": "none", "decode": False}
    shards = [rows(read(sample, shard_index=index, **options)) for index in range(count)]
    whole = rows(read(sample, decode=False))
    assert sorted(repr(row) for shard in shards for row in shard) == sorted(map(repr, whole))
    assert count > 50 or all(shards)


def test_reading_leaves_the_dataset_as_it_was(sample):
    def state():
        return {path: path.stat().st_mtime_ns for path in [sample, *sample.rglob("*")]}

    before = state()
    list(read(sample))
    assert state() == before


def test_the_default_order_is_that_of_the_files_in_every_epoch(data):
    reader = read(data)
    assert ids(reader) == ids(reader) == ids(pickle.loads(pickle.dumps(reader))) == [*range(2000)]


@pytest.mark.parametrize("shuffle", [{"shuffle_buffer": 100}, {"shuffle_files": True}])
def test_a_shuffle_differs_by_epoch_and_seed_and_is_otherwise_repeatable(data, shuffle):
    reader = read(data, **shuffle)
    first, second = ids(reader), ids(reader)
    assert sorted(first) == sorted(second) == list(range(2000))
    assert second != first == ids(read(data, **shuffle)) != ids(read(data, seed=1, **shuffle))


def test_a_shuffle_buffer_mixes_records_from_as_far_apart_as_its_size(data):
    first = ids(read(data, shuffle_buffer=1000))[:100]
    assert max(first) - min(first) > 900


def test_a_pattern_must_match_a_whole_name_and_a_miss_lists_the_fields(tmp_path):
    path = write(tmp_path / "a", tfrecord([example(id=[1], ids=[2], label=[3])]))
    assert rows(read(path, fields=["id", "l.*"])) == [{"id": 1, "label": 3}]
    with pytest.raises(UsageError, match=r"matches 'lab'. The fields are: id, ids, label\."):
        read(path, fields=["id", "lab"])


@pytest.mark.parametrize(
    "bad",
    [
        {"batch_size": 0},
        {"workers": 0},
        {"pool": "fibre"},
        {"seed": -1},
        {"shuffle_buffer": -1},
        {"shard_index": 2, "shard_count": 2},
        {"fields": ["("]},
        {"wrokers": 2},
    ],
)
def test_a_bad_option_is_refused(data, bad):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(bad, ReadOptions)
    with pytest.raises(UsageError, match="Bad read option"):
        read(data, **bad)


def helpers():
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("feedrate-")]
    return {*threads, *psutil.Process().children()}


@pytest.mark.parametrize("pool", ["thread", "process"])
@pytest.mark.parametrize("ending", ["close", "drop", "damage"])
def test_an_epoch_that_ends_early_leaves_no_thread_or_process(data, pool, ending):
    gc.collect()
    before = helpers()
    write(data / "part-1", numbered(0, 200) + tfrecord([b"no example"]))
    items = iter(read(data, pool=pool))
    next(items)
    assert helpers() - before
    if ending == "close":
        items.close()
    elif ending == "drop":
        del items
    else:
        with pytest.raises(DataError, match="after 200 good records"):
            list(items)
    assert not helpers() - before


def test_a_worker_that_dies_is_an_error_and_not_a_hang(data):
    before = set(psutil.Process().children())
    items = iter(read(data, pool="process", workers=1))
    next(items)
    (worker,) = set(psutil.Process().children()) - before
    worker.kill()
    with pytest.raises(RuntimeError, match="reader process ended with status -9"):
        list(items)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_no_worker_outlives_a_script_that_stops_in_mid_epoch(tmp_path, ending):
    path = write_parquet(tmp_path / "a", {"id": range(5000)}, row_group_size=50)
    script = (
        "import os, sys; from feedrate.datasets.reader import read\n"
        "items = iter(read(sys.argv[1], pool='process', workers=1))\n"
        "print(next(items)['id'], flush=True)\n"
    )
    # The workers hold the pipes too, so this returns only when they have ended.
    done = subprocess.run(
        [sys.executable, "-c", script + ending, path], capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_queues_fill_to_a_bound_while_the_consumer_waits(data):
    reader = read(data, workers=2)
    items = iter(reader)
    next(items)
    full = {"read": 0, "decoded": 6}
    while reader.queue_depths() != full:
        time.sleep(0.01)
    time.sleep(0.05)
    assert reader.queue_depths() == full
    items.close()
    assert reader.queue_depths() == {}


@pytest.mark.parametrize("kind", ["gzip", "parquet", "tar"])
def test_one_file_ten_times_the_size_needs_no_more_memory(tmp_path, kind):
    def peak_bytes(count):
        path = tmp_path / str(count)
        blobs = [b"?" + np.random.default_rng(n).bytes(20_000) for n in range(count)]
        if kind == "parquet":
            write_parquet(path, {"x": blobs}, use_dictionary=False, write_batch_size=10)
        elif kind == "tar":
            write(path, tar((f"{n}.bin", blob) for n, blob in enumerate(blobs)))
        else:
            write(path, gzip.compress(tfrecord(example(x=[blob]) for blob in blobs), 0))
        reader = read(path, batch_size=10, shuffle_buffer=20, pool="none")
        arrow_before = pa.total_allocated_bytes()
        tracemalloc.start()
        try:
            arrow = max(pa.total_allocated_bytes() for _ in reader) - arrow_before
            return arrow + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(2000) < 1.3 * peak_bytes(200)


def test_a_ragged_column_is_indexed_like_a_list():
    ragged = Ragged.from_lengths(np.arange(5), [2, 0, 0, 3], np.array([0, 0, 1, 0], bool))
    lists = [[0, 1], [], None, [2, 3, 4]]
    for index in (0, -1, 2, np.int64(1), slice(1, None), slice(3, 1), slice(None, None, -2)):
        assert plain(ragged[index]) == lists[index]
    assert plain(ragged[np.array([3, 2, 0])]) == [lists[3], None, lists[0]]
    with pytest.raises(IndexError):
        ragged[4]


def test_the_size_of_an_item_counts_what_objects_hold_and_not_their_pointers():
    blobs = np.array([b"x" * 100, None], object)
    ragged = Ragged.from_lengths(np.zeros(3, np.float32), [1, 2])
    assert payload_bytes({"blobs": blobs, "ragged": ragged, "id": np.int16(1)}) == 114
