"""What each op of a tf.data pipeline costs. Only what a busy machine cannot change is asserted."""

import ctypes
import gc
import linecache
import mmap
import os
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from feedrate.agent.loaders.tf_data.dataset import LOADER
from feedrate.agent.patches import Patches
from feedrate.agent.profiler.kernel import kernel

Dataset = tf.data.Dataset
SECONDS = 0.6
WAIT_SECONDS = 0.01
PROFILING = "feedrate.agent.loaders.tf_data"


@pytest.fixture(autouse=True, scope="module")
def _origins():
    LOADER.note_origins(Patches())


def code(where):
    path, _, number = where.rpartition(":")
    return linecache.getline(path, int(number)).strip()


def stages(profile):
    return {stage.name: stage for stage in profile.stages}


def fetch(number):
    number = np.float32(number)
    time.sleep(WAIT_SECONDS)
    return number


def load(number):
    return tf.ensure_shape(tf.numpy_function(fetch, [number], tf.float32), ())


def multiply(value):
    matrix = tf.fill([400, 400], value)
    if value >= 0:
        matrix = tf.matmul(matrix, matrix)
    return matrix[0]


@pytest.fixture(scope="module")
def mixed():
    dataset = Dataset.range(500)
    dataset = dataset.map(load, num_parallel_calls=2)
    dataset = dataset.map(multiply).shuffle(100).batch(4).prefetch(1)
    return dataset, LOADER.profile(dataset, 1.0)


def test_each_op_is_a_stage_with_the_line_that_added_it(mixed):
    found = stages(mixed[1])
    names = ["range", "map[0] load", "map[1] multiply", "shuffle", "batch", "prefetch", "next"]
    assert list(found) == names
    assert code(found["range"].made_at) == "dataset = Dataset.range(500)"
    assert (found["map[0] load"].parallelism, found["map[0] load"].runs_in) == (2, "threads")
    assert {name for tunable in LOADER.tunables(mixed[0]) for name in tunable.stages} <= set(names)


def test_no_collection_can_start_while_stacks_are_read(monkeypatch):
    current_frames, collector_was_on = sys._current_frames, set()

    def noting_the_collector():
        collector_was_on.add(gc.isenabled())
        return current_frames()

    monkeypatch.setattr(sys, "_current_frames", noting_the_collector)
    LOADER.profile(Dataset.range(500).map(load), SECONDS)
    assert collector_was_on == {False}
    assert gc.isenabled()


def test_a_wait_is_billed_to_its_own_stage_and_line(mixed):
    found = stages(mixed[1])
    waiting = found.pop("map[0] load")
    assert waiting.blocked_seconds > 0.8 * WAIT_SECONDS
    assert code(waiting.where) == "time.sleep(WAIT_SECONDS)"
    assert all(stage.blocked_seconds == 0 <= stage.cpu_seconds for stage in found.values())


def test_a_costly_op_leads_to_the_line_that_was_traced(mixed):
    line = stages(mixed[1])["map[1] multiply"].lines[0]
    assert (code(line.where), line.function) == ("matrix = tf.matmul(matrix, matrix)", "multiply")


def test_calls_and_sizes_are_per_record(mixed):
    profile, found = mixed[1], stages(mixed[1])
    assert found["map[1] multiply"].calls_per_record == pytest.approx(1)
    assert found["batch"].calls_per_record == pytest.approx(0.25)
    assert found["shuffle"].output_bytes_per_record == pytest.approx(1600)
    assert (profile.item_bytes, profile.records_before_first_item) == (6400, 100)


def test_python_inside_a_mapped_function_is_named_by_its_own_line():
    def outer(number):
        def count(_):
            return np.int64(sum(range(300_000)))

        return tf.py_function(count, [number], tf.int64)

    # Lines are sampled for a small part of the time, and a busy machine may allow no sample in it.
    stage = stages(LOADER.profile(Dataset.range(99).map(outer), 5 * SECONDS))["map outer"]
    assert code(stage.where) == "return np.int64(sum(range(300_000)))"
    assert stage.lines[0].gil_share > 0.6


def test_a_generator_inside_an_interleave_is_opened():
    def shard():
        yield from map(fetch, range(9))

    def read(_):
        return Dataset.from_generator(shard, output_signature=tf.TensorSpec((), tf.float32))

    stage = stages(LOADER.profile(Dataset.range(2).interleave(read, 2, 1, 2), SECONDS))
    assert code(stage["interleave read"].where) == "time.sleep(WAIT_SECONDS)"


def test_a_native_read_that_waits_is_blocked(tmp_path):
    path, stop = tmp_path / "slow", threading.Event()
    os.mkfifo(path)

    def serve():
        while not stop.wait(0.1):
            os.close(os.open(path, os.O_RDWR))

    server = threading.Thread(target=serve)
    server.start()
    try:
        # Opening a pipe waits for a writer. Reading it then fails, as it cannot seek.
        reads = Dataset.from_tensors(str(path)).map(tf.io.read_file).ignore_errors()
        dataset = reads.concatenate(Dataset.from_tensors(b""))
        stage = stages(LOADER.profile(dataset, SECONDS))["map read_file"]
    finally:
        stop.set()
        server.join()
    assert stage.blocked_seconds > stage.cpu_seconds


def test_a_cache_is_costed_as_full_and_its_file_is_left_alone(tmp_path):
    dataset = Dataset.range(8).map(load).cache(str(tmp_path / "cache")).batch(4)
    found = stages(LOADER.profile(dataset, SECONDS))
    assert (found["map load"].seconds, found["map load"].calls_per_record) == (0, 0)
    assert found["cache"].blocked_seconds < WAIT_SECONDS
    assert os.listdir(tmp_path) == []


def test_joined_filtered_and_padded_stages_are_counted():
    numbers = Dataset.range(20).concatenate(Dataset.range(20))
    dataset = Dataset.zip(numbers.map(tf.range), numbers).filter(lambda _, n: n % 2 == 0)
    found = stages(LOADER.profile(dataset.padded_batch(5).repeat(), SECONDS))
    assert found["zip"].calls_per_record == pytest.approx(2, rel=0.3)
    assert found["filter"].calls_per_record == pytest.approx(1, rel=0.3)


def test_a_live_pipeline_keeps_its_place():
    dataset, twin = (Dataset.range(20).shuffle(20, seed=3).map(tf.square) for _ in range(2))
    LOADER.profile(dataset, SECONDS)
    LOADER.tunables(dataset)
    assert list(dataset.as_numpy_iterator()) == list(twin.as_numpy_iterator())


def test_a_pipeline_that_cannot_be_opened_is_one_opaque_stage(monkeypatch):
    monkeypatch.delattr(Dataset, "_as_serialized_graph")
    dataset = Dataset.range(50).map(load).batch(2)
    (stage,) = LOADER.profile(dataset, SECONDS).stages
    assert "could not be taken apart" in stage.opaque
    assert stage.seconds > 0
    assert LOADER.tunables(dataset) == []


def test_a_pipeline_whose_stages_cannot_be_walked_is_counted_by_its_first_dimension(monkeypatch):
    dataset = Dataset.range(50).map(load).batch(2)
    monkeypatch.setattr(type(dataset._input_dataset), "_functions", None)
    assert LOADER.describe(dataset).batching is None
    assert LOADER.tunables(dataset) == []
    assert "could not be taken apart" in LOADER.profile(dataset, SECONDS).blind_spots[0]


def test_events_that_name_no_op_give_an_opaque_stage_and_not_costs_of_zero(monkeypatch):
    monkeypatch.setattr(f"{PROFILING}.op_events.Labels._find", lambda *_: None)
    (stage,) = LOADER.profile(Dataset.range(50).map(load), SECONDS).stages
    assert "name none of its ops" in stage.opaque


@pytest.fixture
def _unseen_threads(monkeypatch):
    monkeypatch.setattr(ctypes, "PyDLL", None)
    kernel.cache_clear()
    yield
    kernel.cache_clear()


@pytest.mark.usefixtures("_unseen_threads")
def test_what_cannot_be_seen_of_threads_is_null_and_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    profile = LOADER.profile(Dataset.range(50).map(load), SECONDS)
    stage = stages(profile)["map load"]
    assert stage.blocked_seconds > 0.8 * WAIT_SECONDS
    assert stage.core_wait_seconds is stage.gil_share is stage.lines[0].blocked_share is None
    assert "does not show what a thread waits for" in profile.blind_spots[0]
    assert profile.library_threads is None
    assert "Install threadpoolctl" in profile.blind_spots[1]


def test_a_leak_is_growth_and_a_steady_pipeline_has_none(mixed):
    kept = []

    def leak(number):
        # Mapped, since the heap may have free room from earlier tests.
        kept.append(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE))
        kept[-1].write(bytes(1 << 20))
        return fetch(number)

    dataset = Dataset.range(500).map(lambda n: tf.numpy_function(leak, [n], tf.float32))
    try:
        growth = LOADER.profile(dataset, 4.0).growth_bytes_per_record
    finally:
        kept.clear()
    assert growth == pytest.approx(1 << 20, rel=0.7)
    assert not mixed[1].growth_bytes_per_record


def test_a_heap_that_settles_is_not_growth(monkeypatch):
    sizes = iter([0, 3_200_000, 4_490_000, 7_050_000])
    monkeypatch.setattr(f"{PROFILING}.profile_runs.private_bytes", lambda: next(sizes, 7_050_000))
    assert LOADER.profile(Dataset.range(500), 2.0).growth_bytes_per_record == 0


def test_a_pipeline_that_may_write_a_hidden_cache_is_not_run(tmp_path):
    dataset = Dataset.range(1).flat_map(lambda _: Dataset.range(6).cache(str(tmp_path / "cache")))
    assert "cache with a file" in LOADER.profile(dataset, SECONDS).blind_spots[0]
    assert os.listdir(tmp_path) == []
